//! Templates that any GPU runs, sized from its limits.

mod attention;
mod contraction;
mod few_queries;
mod map;
mod normalize;
mod place;
mod reduce;
mod sort;
pub(super) mod stand_in;
mod team;
mod tile;
mod vectors;
mod window;

pub(super) use contraction::MAX_THIN_ROWS;
use kernway_base::{Dim, GpuLevel};
use kernway_graph::{Op, Packed, ReduceOp};
use kernway_kir::Builder;

use super::{Gpu, Written};
use crate::fusion::Group;
use crate::template::Launch;
use crate::template::decoding::by_count;
use crate::template::scatter::Scatter;

pub(super) fn write(b: &Builder, group: &Group, gpu: &Gpu) -> Written {
    let Some(anchor) = &group.anchor else { return map::map(b, group, gpu) };
    let operands = &anchor.operands;
    match &anchor.op {
        Op::Reduce { op, axes } => reduce::reduce(b, group, gpu, &operands[0], *op, axes),
        Op::CumSum { axis } => reduce::running(b, group, gpu, &operands[0], *axis, ReduceOp::Sum),
        Op::CumProd { axis } => reduce::running(b, group, gpu, &operands[0], *axis, ReduceOp::Product),
        Op::Concat { axis } => place::concat(b, group, gpu, operands, *axis),
        Op::Scatter { axis, combine, is_grouped } => {
            place::scatter(b, gpu, &Scatter::new(group, operands, *axis, *combine), *is_grouped)
        }
        Op::Packed(Packed::SortTiles { tile, .. }) => sort::sort_tiles(b, group, gpu, &operands[0], *tile),
        Op::Packed(Packed::MergeRuns { fan, .. }) => sort::merge_runs(b, group, gpu, &operands[0], fan),
        Op::Softmax => normalize::softmax(b, group, gpu, &operands[0]),
        Op::LayerNorm { epsilon_bits } => {
            normalize::layer_norm(b, group, gpu, &operands[0], f32::from_bits(*epsilon_bits))
        }
        Op::RmsNorm { epsilon_bits } => normalize::rms_norm(b, group, gpu, &operands[0], f32::from_bits(*epsilon_bits)),
        Op::Pool { op, window } => window::pool(b, group, gpu, &operands[0], window, *op),
        Op::Conv { window, groups } if operands[1].shape[2].is(1) && operands[1].shape[3].is(*groups as i64) => {
            window::depthwise(b, group, gpu, operands, window)
        }
        Op::Conv { window, groups } => contraction::conv(b, group, gpu, operands, window, *groups),
        Op::MatMul => contraction::matmul(b, group, gpu, operands),
        Op::Attention { scale_bits, nan_to_zero } => {
            attention::attention(b, group, gpu, operands, f32::from_bits(*scale_bits), *nan_to_zero)
        }
        other => unreachable!("{other:?} has no portable template"),
    }
}

/// [`by_count`], but on OpenCL only a known count chooses: PoCL miscompiles barriers under a condition.
fn by_count_on(
    gpu: &Gpu,
    b: &Builder,
    (count, most): (&Dim, usize),
    few: impl FnOnce() -> Launch,
    many: impl FnOnce() -> Launch,
) -> Launch {
    if gpu.level == GpuLevel::OpenCl && count.as_const().is_none() {
        many()
    } else {
        by_count(b, count, most, few, many)
    }
}

fn written(name: &'static str, threads: usize, tasks: Dim, scratch_bytes: usize, flops: Dim) -> Written {
    let launch = Launch { tasks, scratch_bytes: scratch_bytes.into(), flops };
    Written { name, threads, launch, ..Written::default() }
}
