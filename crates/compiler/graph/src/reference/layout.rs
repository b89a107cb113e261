//! Operators that move elements without looking at them. No result here is empty.

use kernway_base::{DType, Tensor};

use super::strided::{View, copy, merge_axes};
use crate::Result;

pub(super) fn iota(shape: &[usize]) -> Result<Tensor> {
    let mut result = Tensor::zeros(DType::I64, shape)?;
    result.values_mut::<i64>()?.iter_mut().zip(0..).for_each(|(slot, i)| *slot = i);
    Ok(result)
}

pub(super) fn transpose(input: &Tensor, permutation: &[usize], shape: &[usize]) -> Result<Tensor> {
    let dense = View::dense(input.shape());
    read(input, &View { offset: 0, strides: permutation.iter().map(|&axis| dense.strides[axis]).collect() }, shape)
}

pub(super) fn expand(input: &Tensor, shape: &[usize]) -> Result<Tensor> {
    read(input, &View::dense(input.shape()), shape)
}

pub(super) fn slice(input: &Tensor, starts: &[usize], steps: &[i64], shape: &[usize]) -> Result<Tensor> {
    let mut view = View::from_corner(input.shape(), starts);
    // The step of an axis of extent 1 is never taken, and may be large enough to overflow.
    for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1) {
        view.strides[axis] *= steps[axis] as isize;
    }
    read(input, &view, shape)
}

pub(super) fn pad(input: &Tensor, fill: &Tensor, before: &[usize], shape: &[usize]) -> Result<Tensor> {
    if input.shape() == shape {
        return Ok(input.clone());
    }
    let is_zero = fill.bytes().iter().all(|&byte| byte == 0);
    let mut result = if is_zero { Tensor::zeros(input.dtype(), shape)? } else { expand(fill, shape)? };
    place(&mut result, before, input);
    Ok(result)
}

pub(super) fn concat(inputs: &[&Tensor], axis: usize, shape: &[usize]) -> Result<Tensor> {
    let mut result = Tensor::zeros(inputs[0].dtype(), shape)?;
    let mut corner = vec![0; shape.len()];
    for input in inputs {
        place(&mut result, &corner, input);
        corner[axis] += input.shape()[axis];
    }
    Ok(result)
}

pub(super) fn gather(data: &Tensor, indices: &Tensor, axis: usize, shape: &[usize]) -> Result<Tensor> {
    let mut result = Tensor::zeros(data.dtype(), shape)?;
    let (indices, extent) = (indices.values::<i64>()?, data.shape()[axis]);
    let row = data.shape()[axis + 1..].iter().product::<usize>() * data.dtype().size();
    for (outer, block) in result.bytes_mut().chunks_mut(indices.len() * row).enumerate() {
        for (slot, &index) in block.chunks_mut(row).zip(indices) {
            if let Some(index) = usize::try_from(index).ok().filter(|&index| index < extent) {
                slot.copy_from_slice(&data.bytes()[(outer * extent + index) * row..][..row]);
            }
        }
    }
    Ok(result)
}

/// The elements of `view` as a dense tensor, shared with `input` if they are all of it in order.
fn read(input: &Tensor, view: &View, shape: &[usize]) -> Result<Tensor> {
    if let [only] = merge_axes(shape, [view])[..]
        && only.strides == [1]
        && only.extent == input.len()
    {
        return Ok(input.reshaped(shape)?);
    }
    let mut result = Tensor::zeros(input.dtype(), shape)?;
    copy(&mut result, &View::dense(shape), input, view, shape);
    Ok(result)
}

fn place(target: &mut Tensor, corner: &[usize], part: &Tensor) {
    let to = View::from_corner(target.shape(), corner);
    copy(target, &to, part, &View::dense(part.shape()), part.shape());
}
