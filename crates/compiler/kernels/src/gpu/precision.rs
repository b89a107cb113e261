//! Reduced precision as casts in the graph. Only values that a contraction or a window reads are narrowed, though then
//! for all their readers. Arithmetic stays in `f32`, and so do masks, which no contraction reads.

use std::collections::HashSet;

use kernway_base::{DType, Precision, Tensor, bf16, f16};
use kernway_graph::{BinaryOp, Graph, NodeId, Op, Result};

/// The type in which the tensor cores are given their operands.
pub(super) fn operand_type(precision: Precision) -> DType {
    match precision {
        Precision::F32 | Precision::Tf32 => DType::F32,
        Precision::F16 => DType::F16,
        Precision::Bf16 => DType::BF16,
    }
}

/// `node` as `dtype`. The cast goes before any layout work, where it joins the kernel that computes the value.
pub(super) fn narrow(graph: &mut Graph, node: NodeId, dtype: DType) -> Result<NodeId> {
    const MAX_DEPTH: usize = 8;
    fn within(graph: &mut Graph, node: NodeId, dtype: DType, depth: usize) -> Result<NodeId> {
        let (op, inputs) = (graph[node].op.clone(), graph[node].inputs.clone());
        match op {
            _ if graph.dtype(node) == dtype => Ok(node),
            Op::Cast(_) if graph.dtype(inputs[0]) == dtype => Ok(inputs[0]),
            Op::Reshape(_) | Op::Transpose(_) | Op::Expand(_) | Op::Slice { .. } | Op::Concat { .. }
                if depth < MAX_DEPTH =>
            {
                let inputs =
                    inputs.iter().map(|&input| within(graph, input, dtype, depth + 1)).collect::<Result<Vec<_>>>()?;
                graph.add(op, &inputs)
            }
            _ => {
                let node = saturate_weights(graph, node, dtype)?;
                graph.cast(node, dtype)
            }
        }
    }
    within(graph, node, dtype, 0)
}

/// Kernels saturate as they narrow, but folding a cast gives infinities, and their products with zero are NaN.
fn saturate_weights(graph: &mut Graph, node: NodeId, dtype: DType) -> Result<NodeId> {
    let limit = if dtype == DType::F16 { f16::MAX.to_f32() } else { bf16::MAX.to_f32() };
    let is_in_range = |weights: &Tensor| weights.values::<f32>().is_ok_and(|all| !all.iter().any(|x| x.abs() > limit));
    if graph.as_constant(behind_layout(graph, node)).is_none_or(is_in_range) {
        return Ok(node);
    }
    let (low, high) = (graph.constant(Tensor::scalar(-limit))?, graph.constant(Tensor::scalar(limit))?);
    let raised = graph.binary(BinaryOp::Max, node, low)?;
    graph.binary(BinaryOp::Min, raised, high)
}

/// The node whose values `node` only moves or pads.
pub(super) fn behind_layout(graph: &Graph, mut node: NodeId) -> NodeId {
    while matches!(
        graph[node].op,
        Op::Reshape(_) | Op::Transpose(_) | Op::Expand(_) | Op::Slice { .. } | Op::Pad { .. }
    ) {
        node = graph[node].inputs[0];
    }
    node
}

/// Makes every reader of a narrowed value read the narrow one, so that it is stored only once.
pub(super) fn store_once(graph: &Graph, dtype: DType) -> Result<Graph> {
    let uses = graph.use_counts();
    let casts = graph.ids().filter(|&id| uses[id.index()] > 0 && graph[id].op == Op::Cast(dtype));
    let mut narrowed: HashSet<_> = casts.map(|id| graph[id].inputs[0]).collect();
    narrowed.retain(|&id| graph.dtype(id) == DType::F32 && !matches!(graph[id].op, Op::Constant(_) | Op::Input(_)));
    for output in &graph.outputs {
        narrowed.remove(&behind_layout(graph, output.node));
    }
    graph.rewrite(|new, id, inputs| match &graph[id].op {
        op if narrowed.contains(&id) => {
            let exact = new.add(op.clone(), inputs)?;
            let stored = new.cast(exact, dtype)?;
            new.cast(stored, DType::F32).map(Some)
        }
        Op::Cast(to) if *to == dtype && narrowed.contains(&graph[id].inputs[0]) => Ok(Some(new[inputs[0]].inputs[0])),
        _ => Ok(None),
    })
}
