//! What the passes share: reading patterns, and adding the simplest nodes.

use std::ops::Index;

use kernway_base::{DType, Dim, Shape, Tensor};
use kernway_graph::{BinaryOp, Graph, NodeId, Op, Result, reference};

/// Where the nodes that a rewrite has read so far are in the new graph.
pub struct Moved(Vec<Option<NodeId>>);

impl Index<NodeId> for Moved {
    type Output = NodeId;

    fn index(&self, old: NodeId) -> &NodeId {
        self.0[old.index()].as_ref().expect("a pattern's operands are read before its root")
    }
}

/// [`Graph::rewrite`] for patterns of several nodes: `replace` can use any node that the current one depends on.
pub fn rewrite_patterns(
    graph: &Graph,
    mut replace: impl FnMut(&mut Graph, NodeId, &Moved) -> Result<Option<NodeId>>,
) -> Result<Graph> {
    let mut moved = Moved(vec![None; graph.len()]);
    graph.rewrite(|new, id, inputs| {
        graph[id].inputs.iter().zip(inputs).for_each(|(old, &input)| moved.0[old.index()] = Some(input));
        replace(new, id, &moved)
    })
}

/// Marks each node that a live user marks; `marks` gets that user and whether it is marked itself.
pub fn mark_backwards(graph: &Graph, marks: impl Fn(NodeId, bool) -> bool) -> Vec<bool> {
    let (uses, mut marked) = (graph.use_counts(), vec![false; graph.len()]);
    for id in graph.ids().rev() {
        if uses[id.index()] > 0 && marks(id, marked[id.index()]) {
            graph[id].inputs.iter().for_each(|input| marked[input.index()] = true);
        }
    }
    marked
}

pub fn operands(graph: &Graph, node: NodeId, op: BinaryOp) -> Option<[NodeId; 2]> {
    (graph[node].op == Op::Binary(op)).then(|| [graph[node].inputs[0], graph[node].inputs[1]])
}

/// `x` and `c`, if `node` is `x op c` for a constant of one element.
pub fn with_scalar(graph: &Graph, node: NodeId, op: BinaryOp) -> Option<(NodeId, f64)> {
    let [x, constant] = operands(graph, node, op)?;
    Some((x, scalar(graph, constant)?))
}

/// The value of a constant of one element.
pub fn scalar(graph: &Graph, node: NodeId) -> Option<f64> {
    let tensor = graph.as_constant(node).filter(|tensor| tensor.len() == 1)?;
    let wide = reference::eval(&Op::Cast(DType::F64), &[tensor], tensor.shape(), &[]).ok()?;
    wide.values::<f64>().ok()?.first().copied()
}

/// Allows for an `f32` written with six digits, and no more.
pub fn is_close(value: f64, wanted: f64) -> bool {
    (value - wanted).abs() <= 4e-6 * wanted.abs()
}

/// An `f32` constant of one element.
pub fn add_scalar(graph: &mut Graph, value: f32, rank: usize) -> Result<NodeId> {
    graph.constant(Tensor::new(&vec![1; rank], &[value])?)
}

/// Unlike [`Graph::reshape`], adds no requirement: the passes only regroup what is known to fit.
pub fn reshape(graph: &mut Graph, mut node: NodeId, shape: Shape) -> Result<NodeId> {
    if let Op::Reshape(_) = graph[node].op {
        node = graph[node].inputs[0];
    }
    if graph.shape(node) == shape { Ok(node) } else { graph.add(Op::Reshape(shape), &[node]) }
}

pub fn expand(graph: &mut Graph, node: NodeId, shape: Shape) -> Result<NodeId> {
    let node = unexpanded(graph, node);
    if graph.shape(node) == shape { Ok(node) } else { graph.add(Op::Expand(shape), &[node]) }
}

pub fn unexpanded(graph: &Graph, node: NodeId) -> NodeId {
    if let Op::Expand(_) = graph[node].op { graph[node].inputs[0] } else { node }
}

/// Transposes before any `Expand`, where there is less to move.
pub fn transpose(graph: &mut Graph, node: NodeId, permutation: &[usize]) -> Result<NodeId> {
    let shape = permuted(graph.shape(node), permutation);
    let transposed = graph.transpose(unexpanded(graph, node), permutation)?;
    if graph.shape(transposed) == shape { Ok(transposed) } else { expand(graph, transposed, shape) }
}

pub fn permuted<T: Clone>(values: &[T], permutation: &[usize]) -> Vec<T> {
    permutation.iter().map(|&axis| values[axis].clone()).collect()
}

pub fn inverse(permutation: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; permutation.len()];
    permutation.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
    inverse
}

/// Whether transposing an array of `shape` leaves its elements where they are.
pub fn keeps_order(shape: &[Dim], permutation: &[usize]) -> bool {
    permutation.iter().filter(|&&axis| !shape[axis].is(1)).is_sorted()
}

/// Whether only the last axis may have an extent other than 1.
pub fn is_row(shape: &[Dim]) -> bool {
    shape.iter().rev().skip(1).all(|extent| extent.is(1))
}
