//! Reduced precision as casts in the graph. Only values that a contraction or a window reads are narrowed, though then
//! for all their readers. Arithmetic stays in `f32`, and so do masks, which no contraction reads.

use std::collections::HashSet;

use kernway_base::{DType, Precision};
use kernway_graph::{Graph, NodeId, Op, Result};

use crate::fusion::is_window;
use crate::template::is_shallow;

/// The type in which the tensor cores are given their operands.
pub(super) fn operand_type(precision: Precision) -> DType {
    match precision {
        Precision::F32 | Precision::Tf32 => DType::F32,
        Precision::F16 => DType::F16,
        Precision::Bf16 => DType::BF16,
    }
}

/// `node` as `dtype`. The cast goes before any layout work, where it joins the kernel that computes the value.
pub(crate) fn narrow(graph: &mut Graph, node: NodeId, dtype: DType) -> Result<NodeId> {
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
            _ => graph.add(Op::Narrow(dtype), &[node]),
        }
    }
    within(graph, node, dtype, 0)
}

/// For the portable templates: products and convolutions read `dtype`, and widen it as they load.
pub(super) fn narrow_operands(graph: &Graph, dtype: DType) -> Result<Graph> {
    let narrowed = graph.rewrite(|new, id, inputs| {
        let op = &graph[id].op;
        let is_chosen = match op {
            Op::MatMul => !is_shallow(graph, id),
            Op::Conv { .. } => !is_window(graph, id),
            _ => false,
        };
        if !is_chosen || graph.dtype(id) != DType::F32 {
            return Ok(None);
        }
        let mut through = |operand| {
            // Weights are laid out first, so that folding stops at the narrow ones.
            let is_weight = new.as_constant(behind_layout(new, operand)).is_some();
            let stored = if is_weight { new.add(Op::Narrow(dtype), &[operand])? } else { narrow(new, operand, dtype)? };
            new.cast(stored, DType::F32)
        };
        let operands = [through(inputs[0])?, through(inputs[1])?];
        new.add(op.clone(), &operands).map(Some)
    })?;
    store_once(&narrowed, dtype)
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
pub(crate) fn store_once(graph: &Graph, dtype: DType) -> Result<Graph> {
    let uses = graph.use_counts();
    let casts = graph.ids().filter(|&id| uses[id.index()] > 0 && graph[id].op == Op::Narrow(dtype));
    let mut narrowed: HashSet<_> = casts.map(|id| graph[id].inputs[0]).collect();
    narrowed.retain(|&id| graph.dtype(id) == DType::F32 && !matches!(graph[id].op, Op::Constant(_) | Op::Input(_)));
    for output in &graph.outputs {
        narrowed.remove(&behind_layout(graph, output.node));
    }
    graph.rewrite(|new, id, inputs| match &graph[id].op {
        op if narrowed.contains(&id) => {
            let exact = new.add(op.clone(), inputs)?;
            let stored = new.add(Op::Narrow(dtype), &[exact])?;
            new.cast(stored, DType::F32).map(Some)
        }
        Op::Narrow(to) if *to == dtype && narrowed.contains(&graph[id].inputs[0]) => Ok(Some(new[inputs[0]].inputs[0])),
        _ => Ok(None),
    })
}
