//! Gives contractions the form that the tensor cores take. In `f32`, and for what they cannot take, the portable
//! templates read the graph as it is.

use kernway_base::{DType, Dim, GpuLevel, Library, Precision, Tensor, element_count};
use kernway_graph::{BinaryOp, CachePorts, Graph, NodeId, Op, Packed, Result, Window};

use super::Gpu;
use super::merge_projections::merge_projections;
use super::order::parallelize_orders;
use super::precision::{behind_layout, narrow, narrow_operands, operand_type, store_once};
use super::split_sums::{add_parts, split_sums};
use super::tensor::{COLUMN_GROUP, PIECE_BYTES, ROW_BYTES, splits};
use crate::fusion::is_window;
use crate::library::{hand_over, result_type};
use crate::name_problems;
use crate::template::is_shallow;

/// The copy engine's limits on a window, rounded down.
const MAX_WINDOW_REACH: usize = 96;
const MAX_STRIDE: usize = 8;
const MAX_HEAD_FEATURES: usize = 256;

impl Gpu {
    /// Without the libraries that would round their sums to 16 bits.
    pub fn with_exact_sums(&self) -> Gpu {
        let is_exact = |library: &Library| result_type(*library, operand_type(self.precision)) == DType::F32;
        Gpu { libraries: self.libraries.iter().filter(is_exact).collect(), ..*self }
    }
}

pub fn pack(graph: &Graph, gpu: &Gpu) -> Result<Graph> {
    let mut graph = parallelize_orders(merge_projections(graph)?, gpu)?;
    name_problems(&mut graph);
    let dtype = operand_type(gpu.precision);
    if gpu.level == GpuLevel::Wgpu {
        // It has no tensor cores, and its library reads only `f32`.
        let graph = split_sums(&hand_over(graph, gpu.libraries, Precision::F32, &|_, operand| Ok(operand))?, gpu)?;
        return if dtype == DType::F32 { Ok(graph) } else { narrow_operands(&graph, dtype) };
    }
    let graph = hand_over(graph, gpu.libraries, gpu.precision, &|graph, operand| narrow(graph, operand, dtype))?;
    if gpu.precision == Precision::F32 {
        return split_sums(&graph, gpu);
    }
    let packed = graph.rewrite(|new, id, inputs| {
        let mut packer = Packer { graph: new, gpu, dtype };
        match graph[id].op {
            _ if graph.dtype(id) != DType::F32 => Ok(None),
            Op::MatMul if is_shallow(&graph, id) => Ok(None),
            Op::MatMul => packer.matmul(inputs[0], inputs[1]).map(Some),
            Op::Conv { ref window, groups: 1 } => packer.conv(inputs[0], inputs[1], window),
            Op::Attention { scale_bits, nan_to_zero } => {
                packer.attention(Packed::TensorAttention { scale_bits, nan_to_zero }, inputs)
            }
            // Only one of two convolutions can join their sum. The other's result is stored, and narrow is enough.
            Op::Binary(BinaryOp::Add) if graph[id].inputs.iter().all(|&input| is_biased_conv(&graph, input)) => {
                let (first, second) = (inputs[0].min(inputs[1]), inputs[0].max(inputs[1]));
                let stored = narrow(new, first, dtype)?;
                let first = new.cast(stored, DType::F32)?;
                new.binary(BinaryOp::Add, first, second).map(Some)
            }
            // An input is stored already, and exactly: a pool of it may be compared with it.
            ref op if is_window(&graph, id) && !matches!(new[behind_layout(new, inputs[0])].op, Op::Input(_)) => {
                let stored = narrow(new, inputs[0], dtype)?;
                let image = new.cast(stored, DType::F32)?;
                new.add(op.clone(), &[&[image], &inputs[1..]].concat()).map(Some)
            }
            _ => Ok(None),
        }
    })?;
    if dtype == DType::F32 { Ok(packed) } else { store_once(&packed, dtype) }
}

fn is_biased_conv(graph: &Graph, node: NodeId) -> bool {
    let is_conv = |node: NodeId| matches!(graph[node].op, Op::Conv { .. });
    let inputs = &graph[node].inputs;
    is_conv(node)
        || (graph[node].op == Op::Binary(BinaryOp::Add) && is_conv(inputs[0]) && graph.as_constant(inputs[1]).is_some())
}

struct Packer<'g> {
    graph: &'g mut Graph,
    gpu: &'g Gpu,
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
        self.contract([left, right], |splits| Packed::TensorMatMul { columns: columns.clone(), splits })
    }

    fn conv(&mut self, image: NodeId, weights: NodeId, window: &Window) -> Result<Option<NodeId>> {
        let shape = self.graph.shape(image).to_vec();
        let fits = |side: usize| {
            let reach =
                window.pad_before[side].as_usize().map(|pad| pad + window.kernel[side] * window.dilations[side]);
            // How far past the image the last window starts. It barely depends on a free extent.
            let beyond = (&window.output[side] - 1) * window.strides[side] - &shape[1 + side];
            let beyond = beyond.eval(&vec![1 << 10; self.graph.symbols.len()]);
            beyond.is_some_and(|beyond| beyond <= MAX_WINDOW_REACH as i64)
                && reach.is_some_and(|reach| reach <= MAX_WINDOW_REACH)
                && window.strides[side] <= MAX_STRIDE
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
        let covers_image = window.dilations == [1, 1] && (0..2).all(|side| window.strides[side] <= window.kernel[side]);
        let is_wasteful = inputs < self.row_elements() || window.strides.iter().any(|&stride| stride > MAX_STRIDE);
        if covers_image
            && is_wasteful
            && window.strides != [1, 1]
            && window.pad_before.iter().all(|pad| pad.bounds().0 >= 0)
        {
            (image, weights, window) = self.fold_strides(image, weights, &window)?;
            return self.conv(image, weights, &window);
        }
        if !(fits(0) && fits(1)) {
            return Ok(None);
        }
        if inputs * window.kernel[1] * self.dtype.size() <= ROW_BYTES && window.kernel[1] > 1 {
            (image, weights, window) = self.unfold_width(image, weights, &window)?;
        }
        let (image, weights) =
            (self.rows(image)?, self.columns(weights, 1.into(), window.kernel[0] * window.kernel[1])?);
        self.contract([image, weights], |splits| Packed::TensorConv { window: window.clone(), channels, splits })
            .map(Some)
    }

    /// Where there are too few tiles to fill the device, long sums are split.
    fn contract(&mut self, operands: [NodeId; 2], op: impl Fn(usize) -> Packed) -> Result<NodeId> {
        let graph = &mut *self.graph;
        let whole = graph.add(Op::Packed(op(1)), &operands)?;
        let shape = graph.shape(whole).to_vec();
        let rows = element_count(&shape[..shape.len() - 1]);
        let splits = splits(self.gpu, graph.knobs(), &rows, graph.shape(operands[1]), self.dtype);
        if splits == 1 {
            return Ok(whole);
        }
        let parts = graph.add(Op::Packed(op(splits)), &operands)?;
        add_parts(graph, parts, 0)
    }

    /// The same convolution at stride 1, over an image in which each stride's block of pixels is one pixel.
    fn fold_strides(&mut self, image: NodeId, weights: NodeId, window: &Window) -> Result<(NodeId, NodeId, Window)> {
        let [tall, wide] = window.strides.map(Dim::from);
        let kernel = [0, 1].map(|side| window.kernel[side].div_ceil(window.strides[side]));
        let blocks = [0, 1].map(|side| &window.output[side] + (kernel[side] - 1));
        let shape = self.graph.shape(image).to_vec();
        let is_whole = (&tall * &wide * &shape[3]).modulo(self.row_elements()).is(0);
        let channels = if is_whole { shape[3].clone() } else { shape[3].div_ceil(4) * 4 };
        let features = &tall * &wide * &channels;
        // Last comes whichever axis is long enough to copy in vectors.
        let order = if window.strides[1] >= self.row_elements() { [2, 0, 1] } else { [0, 1, 2] };

        let used = vec![shape[0].clone(), &blocks[0] * &tall, &blocks[1] * &wide, channels.clone()];
        let before = vec![0.into(), window.pad_before[0].clone(), window.pad_before[1].clone(), 0.into()];
        let after = (0..4).map(|axis| (&used[axis] - &before[axis] - &shape[axis]).larger(0)).collect();
        let mut image = self.graph.pad_with_zeros(image, before, after)?;
        if self.graph.shape(image) != used {
            image =
                self.graph.add(Op::Slice { starts: vec![0.into(); 4], steps: vec![1; 4], shape: used }, &[image])?;
        }
        let [rows, columns] = blocks;
        let image = self
            .graph
            .reshape(image, [&shape[0], &rows, &tall, &columns, &wide, &channels].map(Dim::clone).to_vec())?;
        let image = self.graph.transpose(image, &[[0, 1, 3], order.map(|axis| [2, 4, 5][axis])].concat())?;
        // The cast stays outside the layout work, so that one kernel does it all.
        let image = if self.dtype == DType::F32 { image } else { self.graph.add(Op::Narrow(self.dtype), &[image])? };
        let image = self.graph.reshape(image, vec![shape[0].clone(), rows, columns, features.clone()])?;

        let ([height, width], outputs) = (kernel.map(Dim::from), self.graph.shape(weights)[3].clone());
        let mut weights = weights;
        for (axis, extent) in [&height * &tall, &width * &wide, channels.clone()].into_iter().enumerate() {
            weights = self.pad_axis(weights, axis, extent)?;
        }
        let weights = self
            .graph
            .reshape(weights, [&height, &tall, &width, &wide, &channels, &outputs].map(Dim::clone).to_vec())?;
        let weights =
            self.graph.transpose(weights, &[&[0, 2], &order.map(|axis| [1, 3, 4][axis])[..], &[5]].concat())?;
        let weights = self.graph.reshape(weights, vec![height, width, features, outputs])?;
        let folded = Window { kernel, strides: [1; 2], pad_before: Default::default(), ..window.clone() };
        Ok((image, weights, folded))
    }

    /// Few channels would leave most of each step empty, so a row of the window's taps becomes the channels.
    fn unfold_width(&mut self, image: NodeId, weights: NodeId, window: &Window) -> Result<(NodeId, NodeId, Window)> {
        let inputs = self.graph.shape(image)[3].as_usize().unwrap_or(1);
        let taps = (window.kernel[1]..).find(|taps| (taps * inputs).is_multiple_of(self.row_elements())).unwrap_or(1);
        let unfolded = self.row_taps(image, window, taps)?;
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

    /// Replaces an image's width by `[outputs, taps]`. Padding, and taps past the window's own, are zero.
    fn row_taps(&mut self, image: NodeId, window: &Window, taps: usize) -> Result<NodeId> {
        let graph = &mut *self.graph;
        let offset = |tap: usize| {
            if tap < window.kernel[1] {
                Dim::from(tap * window.dilations[1]) - &window.pad_before[1]
            } else {
                (i64::MIN / 2).into()
            }
        };
        let offsets = graph.add(Op::Dims { shape: vec![taps], values: (0..taps).map(offset).collect() }, &[])?;
        let (outputs, stride) = (
            graph.add(Op::Iota(window.output[1].clone()), &[])?,
            graph.constant(Tensor::scalar(window.strides[1] as i64))?,
        );
        let starts = graph.binary(BinaryOp::Mul, outputs, stride)?;
        let starts = graph.reshape(starts, vec![window.output[1].clone(), 1.into()])?;
        let positions = graph.binary(BinaryOp::Add, starts, offsets)?;
        graph.add(Op::Gather { axis: 2 }, &[image, positions])
    }

    fn attention(&mut self, op: Packed, inputs: &[NodeId]) -> Result<Option<NodeId>> {
        let fits = |&operand: &NodeId| {
            let features = self.graph.shape(operand)[3].as_usize();
            features.is_some_and(|features| (1..=MAX_HEAD_FEATURES).contains(&features))
                && self.has_aligned_rows(operand)
        };
        // Narrowing a cache would copy all of it for each token.
        let is_cached = |&operand: &NodeId| {
            let source = &self.graph[behind_layout(self.graph, operand)];
            let first = source.inputs.first().map(|&first| &self.graph[behind_layout(self.graph, first)].op);
            let is_past = |cache: &CachePorts| first == Some(&Op::Input(cache.input));
            matches!(source.op, Op::Concat { .. }) && self.graph.caches.iter().any(is_past)
        };
        let has_template = self.dtype != DType::F32 && matches!(self.gpu.level, GpuLevel::Cuda(_));
        if !has_template || !inputs[..3].iter().all(fits) || inputs.iter().any(is_cached) {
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
        PIECE_BYTES / self.dtype.size()
    }
}
