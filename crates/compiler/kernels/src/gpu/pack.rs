//! Gives contractions the form that the tensor cores take. In `f32`, and for what they cannot take, the portable
//! templates read the graph as it is.

use kernway_base::{DType, Dim, Precision, Tensor, element_count};
use kernway_graph::{BinaryOp, Graph, NodeId, Op, Packed, Result, Window};

use super::Gpu;
use super::merge_projections::merge_projections;
use super::precision::{narrow, operand_type, store_once};
use super::tensor::COLUMN_GROUP;

/// Rows are copied in pieces of this many bytes.
const ROW_ALIGNMENT: usize = 16;
/// The copy engine's limits on a window, rounded down.
const MAX_WINDOW_REACH: usize = 96;
const MAX_STRIDE: usize = 8;
const MAX_HEAD_FEATURES: usize = 256;

pub fn pack(graph: &Graph, gpu: &Gpu) -> Result<Graph> {
    let graph = merge_projections(graph)?;
    if gpu.precision == Precision::F32 {
        return Ok(graph);
    }
    let dtype = operand_type(gpu.precision);
    let packed = graph.rewrite(|new, id, inputs| {
        let mut packer = Packer { graph: new, dtype };
        match graph[id].op {
            _ if graph.dtype(id) != DType::F32 => Ok(None),
            Op::MatMul => packer.matmul(inputs[0], inputs[1]).map(Some),
            Op::Conv { ref window, groups: 1 } => packer.conv(inputs[0], inputs[1], window),
            Op::Attention { scale_bits, nan_to_zero } => {
                packer.attention(Packed::TensorAttention { scale_bits, nan_to_zero }, inputs)
            }
            ref op if crate::fusion::is_window(&graph, id) => {
                let stored = narrow(new, inputs[0], dtype)?;
                let image = new.cast(stored, DType::F32)?;
                new.add(op.clone(), &[&[image], &inputs[1..]].concat()).map(Some)
            }
            _ => Ok(None),
        }
    })?;
    if dtype == DType::F32 { Ok(packed) } else { store_once(&packed, dtype) }
}

struct Packer<'g> {
    graph: &'g mut Graph,
    dtype: DType,
}

impl Packer<'_> {
    fn matmul(&mut self, mut left: NodeId, mut right: NodeId) -> Result<NodeId> {
        let leading = self.graph.shape(left).len() - 2;
        let mut batches = Dim::from(1);
        if self.graph.shape(right)[..leading].iter().any(|extent| !extent.is(1)) {
            let result = self.graph.add(Op::MatMul, &[left, right])?;
            let common = self.graph.shape(result)[..leading].to_vec();
            for side in [&mut left, &mut right] {
                let shape = [&common, &self.graph.shape(*side)[leading..]].concat();
                if self.graph.shape(*side) != shape {
                    *side = self.graph.add(Op::Expand(shape), &[*side])?;
                }
            }
            batches = element_count(&common);
        }
        let columns = self.graph.shape(right)[leading + 1].clone();
        let (left, right) = (self.rows(left)?, self.columns(right, batches, 1)?);
        self.graph.add(Op::Packed(Packed::TensorMatMul { columns }), &[left, right])
    }

    fn conv(&mut self, image: NodeId, weights: NodeId, window: &Window) -> Result<Option<NodeId>> {
        let shape = self.graph.shape(image).to_vec();
        let fits = |side: usize| {
            let reach =
                window.pad_before[side].as_usize().map(|pad| pad + window.kernel[side] * window.dilations[side]);
            reach.is_some_and(|reach| reach <= MAX_WINDOW_REACH) && window.strides[side] <= MAX_STRIDE
        };
        let (Some(inputs), Some(channels)) = (shape[3].as_usize(), self.graph.shape(weights)[3].as_usize()) else {
            return Ok(None);
        };
        if window.kernel == [1, 1]
            && window.strides == [1, 1]
            && window.output == shape[1..3]
            && window.pad_before.iter().all(|pad| pad.is(0))
        {
            return self.matmul(image, weights).map(Some);
        }
        let (mut image, mut weights, mut window) = (image, weights, window.clone());
        let is_patchwork = (0..2).all(|side| window.strides[side] >= window.kernel[side]) && !(fits(0) && fits(1));
        if is_patchwork {
            return self.unfolded(image, weights, &window).map(Some);
        }
        if !(fits(0) && fits(1)) {
            return Ok(None);
        }
        if inputs < self.row_elements() && window.kernel[1] > 1 {
            (image, weights, window) = self.unfold_width(image, weights, &window)?;
        }
        let (image, weights) =
            (self.rows(image)?, self.columns(weights, 1.into(), window.kernel[0] * window.kernel[1])?);
        self.graph.add(Op::Packed(Packed::TensorConv { window, channels }), &[image, weights]).map(Some)
    }

    /// A convolution whose windows do not overlap, as a product over a copy of them.
    fn unfolded(&mut self, image: NodeId, weights: NodeId, window: &Window) -> Result<NodeId> {
        let image = narrow(self.graph, image, self.dtype)?;
        let across = self.taps_along(image, window, 1, window.kernel[1])?;
        let both = self.taps_along(across, window, 0, window.kernel[0])?;
        let windows = self.graph.transpose(both, &[0, 1, 3, 2, 4, 5])?;
        let (shape, channels) = (self.graph.shape(windows).to_vec(), self.graph.shape(weights)[3].clone());
        let depth = element_count(&shape[3..]);
        let rows = self.graph.reshape(windows, [&shape[..3], std::slice::from_ref(&depth)].concat())?;
        let matrix = self.graph.reshape(weights, vec![1.into(), 1.into(), depth, channels])?;
        self.matmul(rows, matrix)
    }

    /// Few channels would leave most of each step empty, so a row of the window's taps becomes the channels.
    fn unfold_width(&mut self, image: NodeId, weights: NodeId, window: &Window) -> Result<(NodeId, NodeId, Window)> {
        let inputs = self.graph.shape(image)[3].as_usize().unwrap_or(1);
        let taps = (window.kernel[1]..).find(|taps| (taps * inputs).is_multiple_of(self.row_elements())).unwrap_or(1);
        let unfolded = self.taps_along(image, window, 1, taps)?;
        let shape = [&self.graph.shape(unfolded)[..3], &[(taps * inputs).into()]].concat();
        let image = self.graph.reshape(unfolded, shape)?;

        let weights = self.pad_axis(weights, 1, taps.into())?;
        let channels = self.graph.shape(weights)[3].clone();
        let weights =
            self.graph.reshape(weights, vec![window.kernel[0].into(), 1.into(), (taps * inputs).into(), channels])?;
        let mut tall = window.clone();
        (tall.kernel[1], tall.strides[1], tall.dilations[1], tall.pad_before[1]) = (1, 1, 1, 0.into());
        Ok((image, weights, tall))
    }

    /// Replaces one side of an image by `[outputs, taps]`. Padding, and taps past the window's own, are zero.
    fn taps_along(&mut self, image: NodeId, window: &Window, side: usize, taps: usize) -> Result<NodeId> {
        let graph = &mut *self.graph;
        let offset = |tap: usize| {
            if tap < window.kernel[side] {
                Dim::from(tap * window.dilations[side]) - &window.pad_before[side]
            } else {
                (i64::MIN / 2).into()
            }
        };
        let offsets = graph.add(Op::Dims { shape: vec![taps], values: (0..taps).map(offset).collect() }, &[])?;
        let (outputs, stride) = (
            graph.add(Op::Iota(window.output[side].clone()), &[])?,
            graph.constant(Tensor::scalar(window.strides[side] as i64))?,
        );
        let starts = graph.binary(BinaryOp::Mul, outputs, stride)?;
        let starts = graph.reshape(starts, vec![window.output[side].clone(), 1.into()])?;
        let positions = graph.binary(BinaryOp::Add, starts, offsets)?;
        graph.add(Op::Gather { axis: 1 + side }, &[image, positions])
    }

    fn attention(&mut self, op: Packed, inputs: &[NodeId]) -> Result<Option<NodeId>> {
        let fits = |&operand: &NodeId| {
            let features = self.graph.shape(operand)[3].as_usize();
            features.is_some_and(|features| (1..=MAX_HEAD_FEATURES).contains(&features))
                && self.has_aligned_rows(operand)
        };
        if self.dtype == DType::F32 || !inputs[..3].iter().all(fits) {
            return Ok(None);
        }
        let mut inputs = inputs.to_vec();
        for operand in &mut inputs[..3] {
            *operand = narrow(self.graph, *operand, self.dtype)?;
        }
        self.graph.add(Op::Packed(op), &inputs).map(Some)
    }

    /// Whether each row of `node`, read as a view of some buffer, is contiguous and made of whole pieces.
    fn has_aligned_rows(&self, mut node: NodeId) -> bool {
        let is_whole = |size: Option<&Dim>| size.is_some_and(|size| size.modulo(self.row_elements()).is(0));
        while is_whole(self.graph.shape(node).last()) {
            match &self.graph[node].op {
                Op::Slice { starts, .. } if !is_whole(starts.last()) => return false,
                Op::Transpose(permutation) if permutation.last() != Some(&(permutation.len() - 1)) => return true,
                Op::Reshape(_) | Op::Transpose(_) | Op::Expand(_) | Op::Slice { .. } => {
                    node = self.graph[node].inputs[0]
                }
                _ => return true,
            }
        }
        false
    }

    /// The left side, narrowed, with rows of whole pieces.
    fn rows(&mut self, left: NodeId) -> Result<NodeId> {
        let last = self.graph.shape(left).len() - 1;
        let padded = self.pad_to_multiple(left, last, self.row_elements())?;
        narrow(self.graph, padded, self.dtype)
    }

    /// `[.., k, n]`, whose leading axes are the batches or the taps, as `[batches, stored columns, taps, k]`.
    fn columns(&mut self, right: NodeId, batches: Dim, taps: usize) -> Result<NodeId> {
        let leading = self.graph.shape(right).len() - 2;
        let right = self.pad_to_multiple(right, leading, self.row_elements())?;
        let right = self.pad_to_multiple(right, leading + 1, COLUMN_GROUP)?;
        let right = narrow(self.graph, right, self.dtype)?;
        let shape = self.graph.shape(right).to_vec();
        let (depth, columns) = (shape[leading].clone(), shape[leading + 1].clone());
        let parts = [columns.div_floor(COLUMN_GROUP), 4.into(), 4.into(), 2.into()];
        let split = self.graph.reshape(right, [&shape[..=leading], &parts].concat())?;
        let order = [1, 3, 2, 4].map(|axis| leading + axis);
        let outer: Vec<_> = (0..leading).collect();
        let permutation = if taps == 1 {
            [&outer, &order[..], &[leading]].concat()
        } else {
            [&order[..], &outer, &[leading]].concat()
        };
        let moved = self.graph.transpose(split, &permutation)?;
        self.graph.reshape(moved, vec![batches, columns, taps.into(), depth])
    }

    fn pad_to_multiple(&mut self, node: NodeId, axis: usize, multiple: usize) -> Result<NodeId> {
        self.pad_axis(node, axis, self.graph.shape(node)[axis].div_ceil(multiple) * multiple)
    }

    fn pad_axis(&mut self, node: NodeId, axis: usize, extent: Dim) -> Result<NodeId> {
        let before = vec![Dim::from(0); self.graph.shape(node).len()];
        let mut after = before.clone();
        after[axis] = extent - &self.graph.shape(node)[axis];
        self.graph.pad_with_zeros(node, before, after)
    }

    fn row_elements(&self) -> usize {
        ROW_ALIGNMENT / self.dtype.size()
    }
}
