//! Decides which nodes get a buffer. The rest are computed inside the kernels that read them.

use std::collections::HashMap;
use std::ops::Range;

use kernway_base::{DType, Dim, element_count};
use kernway_graph::{Graph, NodeId, Op, Packed, Quantized};

/// Bounds the size of a kernel's code, and the depth of recursion over it.
const MAX_GROUP_NODES: usize = 64;

/// A root, and which of its inputs if it is a concatenation.
pub(super) type GroupId = (NodeId, usize);

/// What a node's readers ask of it, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Demand {
    /// One kernel needs each element once. `through` is the nearest reader that changes the index, if there is one.
    Once { group: GroupId, through: Option<NodeId> },
    /// Elements are needed many times, so they must cost no more than a load.
    Repeated,
    /// A strided view of a buffer.
    View,
    /// A view whose last axis has stride 1, or 0 if it is repeated.
    Rows,
    /// A whole buffer, though perhaps in another shape.
    Dense,
}

pub(super) struct Placement {
    roots: Vec<bool>,
    anchors: HashMap<GroupId, NodeId>,
}

impl Placement {
    /// Walks from the outputs back, so that all of a node's readers are placed before it is.
    pub(super) fn new(graph: &Graph) -> Placement {
        let mut placement = Placement { roots: vec![false; graph.len()], anchors: HashMap::new() };
        let mut demands = vec![None; graph.len()];
        // How many inlined nodes lie between each node and the root that is farthest from it.
        let mut depths = vec![0; graph.len()];
        let mut sizes = HashMap::<GroupId, usize>::new();
        for output in &graph.outputs {
            demands[behind_reshapes(graph, output.node).index()] = Some(Demand::Dense);
        }
        for id in graph.ids().rev() {
            let Some(mut demand) = demands[id.index()] else { continue };
            if let Demand::Once { group, .. } = demand {
                let size = sizes.entry(group).or_default();
                *size += 1;
                demand = if *size > MAX_GROUP_NODES { Demand::Dense } else { demand };
            }
            if depths[id.index()] > MAX_GROUP_NODES {
                demand = Demand::Dense;
            }
            if !placement.can_inline(graph, id, demand) {
                depths[id.index()] = 0;
                placement.roots[id.index()] = true;
                demand = Demand::Once { group: (id, 0), through: None };
            }
            if let (true, Demand::Once { group, .. }) = (is_anchor(&graph[id].op), demand) {
                placement.anchors.insert(group, id);
            }
            for (position, input) in graph[id].inputs.iter().enumerate() {
                depths[input.index()] = depths[input.index()].max(depths[id.index()] + 1);
                let new = demand_on_input(graph, id, position, demand);
                demands[input.index()] = Some(match demands[input.index()] {
                    Some(old) if old != new => new.max(old).max(Demand::Repeated),
                    _ => new,
                });
            }
        }
        placement
    }

    /// Whether a kernel writes this node to a buffer.
    pub(super) fn is_root(&self, node: NodeId) -> bool {
        self.roots[node.index()]
    }

    pub(super) fn anchor(&self, group: GroupId) -> Option<NodeId> {
        self.anchors.get(&group).copied()
    }

    fn can_inline(&self, graph: &Graph, id: NodeId, demand: Demand) -> bool {
        match (&graph[id].op, demand) {
            (Op::Input(_) | Op::Seed | Op::Constant(_) | Op::Reshape(_), _) => true,
            (Op::Concat { .. } | Op::Scatter { .. } | Op::Packed(Packed::Library { .. }), _) | (_, Demand::Dense) => {
                false
            }
            (Op::Foreign(_), _) => false,
            (op, Demand::Once { group, through }) if is_anchor(op) => {
                through.is_none() && !self.anchors.contains_key(&group)
            }
            (_, Demand::Once { .. }) | (Op::Iota(_) | Op::Dims { .. }, Demand::Repeated) => true,
            (Op::Part { .. }, _) => true,
            (_, Demand::Repeated) if is_widened(graph, id) => true,
            (Op::Transpose(permutation), Demand::Rows) => {
                permutation.last().is_none_or(|&last| last + 1 == permutation.len())
            }
            (Op::Slice { steps, .. }, Demand::Rows) => steps.last().is_none_or(|&step| step == 1),
            (op, _) => matches!(op, Op::Transpose(_) | Op::Expand(_) | Op::Slice { .. }),
        }
    }
}

fn demand_on_input(graph: &Graph, id: NodeId, position: usize, demand: Demand) -> Demand {
    let (shape, input) = (graph.shape(id), graph.shape(graph[id].inputs[position]));
    let reindexed = match demand {
        Demand::Once { group, .. } => Demand::Once { group, through: Some(id) },
        other => other,
    };
    match (&graph[id].op, position) {
        // The narrow value is the one to store, unless it is only a model's own rounding on the way.
        (Op::Cast(_), _) if is_widened(graph, id) && !matches!(graph[graph[id].inputs[0]].op, Op::Cast(_)) => {
            demand.max(Demand::Repeated)
        }
        (op, _) if op.is_elementwise() && shape == input => demand,
        (Op::Nest(_) | Op::Foreign(_) | Op::Part { .. }, _) => Demand::Dense,
        (Op::Concat { .. }, _) => Demand::Once { group: (id, position), through: None },
        // The data is written to the result's buffer by a kernel of its own, as if it were a piece.
        (Op::Scatter { .. }, 0) => Demand::Once { group: (id, 0), through: None },
        (Op::Scatter { .. }, 1) => Demand::Repeated,
        (Op::Scatter { .. }, _) => Demand::Once { group: (id, 1), through: Some(id) },
        (Op::Smallest { .. } | Op::CumProd { .. } | Op::Packed(Packed::SortTiles { .. }), _) => reindexed,
        (Op::Reshape(_), _) if split_axes(input, shape).is_none() => Demand::Dense,
        // The last axis here is some other axis of the input, whose stride may be anything.
        (Op::Reshape(_), _) if demand == Demand::Rows && input.last().is_none_or(|last| last.is(1)) => Demand::Dense,
        (Op::Reshape(_) | Op::Transpose(_) | Op::Slice { .. } | Op::Pad { .. }, 0) => reindexed,
        (Op::Gather { .. }, 0) if graph.reuses_rows(id) && !is_widened(graph, graph[id].inputs[0]) => Demand::Rows,
        (Op::Gather { .. }, 1) if element_count(input) == element_count(shape) => reindexed,
        (Op::Reduce { .. } | Op::CumSum { .. } | Op::Softmax | Op::LayerNorm { .. } | Op::RmsNorm { .. }, _) => {
            reindexed
        }
        (Op::Packed(Packed::MatMul { .. } | Packed::Conv { .. }), 1)
        | (Op::Packed(Packed::WinogradOutput { .. }), _) => Demand::Dense,
        (Op::Packed(Packed::TensorMatMul { .. } | Packed::TensorConv { .. }), _) => Demand::Dense,
        (Op::Packed(Packed::Library { .. } | Packed::Words { .. } | Packed::BlockMatMul { .. }), _) => Demand::Dense,
        (_, 0) if is_window(graph, id) && is_widened(graph, graph[id].inputs[0]) => Demand::Repeated,
        (Op::MatMul | Op::Conv { .. }, _)
            if !is_window(graph, id) && is_widened_half(graph, graph[id].inputs[position]) =>
        {
            Demand::Repeated
        }
        (Op::Packed(Packed::TensorAttention { .. }), 3) => Demand::View,
        // Few channels, as in a picture, are read where they lie: reordering them would cost more than it saves.
        (Op::Packed(Packed::Conv { .. }), _) if has_few_channels(input) => Demand::View,
        (Op::Packed(Packed::Attention { .. }), 0 | 1) => Demand::View,
        (op, _) if is_anchor(op) => Demand::Rows,
        _ => demand.max(Demand::Repeated),
    }
}

/// Whether an image has so few channels that a convolution unrolls them all.
pub(crate) fn has_few_channels(image: &[Dim]) -> bool {
    image[3].as_usize().is_some_and(|channels| channels <= 4)
}

/// Whether `node` is a pool or a depthwise convolution.
pub(crate) fn is_window(graph: &Graph, node: NodeId) -> bool {
    match graph[node].op {
        Op::Conv { groups, .. } => graph.shape(graph[node].inputs[1])[2..] == [1.into(), groups.into()],
        ref op => matches!(op, Op::Pool { .. }),
    }
}

/// Whether `node` is a value of 16 bits or fewer read as `f32`, which costs little more than loading it.
pub(super) fn is_widened(graph: &Graph, node: NodeId) -> bool {
    match graph[node].op {
        Op::Cast(DType::F32) => matches!(graph.dtype(graph[node].inputs[0]), DType::F16 | DType::BF16),
        Op::Quantized(Quantized::Dequantize) => graph.dtype(graph[node].inputs[0]) != DType::I32,
        _ => false,
    }
}

fn is_widened_half(graph: &Graph, node: NodeId) -> bool {
    matches!(graph[node].op, Op::Cast(_)) && is_widened(graph, node)
}

pub(crate) fn is_anchor(op: &Op) -> bool {
    matches!(
        op,
        Op::Reduce { .. }
            | Op::CumSum { .. }
            | Op::Nest(_)
            | Op::Foreign(_)
            | Op::CumProd { .. }
            | Op::Smallest { .. }
            | Op::Softmax
            | Op::LayerNorm { .. }
            | Op::RmsNorm { .. }
            | Op::MatMul
            | Op::Conv { .. }
            | Op::Pool { .. }
            | Op::Attention { .. }
            | Op::Quantized(Quantized::MatMul | Quantized::Conv { .. } | Quantized::BlockMatMul)
            | Op::Packed(_)
    )
}

pub(super) fn behind_reshapes(graph: &Graph, mut node: NodeId) -> NodeId {
    while matches!(graph[node].op, Op::Reshape(_)) {
        node = graph[node].inputs[0];
    }
    node
}

/// For each axis of `from`, the axes of `to` that it is split into. `None` if the reshape merges any axes,
/// since an index can be carried through that only by division.
pub(super) fn split_axes(from: &[Dim], to: &[Dim]) -> Option<Vec<Range<usize>>> {
    let mut start = 0;
    let ranges = from.iter().map(|extent| {
        let end = (start..=to.len()).find(|&end| element_count(&to[start..end]) == *extent)?;
        Some(std::mem::replace(&mut start, end)..end)
    });
    let ranges = ranges.collect::<Option<_>>()?;
    to[start..].iter().all(|extent| extent.is(1)).then_some(ranges)
}
