//! Spells out, in plain arithmetic, the big operators on types that have no kernel of their own.

use kernway_base::DType;
use kernway_graph::{BinaryOp, Graph, NodeId, Op, ReduceOp, Result};

use crate::rewriting::reshape;

pub fn decompose(graph: Graph) -> Result<Graph> {
    graph.rewrite(|new, id, inputs| {
        if graph[id].op != Op::MatMul || graph.dtype(id) == DType::F32 {
            return Ok(None);
        }
        // [.., m, k, 1] times [.., 1, k, n], summed over k.
        let rank = graph.shape(id).len();
        let sides = [with_axis(new, inputs[0], rank)?, with_axis(new, inputs[1], rank - 2)?];
        let products = new.add(Op::Binary(BinaryOp::Mul), &sides)?;
        let sums = new.add(Op::Reduce { op: ReduceOp::Sum, axes: vec![rank - 1] }, &[products])?;
        reshape(new, sums, graph.shape(id).to_vec()).map(Some)
    })
}

fn with_axis(graph: &mut Graph, node: NodeId, axis: usize) -> Result<NodeId> {
    let mut shape = graph.shape(node).to_vec();
    shape.insert(axis, 1.into());
    reshape(graph, node, shape)
}
