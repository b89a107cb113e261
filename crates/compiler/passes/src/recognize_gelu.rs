//! Finds GELU written out with `Erf` or `Tanh`.
//!
//! Exporters order and group the arithmetic in many ways, so it is expanded and compared as a polynomial.

use std::collections::BTreeMap;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use kernway_base::DType;
use kernway_graph::{BinaryOp, Graph, NodeId, Op, Result, UnaryOp};

use crate::rewriting::{is_close, rewrite_patterns, scalar};

/// No spelling of either polynomial nests deeper, and the bound keeps the pass linear.
const MAX_DEPTH: usize = 5;

/// The `Erf` or `Tanh` of the argument that GELU of `x` gives it.
#[derive(Clone, Copy)]
struct Gate {
    node: NodeId,
    x: NodeId,
    gelu: UnaryOp,
}

/// Coefficients by the powers of `x` and of the gate.
type Polynomial = BTreeMap<[u32; 2], f64>;

pub fn recognize_gelu(graph: Graph) -> Result<Graph> {
    // The latest gate that each node is reached from by sums and products.
    let mut gates: Vec<Option<Gate>> = vec![None; graph.len()];
    rewrite_patterns(&graph, |new, id, moved| {
        let Some(terms) = sum_or_product(&graph, id) else {
            gates[id.index()] = as_gate(&graph, id);
            return Ok(None);
        };
        let Some(gate) = terms.iter().filter_map(|term| gates[term.index()]).max_by_key(|gate| gate.node) else {
            return Ok(None);
        };
        if equals(&graph, id, &[gate.x, gate.node], &[([1, 0], 0.5), ([1, 1], 0.5)]) {
            return new.unary(gate.gelu, moved[gate.x]).map(Some);
        }
        gates[id.index()] = Some(gate);
        Ok(None)
    })
}

fn as_gate(graph: &Graph, node: NodeId) -> Option<Gate> {
    let slope = FRAC_2_PI.sqrt();
    let (gelu, wanted): (_, &[_]) = match (&graph[node].op, graph.dtype(node)) {
        (Op::Unary(UnaryOp::Erf), DType::F32) => (UnaryOp::Gelu, &[([1, 0], FRAC_1_SQRT_2)]),
        (Op::Unary(UnaryOp::Tanh), DType::F32) => (UnaryOp::GeluTanh, &[([1, 0], slope), ([3, 0], slope * 0.044715)]),
        _ => return None,
    };
    let argument = graph[node].inputs[0];
    let mut candidates = vec![argument];
    for _ in 0..MAX_DEPTH {
        candidates = candidates.iter().filter_map(|&above| sum_or_product(graph, above)).flatten().collect();
        if let Some(&x) = candidates.iter().find(|&&x| equals(graph, argument, &[x], wanted)) {
            return Some(Gate { node, x, gelu });
        }
    }
    None
}

fn sum_or_product(graph: &Graph, node: NodeId) -> Option<[NodeId; 2]> {
    let inputs = &graph[node].inputs;
    matches!(graph[node].op, Op::Binary(BinaryOp::Add | BinaryOp::Mul)).then(|| [inputs[0], inputs[1]])
}

/// `wanted` is sorted by powers.
fn equals(graph: &Graph, node: NodeId, variables: &[NodeId], wanted: &[([u32; 2], f64)]) -> bool {
    expanded(graph, node, variables, MAX_DEPTH).is_some_and(|found| {
        found.len() == wanted.len() && found.iter().zip(wanted).all(|(a, b)| *a.0 == b.0 && is_close(*a.1, b.1))
    })
}

fn expanded(graph: &Graph, node: NodeId, variables: &[NodeId], depth: usize) -> Option<Polynomial> {
    if let Some(position) = variables.iter().position(|&variable| variable == node) {
        return Some([([[1, 0], [0, 1]][position], 1.0)].into());
    }
    if let Some(value) = scalar(graph, node) {
        return Some([([0, 0], value)].into());
    }
    let ([left, right], depth) = (sum_or_product(graph, node)?, depth.checked_sub(1)?);
    let (left, right) = (expanded(graph, left, variables, depth)?, expanded(graph, right, variables, depth)?);
    let terms: Vec<_> = if graph[node].op == Op::Binary(BinaryOp::Add) {
        left.into_iter().chain(right).collect()
    } else {
        left.iter().flat_map(|(p, a)| right.iter().map(move |(q, b)| ([p[0] + q[0], p[1] + q[1]], a * b))).collect()
    };
    let mut sum = Polynomial::new();
    terms.into_iter().for_each(|(powers, coefficient)| *sum.entry(powers).or_default() += coefficient);
    Some(sum)
}
