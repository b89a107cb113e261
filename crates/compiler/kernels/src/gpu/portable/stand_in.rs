//! The portable contraction on a library's own buffers, for a driver to compare the library with and to fall back on.

use kernway_base::{Convolution, DType, LibraryCall, Operation};
use kernway_graph::Knobs;
use kernway_kir::{Builder, Type, Val};

use super::contraction::Product;
use crate::gpu::precision::operand_type;
use crate::gpu::{Gpu, Written};
use crate::template::loops::{Lanes, div_rem};

/// The positions of the operands among the buffers. The result is first.
const LEFT: usize = 1;
const RIGHT: usize = 2;

pub(in crate::gpu) fn write(b: &Builder, call: &LibraryCall, gpu: &Gpu) -> Written {
    let buffers = Buffers { operands: operand_type(call.precision), result: call.result };
    match &call.operation {
        Operation::Product(product) => matmul(b, gpu, buffers, product),
        Operation::Convolution(convolution) => conv(b, gpu, buffers, convolution),
        Operation::Linear { .. } => unreachable!("only a CPU's library takes it"),
    }
}

fn matmul(b: &Builder, gpu: &Gpu, buffers: Buffers, product: &kernway_base::Product) -> Written {
    let kernway_base::Product { batches, rows, depth, columns, shares_left } = product;
    let product = Product {
        name: "matmul",
        knobs: &Knobs::default(),
        dtype: DType::F32,
        batches: batches.clone(),
        rows: rows.clone(),
        columns: columns.clone(),
        depth: depth.clone(),
        stretch: depth,
        left: &|batch, row, step, lanes, guard| {
            let row = if *shares_left { row } else { batch * rows + row };
            buffers.load(LEFT, row * depth + step, lanes.width, guard)
        },
        right: &|batch, column, step, lanes, guard| {
            buffers.load(RIGHT, (batch * depth + step) * columns + column, lanes.width, guard)
        },
        finish: &|batch, row, column, lanes, sum| buffers.store((batch * rows + row) * columns + column, lanes, sum),
    };
    product.write(b, gpu)
}

/// Each group of channels is a batch.
fn conv(b: &Builder, gpu: &Gpu, buffers: Buffers, convolution: &Convolution) -> Written {
    let Convolution { image, weights, result, padding, strides, dilations, groups } = convolution;
    let (inputs, outputs) = (&weights[3], &result[3].div_floor(*groups));
    let depth = &weights[1] * &weights[2] * inputs;
    let product = Product {
        name: "conv",
        knobs: &Knobs::default(),
        dtype: DType::F32,
        batches: (*groups).into(),
        rows: &result[0] * &result[1] * &result[2],
        columns: outputs.clone(),
        depth: depth.clone(),
        stretch: inputs,
        left: &|group, row, step, lanes, guard| {
            let ((rest, x), (tap, channel)) = (div_rem(row, &result[2]), div_rem(step, inputs));
            let ((number, y), (tap_y, tap_x)) = (div_rem(rest, &result[1]), div_rem(tap, &weights[2]));
            let [y, x] = [0, 1]
                .map(|side| [y, x][side] * strides[side] + [tap_y, tap_x][side] * dilations[side] - padding[side]);
            let element = ((number * &image[1] + y) * &image[2] + x) * &image[3] + group * inputs + channel;
            buffers.load(LEFT, element, lanes.width, guard & y.within(&image[1]) & x.within(&image[2]))
        },
        right: &|group, column, step, lanes, guard| {
            let weight = |lane: usize| buffers.load(RIGHT, (group * outputs + column + lane) * &depth + step, 1, guard);
            b.vector(&Vec::from_iter((0..lanes.width).map(weight)))
        },
        finish: &|group, row, column, lanes, sum| {
            buffers.store(row * &result[3] + group * outputs + column, lanes, sum);
        },
    };
    product.write(b, gpu)
}

#[derive(Clone, Copy)]
struct Buffers {
    operands: DType,
    result: DType,
}

impl Buffers {
    /// The template reads only whole vectors.
    fn load<'b>(self, buffer: usize, element: Val<'b>, lanes: usize, guard: Val<'b>) -> Val<'b> {
        let place = element.builder.buffer(buffer).offset(element, self.operands);
        place.load(Type::vector(self.operands, lanes), Some(guard)).cast(DType::F32)
    }

    fn store<'b>(self, element: Val<'b>, lanes: Lanes<'b>, sum: Val<'b>) {
        element.builder.buffer(0).offset(element, self.result).store(sum.cast(self.result), lanes.mask());
    }
}
