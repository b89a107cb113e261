//! Reductions and running sums.

use kernway_base::{DType, Dim};
use kernway_graph::{BinaryOp, ReduceOp};
use kernway_kir::{Builder, Type, Val};

use crate::template::elementwise::{across_lanes, binary};
use crate::template::loops::{Batches, CHAINS, Lanes, div_rem, for_vectors, total, unflatten, width_for};
use super::map::vector_run;
use crate::template::site::Site;
use super::{Cpu, Launch};
use crate::fusion::{Formula, Group, Run, merge_axes};

/// Long sums are added in blocks of this many steps, which keeps their rounding error small.
const BLOCK_STEPS: usize = 512;

/// An operator that combines many values, and its result for none.
#[derive(Clone, Copy)]
pub(super) struct Fold(BinaryOp, f64);

impl Fold {
    pub(super) fn of(op: ReduceOp) -> Fold {
        match op {
            ReduceOp::Sum | ReduceOp::Mean => Fold(BinaryOp::Add, 0.0),
            ReduceOp::Product => Fold(BinaryOp::Mul, 1.0),
            ReduceOp::Max => Fold(BinaryOp::Max, f64::NEG_INFINITY),
            ReduceOp::Min => Fold(BinaryOp::Min, f64::INFINITY),
        }
    }

    /// Combines `element(i)` for `i` in `0..count`, lane by lane.
    fn over<'b>(self, ty: Type, count: Val<'b>, element: impl Fn(Val<'b>) -> Val<'b>) -> Val<'b> {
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
    pub(super) fn along<'b>(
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

pub(super) fn reduce(b: &Builder, group: &Group, cpu: &Cpu, input: &Formula, op: ReduceOp, axes: &[usize]) -> Launch {
    let (shape, dtype, fold) = (&input.shape, input.dtype(), Fold::of(op));
    let mut reduced = merge_axes(shape, axes.iter().copied(), input.linears());
    let mut kept = kept_runs(group, input, axes);
    let (depth, origin) = (total(&reduced), vec![b.int(0); shape.len()]);
    let finish = |site, value| finish_reduction(&site, group, value, op, &depth);
    let widest = cpu.level.lanes() * CHAINS;

    // Vectors go along whichever axis is contiguous in the input.
    let steps_by_one = |run: &Run| input.linears().any(|at| at.strides[run.axis].is(1));
    if let Some(inner) = reduced.pop_if(|run| steps_by_one(run) || kept.is_empty()) {
        let results = Batches::new(total(&kept), &depth);
        let ty = Type::vector(dtype, width_for(&inner.extent, widest));
        results.for_each(b.task(), |result| {
            let point = unflatten(&origin, &kept, result);
            let value = fold.over(Type::scalar(dtype), b.index(&total(&reduced)), |row| {
                let point = unflatten(&point, &reduced, row);
                fold.along(ty, b.index(&inner.extent), |at, lanes| {
                    Site::along(&point, inner.axis, at, lanes).evaluate(input, None)
                })
            });
            finish(Site::scalar(b, point), value);
        });
        return Launch { tasks: results.count(), ..Launch::default() };
    }

    let inner = vector_run(&mut kept, group);
    let width = width_for(&inner.extent, widest);
    let vectors = inner.extent.div_ceil(width);
    let results = Batches::new(total(&kept) * &vectors, &(&depth * width));
    results.for_each(b.task(), |result| {
        let (row, vector) = div_rem(result, &vectors);
        let point = unflatten(&origin, &kept, row);
        let count = if inner.extent.modulo(width).is(0) {
            b.index(width)
        } else {
            (b.index(&inner.extent) - vector * width).min(width)
        };
        for_vectors(b, count, width, |_, lanes| {
            let site = |point: &[_]| Site::along(point, inner.axis, vector * width, lanes);
            let value = fold.over(lanes.of(dtype), b.index(&depth), |at| {
                site(&unflatten(&point, &reduced, at)).evaluate(input, None)
            });
            finish(site(&point), value);
        });
    });
    Launch { tasks: results.count(), ..Launch::default() }
}

fn finish_reduction<'b>(site: &Site<'b>, group: &Group, value: Val<'b>, op: ReduceOp, count: &Dim) {
    site.finish(group, Some(if op == ReduceOp::Mean { value / count } else { value }));
}

pub(super) fn running_sum(b: &Builder, group: &Group, input: &Formula, axis: usize) -> Launch {
    let kept = kept_runs(group, input, &[axis]);
    let lines = Batches::new(total(&kept), &input.shape[axis]);
    lines.for_each(b.task(), |line| {
        let point = unflatten(&vec![b.int(0); input.shape.len()], &kept, line);
        // One long chain of additions would lose too much in f32.
        let wide = if input.dtype().is_float() { DType::F64 } else { input.dtype() };
        let sum = b.cell(b.bits(Type::scalar(wide), 0));
        b.repeat(&input.shape[axis], |at| {
            let site = Site::along(&point, axis, at, Lanes::all(1));
            sum.set(sum.get() + site.evaluate(input, None).cast(wide));
            site.finish(group, Some(sum.get().cast(input.dtype())));
        });
    });
    Launch { tasks: lines.count(), ..Launch::default() }
}

/// The axes other than `axes`, merged as far as both the input and the result allow.
pub(super) fn kept_runs(group: &Group, input: &Formula, axes: &[usize]) -> Vec<Run> {
    let linears = input.linears().chain(group.result.linears()).chain([&group.destination]);
    merge_axes(&input.shape, (0..input.shape.len()).filter(|axis| !axes.contains(axis)), linears)
}
