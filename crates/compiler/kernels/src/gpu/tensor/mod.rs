//! Templates for NVIDIA's tensor cores.

mod attention;
mod hopper;
mod instructions;
mod problem;
mod warp;

use kernway_base::GpuLevel;
use kernway_graph::{Op, Packed};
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
        _ if gpu.level == GpuLevel::Cuda(90) => hopper::write(b, gpu, &Problem::new(group, anchor)),
        _ => warp::write(b, gpu, &Problem::new(group, anchor)),
    }
}
