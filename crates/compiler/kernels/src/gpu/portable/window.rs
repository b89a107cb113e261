//! Depthwise convolution and pooling: each thread takes a vector of one pixel's channels.

use kernway_base::{DType::F32, Dim, element_count};
use kernway_graph::{PoolOp, ReduceOp, Window};
use kernway_kir::{Builder, Val};

use super::team::Team;
use super::vectors::Vectors;
use super::written;
use crate::fusion::{Formula, Group, Run};
use crate::gpu::{Gpu, Written};
use crate::template::fold::Fold;
use crate::template::site::Site;

/// Up to this many taps are written out, so that their loads are in flight together.
const MAX_UNROLLED_TAPS: usize = 9;

/// One tap of a thread's window.
struct Tap<'b> {
    place: [Val<'b>; 2],
    pixel: Site<'b>,
    is_inside: Val<'b>,
}

pub(super) fn pool(b: &Builder, group: &Group, gpu: &Gpu, image: &Formula, window: &Window, op: PoolOp) -> Written {
    let fold = Fold::of(if op == PoolOp::Max { ReduceOp::Max } else { ReduceOp::Sum });
    let (threads, tasks) = slide(b, group, gpu, image, window, fold.identity(), |all, tap| {
        fold.combine(tap.is_inside.select(tap.pixel.evaluate_if(image, tap.is_inside), fold.identity()), all)
    });
    written("pool", threads, tasks, 0, 0.into())
}

pub(super) fn depthwise(b: &Builder, group: &Group, gpu: &Gpu, operands: &[Formula], window: &Window) -> Written {
    let (threads, tasks) = slide(b, group, gpu, &operands[0], window, 0.0, |sum, Tap { place, pixel, is_inside }| {
        let weight = Site { point: vec![place[0], place[1], b.int(0), pixel.point[3]], ..pixel.clone() };
        pixel.evaluate_if(&operands[0], is_inside).mul_add(weight.evaluate(&operands[1], None), sum)
    });
    let flops = element_count(&group.result.shape) * (2 * window.kernel[0] * window.kernel[1]);
    written("depthwise", threads, tasks, 0, flops)
}

/// The pixel that a tap reads for the result at `point`, with the same channel, and whether it is in the image.
pub(super) fn tapped<'b>(
    window: &Window,
    image: &Formula,
    point: &[Val<'b>],
    tap: [Val<'b>; 2],
) -> (Vec<Val<'b>>, Val<'b>) {
    let (mut pixel, mut is_inside) = (point.to_vec(), point[0].builder.boolean(true));
    for side in 0..2 {
        let (stride, dilation, before) = (window.strides[side], window.dilations[side], &window.pad_before[side]);
        let extent = &image.shape[1 + side];
        pixel[1 + side] = point[1 + side] * stride - before + tap[side] * dilation;
        let last = (&window.output[side] - 1) * stride + (window.kernel[side] - 1) * dilation;
        if !before.is(0) || !(last + 1).is_at_most(extent) {
            is_inside = is_inside & pixel[1 + side].within(extent);
        }
    }
    (pixel, is_inside)
}

/// Returns the threads in a block, and the number of blocks.
fn slide<'b>(
    b: &'b Builder,
    group: &Group,
    gpu: &Gpu,
    image: &Formula,
    window: &Window,
    empty: f64,
    add: impl Fn(Val<'b>, Tap<'b>) -> Val<'b>,
) -> (usize, Dim) {
    let run = |axis: usize| Run { axis, extent: group.result.shape[axis].clone() };
    let pixels = (0..3).map(run).filter(|run| !run.extent.is(1)).collect();
    let vectors = Vectors::new(pixels, run(3), &[image, &group.result]);
    let items = vectors.count();
    let team = Team::solo(gpu, &items);
    let seat = team.seat(b, &items);
    let along = |count: usize, is_unrolled: bool, body: &dyn Fn(Val<'b>)| match is_unrolled {
        true => (0..count).for_each(|tap| body(b.index(tap))),
        false => b.repeat(count, body),
    };
    b.when(seat.is_active, || {
        let site = vectors.site(&[b.int(0); 4], seat.item);
        let result = b.cell(b.number(site.lanes.of(F32), empty));
        let [height, width] = window.kernel;
        along(height, height * width <= MAX_UNROLLED_TAPS, &|y| {
            along(width, width <= MAX_UNROLLED_TAPS, &|x| {
                let (point, is_inside) = tapped(window, image, &site.point, [y, x]);
                result.set(add(result.get(), Tap { place: [y, x], pixel: Site { point, ..site.clone() }, is_inside }));
            });
        });
        site.finish(group, Some(result.get()));
    });
    (team.threads, team.tasks(&items))
}
