//! Combining many values into one.

use kernway_base::{DType, Dim};
use kernway_graph::{BinaryOp, ReduceOp};
use kernway_kir::{Type, Val};

use super::elementwise::{across_lanes, binary};
use super::loops::Lanes;
use super::site::Site;
use crate::fusion::{Formula, Group, Run, merge_axes};

/// Long sums are added in blocks of this many steps, which keeps their rounding error small.
const BLOCK_STEPS: usize = 512;

/// An operator that combines many values, and its result for none.
#[derive(Clone, Copy)]
pub(crate) struct Fold(BinaryOp, f64);

impl Fold {
    pub(crate) fn of(op: ReduceOp) -> Fold {
        match op {
            ReduceOp::Sum | ReduceOp::Mean => Fold(BinaryOp::Add, 0.0),
            ReduceOp::Product => Fold(BinaryOp::Mul, 1.0),
            ReduceOp::Max => Fold(BinaryOp::Max, f64::NEG_INFINITY),
            ReduceOp::Min => Fold(BinaryOp::Min, f64::INFINITY),
        }
    }

    pub(crate) fn identity(self) -> f64 {
        self.1
    }

    pub(crate) fn combine<'b>(self, x: Val<'b>, y: Val<'b>) -> Val<'b> {
        binary(self.0, x, y)
    }

    /// Combines `element(i)` for `i` in `0..count`, lane by lane.
    pub(crate) fn over<'b>(self, ty: Type, count: Val<'b>, element: impl Fn(Val<'b>) -> Val<'b>) -> Val<'b> {
        let b = count.builder;
        let result = b.cell(b.number(ty, self.1));
        b.step_by(0, count, BLOCK_STEPS, |first| {
            let block = b.cell(b.number(ty, self.1));
            b.step_by(first, (first + BLOCK_STEPS).min(count), 1, |at| {
                block.set(binary(self.0, block.get(), element(at)))
            });
            result.set(binary(self.0, result.get(), block.get()));
        });
        result.get()
    }

    /// Combines the vectors of type `ty` that cover `0..extent` into one scalar.
    pub(crate) fn along<'b>(
        self,
        ty: Type,
        extent: Val<'b>,
        vector: impl Fn(Val<'b>, Lanes<'b>) -> Val<'b>,
    ) -> Val<'b> {
        let (b, width) = (extent.builder, ty.lanes());
        let result = b.cell(self.over(ty, extent / width, |at| vector(at * width, Lanes::all(width))));
        let rest = extent % width;
        b.when(rest.greater(0), || {
            let lanes = Lanes::first(width, rest);
            result.set(binary(self.0, result.get(), lanes.or(vector(extent - rest, lanes), self.1)));
        });
        across_lanes(result.get(), |x, y| binary(self.0, x, y))
    }
}

pub(crate) fn finish_reduction<'b>(site: &Site<'b>, group: &Group, value: Val<'b>, op: ReduceOp, count: &Dim) {
    site.finish(group, Some(if op == ReduceOp::Mean { value / count } else { value }));
}

/// The type in which to keep a running sum: one long chain of additions would lose too much in `f32`.
pub(crate) fn running_sum_type(input: &Formula) -> Type {
    Type::scalar(if input.dtype().is_float() { DType::F64 } else { input.dtype() })
}

/// Takes the last of the `reduced` runs if vectors should go along it: they follow the input's contiguous axis.
pub(crate) fn reduced_vector_run(reduced: &mut Vec<Run>, kept: &[Run], input: &Formula) -> Option<Run> {
    reduced.pop_if(|run| kept.is_empty() || input.linears().any(|at| at.strides[run.axis].is(1)))
}

/// The axes other than `axes`, merged as far as both the input and the result allow.
pub(crate) fn kept_runs(group: &Group, input: &Formula, axes: &[usize]) -> Vec<Run> {
    let linears = input.linears().chain(group.result.linears()).chain([&group.destination]);
    merge_axes(&input.shape, (0..input.shape.len()).filter(|axis| !axes.contains(axis)), linears)
}
