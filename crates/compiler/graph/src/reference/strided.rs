//! Walks over several strided arrays at once, and the one copy behind every layout operator.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use kernway_base::Tensor;

const CACHE_LINE: usize = 64;
/// Both sides of a tile of this many elements fit in the first-level cache.
const TILE_ELEMENTS: usize = 2048;

/// One loop over `N` arrays.
#[derive(Clone, Copy)]
pub(super) struct Axis<const N: usize> {
    pub extent: usize,
    pub strides: [isize; N],
}

/// Where the elements of a region lie in a tensor.
pub(super) struct View {
    pub offset: isize,
    pub strides: Vec<isize>,
}

impl View {
    /// A row-major array, read as if its axes of extent 1 were repeated.
    pub fn dense(shape: &[usize]) -> View {
        let mut strides = vec![0; shape.len()];
        let mut stride = 1;
        for (axis, &extent) in shape.iter().enumerate().rev() {
            strides[axis] = if extent == 1 { 0 } else { stride };
            stride *= extent as isize;
        }
        View { offset: 0, strides }
    }

    /// The part of a row-major array from `corner` on.
    pub fn from_corner(shape: &[usize], corner: &[usize]) -> View {
        let View { strides, .. } = View::dense(shape);
        View { offset: strides.iter().zip(corner).map(|(stride, &at)| stride * at as isize).sum(), strides }
    }
}

/// The fewest loops, and at least one, that visit `shape` in row-major order.
pub(super) fn merge_axes<const N: usize>(shape: &[usize], views: [&View; N]) -> Vec<Axis<N>> {
    let mut axes: Vec<Axis<N>> = Vec::new();
    for (axis, &extent) in shape.iter().enumerate().filter(|(_, extent)| **extent != 1) {
        let strides = views.map(|view| view.strides[axis]);
        match axes.last_mut() {
            Some(outer) if outer.strides == strides.map(|stride| stride * extent as isize) => {
                *outer = Axis { extent: outer.extent * extent, strides };
            }
            _ => axes.push(Axis { extent, strides }),
        }
    }
    if axes.is_empty() {
        axes.push(Axis { extent: 1, strides: [0; N] });
    }
    axes
}

/// Calls `visit` with the offset in each array at every point of `axes`, in row-major order.
pub(super) fn walk<const N: usize>(axes: &[Axis<N>], start: [isize; N], visit: &mut impl FnMut([usize; N])) {
    match axes {
        [] => visit(start.map(|offset| offset as usize)),
        [last] => (0..last.extent).for_each(|i| visit(advanced(start, last, i).map(|offset| offset as usize))),
        [outer, rest @ ..] => (0..outer.extent).for_each(|i| walk(rest, advanced(start, outer, i), visit)),
    }
}

fn advanced<const N: usize>(start: [isize; N], axis: &Axis<N>, steps: usize) -> [isize; N] {
    std::array::from_fn(|array| start[array] + axis.strides[array] * steps as isize)
}

/// Copies a region of `shape` between tensors of one type.
pub(super) fn copy(target: &mut Tensor, to: &View, source: &Tensor, from: &View, shape: &[usize]) {
    if shape.contains(&0) {
        return;
    }
    let (axes, start) = (&mut merge_axes(shape, [to, from]), [to.offset, from.offset]);
    let (size, target, source) = (source.dtype().size(), target.bytes_mut(), source.bytes());
    match size {
        1 => copy_tiles::<u8>(target, source, axes, start),
        2 => copy_tiles::<u16>(cast_slice_mut(target), cast_slice(source), axes, start),
        4 => copy_tiles::<u32>(cast_slice_mut(target), cast_slice(source), axes, start),
        _ => copy_tiles::<u64>(cast_slice_mut(target), cast_slice(source), axes, start),
    }
}

/// Halves the region until it fits in the cache, unless its runs already use whole cache lines.
fn copy_tiles<T: Pod>(target: &mut [T], source: &[T], axes: &mut [Axis<2>], start: [isize; 2]) {
    let last = axes.len() - 1;
    let run = axes[last];
    let streams = last == 0 || (matches!(run.strides, [1, 0 | 1]) && run.extent * size_of::<T>() >= 4 * CACHE_LINE);
    if streams || axes.iter().map(|axis| axis.extent).product::<usize>() <= TILE_ELEMENTS {
        return walk(&axes[..last], start, &mut |[to, from]| copy_run(target, to, source, from, run));
    }
    // An axis that is contiguous on either side is cut last, so that lines are used whole.
    let urge = |axis: &Axis<2>| (axis.extent - 1) * if axis.strides.contains(&1) { 1 } else { 16 };
    let cut = (0..=last).rev().max_by_key(|&axis| urge(&axes[axis])).unwrap_or(0);
    let whole = axes[cut];
    let half = whole.extent / 2;
    axes[cut].extent = half;
    copy_tiles(target, source, axes, start);
    axes[cut].extent = whole.extent - half;
    copy_tiles(target, source, axes, advanced(start, &whole, half));
    axes[cut] = whole;
}

#[inline]
fn copy_run<T: Pod>(target: &mut [T], to: usize, source: &[T], from: usize, run: Axis<2>) {
    let at = |start: usize, stride: isize, i: usize| start.wrapping_add_signed(stride * i as isize);
    match run.strides {
        [1, 1] => target[to..][..run.extent].copy_from_slice(&source[from..][..run.extent]),
        [1, 0] => target[to..][..run.extent].fill(source[from]),
        [1, stride] => {
            target[to..][..run.extent].iter_mut().enumerate().for_each(|(i, slot)| *slot = source[at(from, stride, i)]);
        }
        [a, b] => (0..run.extent).for_each(|i| target[at(to, a, i)] = source[at(from, b, i)]),
    }
}
