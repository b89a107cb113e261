//! Convolution and pooling of channels-last images. No result here is empty.

use kernway_base::Tensor;

use super::number::{Number, filled};
use crate::{PoolOp, Result, Window};

pub(super) fn conv(
    image: &Tensor,
    weights: &Tensor,
    window: &Window,
    groups: usize,
    shape: &[usize],
) -> Result<Tensor> {
    let (group_inputs, outputs) = (weights.shape()[2], shape[3]);
    let (weights, group_outputs) = (f64::widen(weights)?, outputs / groups);
    slide(image, window, shape, 0.0, |sums, tap, pixel| {
        for (group, (sums, values)) in sums.chunks_mut(group_outputs).zip(pixel.chunks(group_inputs)).enumerate() {
            for (channel, value) in values.iter().enumerate() {
                let row = &weights[(tap * group_inputs + channel) * outputs + group * group_outputs..];
                sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += value * weight);
            }
        }
    })
}

pub(super) fn pool(op: PoolOp, image: &Tensor, window: &Window, shape: &[usize]) -> Result<Tensor> {
    let (identity, apply): (f64, fn(f64, f64) -> f64) = match op {
        PoolOp::Max => (f64::NEG_INFINITY, Number::larger),
        PoolOp::Sum => (0.0, Number::plus),
    };
    slide(image, window, shape, identity, |totals, _, pixel| {
        totals.iter_mut().zip(pixel).for_each(|(total, &value)| *total = apply(*total, value));
    })
}

/// Calls `take` with an output pixel, the number of a tap that is inside the image, and the pixel under that tap.
fn slide(
    image: &Tensor,
    window: &Window,
    shape: &[usize],
    identity: f64,
    take: impl Fn(&mut [f64], usize, &[f64]),
) -> Result<Tensor> {
    let [height, width, channels] = [1, 2, 3].map(|axis| image.shape()[axis]);
    let taps = |axis: usize, output: usize| {
        let first = output as i128 * window.strides[axis] as i128 - i128::from(window.pad_before[axis].constant_term());
        (0..window.kernel[axis]).filter_map(move |tap| {
            let at = usize::try_from(first + (tap * window.dilations[axis]) as i128).ok()?;
            (at < [height, width][axis]).then_some((tap, at))
        })
    };
    let (values, mut out) = (f64::widen(image)?, filled(identity, shape.iter().product())?);
    for (position, totals) in out.chunks_mut(shape[3]).enumerate().filter(|_| channels > 0) {
        let (batch, row, column) =
            (position / shape[2] / shape[1], position / shape[2] % shape[1], position % shape[2]);
        for (tap_y, y) in taps(0, row) {
            for (tap_x, x) in taps(1, column) {
                let pixel = &values[((batch * height + y) * width + x) * channels..][..channels];
                take(totals, tap_y * window.kernel[1] + tap_x, pixel);
            }
        }
    }
    f64::narrow(&out, image.dtype(), shape)
}
