//! The suite's graphs. Sizes are ragged on purpose, and small enough for the reference to take a second or two in all.

use kernway_base::{DType, Shape};
use kernway_graph::BinaryOp::{Add, Div, Less, Mul, Rem, Xor};
use kernway_graph::{NodeId, Op, PoolOp, ReduceOp, UnaryOp};

use super::net::{Net, Square, shape};
use super::ordering;
use super::quantized;

type Build = fn(&mut Net) -> NodeId;

pub const CASES: &[(&str, Build)] = &[
    ("map-functions", functions),
    ("map-transpose", transpose),
    ("map-pad-slice-concat", pad_slice_concat),
    ("map-gather-free", gather),
    ("map-integers", integers),
    ("map-random-shifts", ordering::random),
    ("map-16-bit", ordering::halves),
    ("concat-cumprod-free", ordering::small_pieces),
    ("scatter", ordering::scatters),
    ("sort-top-k", |n| ordering::top_k(n, 3, 9001.into(), 300)),
    ("sort-whole-free", |n| {
        let length = n.free([70_001, 5]);
        ordering::top_k(n, 1, length, 1 << 20)
    }),
    ("map-f64", ordering::doubles),
    ("reduce-rows", |n| reduce(n, shape![37, 1001], ReduceOp::Sum, &[1])),
    ("reduce-columns", |n| reduce(n, shape![3, 7, 7, 130], ReduceOp::Mean, &[1, 2])),
    ("reduce-everything", |n| reduce(n, shape![301, 173], ReduceOp::Max, &[0, 1])),
    ("reduce-free", |n| {
        let (batch, length) = (n.free([3, 1]), n.free([5, 300]));
        reduce(n, shape![batch, length, 24], ReduceOp::Min, &[1])
    }),
    ("cumsum", cumulative_sums),
    ("softmax-short", |n| softmax(n, shape![5, 13, 10])),
    ("softmax-long", |n| softmax(n, shape![3, 9001])),
    ("softmax-free", |n| {
        let length = n.free([197, 2]);
        softmax(n, shape![3, length, length])
    }),
    ("layer-norm-384", |n| layer_norm(n, shape![2, 33, 384])),
    ("layer-norm-free", |n| {
        let rows = n.free([7, 130]);
        layer_norm(n, shape![rows, 1001])
    }),
    ("rms-norm-free", |n| {
        let rows = n.free([1, 70]);
        let x = n.input(shape![rows, 576]);
        n.add(Op::RmsNorm { epsilon_bits: 1e-5f32.to_bits() }, &[x])
    }),
    ("pool-max", |n| pool(n, shape![2, 23, 21, 64], PoolOp::Max, square(3, 2))),
    ("pool-sum", |n| pool(n, shape![1, 9, 14, 7], PoolOp::Sum, square(5, 1))),
    ("depthwise-3x3", |n| conv(n, shape![2, 14, 15, 96], 96, square(3, 1), 96)),
    ("depthwise-5x5-stride-2", |n| conv(n, shape![1, 17, 12, 19], 19, square(5, 2), 19)),
    ("grouped-conv", |n| conv(n, shape![2, 11, 9, 48], 72, square(3, 1), 4)),
    ("product-one-row", |n| linear(n, shape![1, 2048], 1000)),
    ("product-ragged", |n| linear(n, shape![197, 72], 200)),
    ("product-odd", |n| linear(n, shape![67, 45], 31)),
    ("product-batched", |n| product(n, shape![2, 3, 70, 40], shape![2, 3, 40, 52])),
    ("product-broadcast", |n| product(n, shape![1, 33, 64], shape![3, 64, 96])),
    // More tiles than a large GPU has processors, even at 128 by 256.
    ("product-many-tiles", |n| linear(n, shape![4200, 200], 1096)),
    ("product-long-sum", |n| linear(n, shape![70, 4104], 136)),
    ("product-gelu-residual", |n| feed_forward(n, shape![128, 384], 1536)),
    ("product-free", |n| {
        let (batch, length) = (n.free([3, 1]), n.free([101, 5]));
        feed_forward(n, shape![batch, length, 96], 160)
    }),
    ("product-few-rows-free", |n| {
        let rows = n.free([1, 3]);
        linear(n, shape![rows, 2100], 333)
    }),
    ("conv-1x1-plain", |n| conv(n, shape![1, 14, 14, 256], 64, square(1, 1), 1)),
    ("conv-1x1-stride-2", |n| conv(n, shape![2, 15, 14, 64], 128, square(1, 2), 1)),
    ("conv-3x3-padded", |n| conv(n, shape![1, 28, 28, 64], 64, square(3, 1), 1)),
    // On a large GPU, each thread loads for two rows of its tile.
    ("conv-3x3-tall-tiles", |n| conv(n, shape![1, 56, 56, 64], 64, square(3, 1), 1)),
    ("conv-3x3-stride-2", |n| conv(n, shape![1, 28, 27, 128], 96, square(3, 2), 1)),
    ("conv-3x3-dilated", |n| conv(n, shape![1, 13, 17, 32], 48, Square { dilation: 2, ..square(3, 1) }, 1)),
    ("conv-3x3-long-sum", |n| conv(n, shape![1, 7, 7, 512], 128, square(3, 1), 1)),
    ("conv-7x7-3-channels", stem),
    ("conv-odd-channels", |n| conv(n, shape![1, 10, 11, 19], 37, square(3, 1), 1)),
    ("conv-batch-3", |n| conv(n, shape![3, 9, 11, 72], 40, square(3, 1), 1)),
    ("conv-many-tiles", |n| conv(n, shape![6, 56, 56, 32], 32, square(3, 1), 1)),
    ("conv-residual", |n| bottleneck(n, shape![2, 14, 14, 128])),
    ("conv-free", |n| {
        let (batch, height, width) = (n.free([2, 1]), n.free([13, 6]), n.free([10, 21]));
        conv(n, shape![batch, height, width, 64], 48, square(3, 2), 1)
    }),
    ("quantized-product-free", quantized::product),
    ("quantized-conv", |n| quantized::conv(n, 40, 1, 50)),
    ("quantized-depthwise", |n| quantized::conv(n, 19, 19, 127)),
    ("quantized-4-bit-product-free", quantized::four_bit_product),
    ("attention-32", |n| attention(n, shape![2, 128, 3, 32], 128, None)),
    ("attention-64", |n| attention(n, shape![1, 197, 2, 64], 197, None)),
    ("attention-40", |n| attention(n, shape![2, 19, 2, 40], 77, None)),
    ("attention-mask-lowest", |n| attention(n, shape![3, 70, 2, 32], 150, Some(f32::MIN))),
    ("attention-mask-infinite", |n| attention(n, shape![3, 45, 2, 64], 150, Some(f32::NEG_INFINITY))),
    // More heads than a large GPU has processors, so that no warps share the keys.
    ("attention-many-heads", |n| attention(n, shape![3, 70, 48, 24], 197, Some(f32::MIN))),
    ("attention-wide", |n| uneven_attention(n, 256, 200)),
    ("attention-narrow", |n| uneven_attention(n, 8, 72)),
    ("attention-mask-free", |n| free_attention(n, [333, 5])),
    ("attention-no-keys", |n| free_attention(n, [64, 0])),
    ("attention-grouped-free", |n| grouped_attention(n, 64, 64)),
    ("attention-grouped-odd-free", |n| grouped_attention(n, 50, 7)),
    ("attention-causal", causal_attention),
    ("attention-layer-free", encoder_layer),
];

const fn square(size: usize, stride: usize) -> Square {
    Square { size, stride, dilation: 1 }
}

fn functions(n: &mut Net) -> NodeId {
    use UnaryOp::*;
    let x = n.input(shape![5, 1003]);
    let x = n.with_scalar(Mul, x, 4f32);
    let positive = n.with_scalar(Add, x, 4.5f32);
    let terms = [Exp, Sin, Cos, Tanh, Erf, Atan, Sigmoid, Gelu, GeluTanh, Floor, Round].map(|op| n.unary(op, x));
    let more = [Sqrt, Log].map(|op| n.unary(op, positive));
    terms.into_iter().chain(more).reduce(|sum, term| n.binary(Add, sum, term)).unwrap_or(x)
}

fn transpose(n: &mut Net) -> NodeId {
    let (x, y) = (n.input(shape![2, 35, 9, 70]), n.input(shape![70, 35]));
    let turned = n.add(Op::Transpose(vec![0, 2, 3, 1]), &[x]);
    n.binary(Mul, turned, y)
}

fn pad_slice_concat(n: &mut Net) -> NodeId {
    let (x, y, fill) = (n.input(shape![3, 10, 17]), n.input(shape![3, 30, 6]), n.weight(&[1, 1, 1], 1));
    let padded = n.add(Op::Pad { before: shape![0, 1, 2], after: shape![0, 2, 0] }, &[x, fill]);
    let backwards = Op::Slice { starts: shape![0, 28, 1], steps: vec![1, -2, 1], shape: shape![3, 13, 5] };
    let sliced = n.add(backwards, &[y]);
    n.add(Op::Concat { axis: 2 }, &[padded, sliced])
}

fn gather(n: &mut Net) -> NodeId {
    let (length, table) = (n.free([41, 3]), n.weight(&[100, 52], 1));
    let ids = n.input_of(shape![2, length], |_, _, random| random.i64(-100..100));
    let rows = n.add(Op::WrapIndex { extent: 100.into() }, &[ids]);
    n.add(Op::Gather { axis: 0 }, &[table, rows])
}

fn integers(n: &mut Net) -> NodeId {
    let wide = n.input_of(shape![7, 61], |_, _, random| random.i64(-1 << 40..1 << 40));
    let bytes = n.input_of(shape![61], |_, _, random| random.u8(1..));
    let divisors = n.cast(bytes, DType::I64);
    let (quotient, remainder) = (n.binary(Div, wide, divisors), n.binary(Rem, wide, divisors));
    let is_negative = n.with_scalar(Less, remainder, 0i64);
    n.output(is_negative);
    let mixed = n.binary(Xor, quotient, remainder);
    let chosen = n.add(Op::Select, &[is_negative, mixed, quotient]);
    n.cast(chosen, DType::I32)
}

fn reduce(n: &mut Net, shape: Shape, op: ReduceOp, axes: &[usize]) -> NodeId {
    let x = n.input(shape);
    let x = n.with_scalar(Mul, x, 3f32);
    let reduced = n.add(Op::Reduce { op, axes: axes.to_vec() }, &[x]);
    n.unary(UnaryOp::Neg, reduced)
}

fn cumulative_sums(n: &mut Net) -> NodeId {
    let (x, counts) = (n.input(shape![3, 40, 9]), n.input_of(shape![2, 300], |_, _, random| random.i64(0..3)));
    let positions = n.add(Op::CumSum { axis: 1 }, &[counts]);
    n.output(positions);
    n.add(Op::CumSum { axis: 1 }, &[x])
}

/// Its exponentials overflow unless the maximum is taken away first.
fn softmax(n: &mut Net, shape: Shape) -> NodeId {
    let x = n.input_of(shape, |_, _, random| 90.0 + 8.0 * random.f32());
    n.add(Op::Softmax, &[x])
}

fn layer_norm(n: &mut Net, shape: Shape) -> NodeId {
    let (x, residual) = (n.input(shape.clone()), n.input_of(shape, |_, _, random| 5.0 + random.f32()));
    let sum = n.binary(Add, x, residual);
    n.layer_norm(sum)
}

fn pool(n: &mut Net, shape: Shape, op: PoolOp, square: Square) -> NodeId {
    let image = n.input(shape);
    n.pool(op, image, square)
}

fn linear(n: &mut Net, shape: Shape, columns: usize) -> NodeId {
    let x = n.input(shape);
    n.linear(x, columns)
}

fn product(n: &mut Net, left: Shape, right: Shape) -> NodeId {
    let (left, right) = (n.input(left), n.input(right));
    let right = n.unary(UnaryOp::Tanh, right);
    n.add(Op::MatMul, &[left, right])
}

fn feed_forward(n: &mut Net, shape: Shape, hidden: usize) -> NodeId {
    let features = shape.last().and_then(|extent| extent.as_usize()).unwrap_or(hidden);
    let x = n.input(shape);
    let wide = n.linear(x, hidden);
    let wide = n.unary(UnaryOp::Gelu, wide);
    let narrow = n.linear(wide, features);
    let narrow = n.unary(UnaryOp::Gelu, narrow);
    n.binary(Add, narrow, x)
}

fn conv(n: &mut Net, shape: Shape, channels: usize, square: Square, groups: usize) -> NodeId {
    let image = n.input(shape);
    let conv = n.conv(image, channels, square, groups);
    n.relu(conv)
}

/// How an image network starts: from planes of colour, and into a pool.
fn stem(n: &mut Net) -> NodeId {
    let planes = n.input(shape![2, 3, 46, 40]);
    let image = n.add(Op::Transpose(vec![0, 2, 3, 1]), &[planes]);
    let conv = n.conv(image, 64, square(7, 2), 1);
    let conv = n.relu(conv);
    n.pool(PoolOp::Max, conv, square(3, 2))
}

fn bottleneck(n: &mut Net, shape: Shape) -> NodeId {
    let start = conv(n, shape, 256, square(1, 1), 1);
    let inner = [1, 3].into_iter().fold(start, |x, size| {
        let conv = n.conv(x, 64, square(size, 1), 1);
        n.relu(conv)
    });
    let end = n.conv(inner, 256, square(1, 1), 1);
    let sum = n.binary(Add, end, start);
    n.relu(sum)
}

/// A mask hides the first batch's last keys, the second's first keys, and all of the third's.
fn attention(n: &mut Net, queries: Shape, keys: usize, hidden: Option<f32>) -> NodeId {
    let of_keys = shape![queries[0], keys, queries[2], queries[3]];
    let mask_shape = shape![queries[0], 1, 1, keys];
    let mut inputs = vec![n.input(queries), n.input(of_keys.clone()), n.input(of_keys)];
    if let Some(hidden) = hidden {
        inputs.push(n.input_of(mask_shape, move |_, index, _| match (index / keys, index % keys) {
            (0, ..50) | (1, 130..) => 0.0,
            _ => hidden,
        }));
    }
    n.attention(&inputs, hidden == Some(f32::NEG_INFINITY))
}

fn uneven_attention(n: &mut Net, key_features: usize, value_features: usize) -> NodeId {
    let shapes = [shape![1, 21, 2, key_features], shape![1, 600, 2, key_features], shape![1, 600, 2, value_features]];
    let inputs = shapes.map(|shape| n.input(shape));
    n.attention(&inputs, false)
}

/// One query, as in decoding, and then many.
fn grouped_attention(n: &mut Net, key_features: usize, value_features: usize) -> NodeId {
    let (queries, keys) = (n.free([1, 21]), n.free([301, 40]));
    let (of_keys, of_values) = (shape![2, keys, 2, key_features], shape![2, keys, 2, value_features]);
    let shapes = [shape![2, queries, 6, key_features], of_keys, of_values, shape![2, 6, queries, keys]];
    let inputs = shapes.map(|shape| n.input(shape));
    n.attention(&inputs, false)
}

fn free_attention(n: &mut Net, keys: [i64; 2]) -> NodeId {
    let (queries, keys) = (n.free([18, 70]), n.free(keys));
    let [q, k, v] = [&queries, &keys, &keys].map(|length| n.input(shape![2, length, 2, 64]));
    let bias = n.input(shape![2, 1, queries, keys]);
    n.attention(&[q, k, v, bias], false)
}

fn causal_attention(n: &mut Net) -> NodeId {
    const LENGTH: usize = 83;
    let [q, k, v] = [(); 3].map(|()| n.input(shape![1, LENGTH, 2, 64]));
    let bias = n.input_of(shape![1, 2, LENGTH, LENGTH], |_, index, random| {
        if index % LENGTH <= index / LENGTH % LENGTH { random.f32() } else { f32::NEG_INFINITY }
    });
    n.attention(&[q, k, v, bias], false)
}

fn encoder_layer(n: &mut Net) -> NodeId {
    let (batch, length) = (n.free([2, 1]), n.free([75, 9]));
    let x = n.input(shape![batch, length, 96]);
    let heads = [(); 3].map(|()| {
        let projected = n.linear(x, 96);
        n.add(Op::Reshape(shape![batch, length, 3, 32]), &[projected])
    });
    let attended = n.attention(&heads, false);
    let joined = n.add(Op::Reshape(n.shape(x)), &[attended]);
    let projected = n.linear(joined, 96);
    let sum = n.binary(Add, projected, x);
    n.layer_norm(sum)
}
