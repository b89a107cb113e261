//! Templates for NVIDIA's tensor cores, and AMD's matrix instructions.

mod attention;
mod copier;
mod hopper;
mod instructions;
mod problem;
mod warp;
mod wavefront;

pub(super) use hopper::ROW_BYTES;
pub(super) use instructions::PIECE_BYTES;
use kernway_base::{DType, Dim, GpuLevel};
use kernway_graph::{Knobs, Op, Packed};
use kernway_kir::Builder;
pub(super) use problem::COLUMN_GROUP;
use problem::Problem;

use super::{Gpu, Written};
use crate::fusion::Group;

pub(super) fn write(b: &Builder, group: &Group, gpu: &Gpu) -> Written {
    let anchor = group.anchor.as_ref().expect("tensor cores are used only for anchors");
    match anchor.op {
        Op::Packed(Packed::TensorAttention { scale_bits, nan_to_zero }) => {
            attention::write(b, group, gpu, &anchor.operands, f32::from_bits(scale_bits), nan_to_zero)
        }
        _ => {
            let problem = Problem::new(group, anchor);
            if let GpuLevel::Hip(gfx) = gpu.level {
                return wavefront::write(b, gpu, gfx, &problem);
            }
            // Only Hopper's template can split its sums.
            if has_wgmma(gpu) && (problem.splits > 1 || group.knobs.flag("wgmma", true)) {
                hopper::write(b, gpu, &problem)
            } else {
                warp::write(b, gpu, &problem)
            }
        }
    }
}

/// Into how many parts to split the sums of `rows` rows with a packed right side of `shape`.
pub(super) fn splits(gpu: &Gpu, knobs: &Knobs, rows: &Dim, shape: &[Dim], dtype: DType) -> usize {
    match (rows.as_usize(), shape.iter().map(Dim::as_usize).collect::<Vec<_>>().as_slice()) {
        (Some(rows), &[Some(1), Some(columns), Some(taps), Some(channels)]) if has_wgmma(gpu) => {
            hopper::splits(gpu, knobs, rows, columns, taps * (channels * dtype.size()).div_ceil(ROW_BYTES))
        }
        _ => 1,
    }
}

fn has_wgmma(gpu: &Gpu) -> bool {
    gpu.level == GpuLevel::Cuda(90) && !gpu.avoids_wgmma
}
