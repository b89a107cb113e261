//! Cuts a kernel's axes into the vectors that threads take.

use kernway_base::Dim;
use kernway_kir::Val;

use crate::fusion::{Formula, Run, Term};
use crate::template::loops::{Lanes, div_rem, total, unflatten};
use crate::template::site::Site;

/// The most that a thread moves with one instruction.
const ACCESS_BYTES: usize = 16;
const MAX_WIDTH: usize = 8;

/// Whole vectors along `inner`, for each combination of `outer`, numbered in that order.
pub(super) struct Vectors {
    pub outer: Vec<Run>,
    pub inner: Run,
    pub width: usize,
}

impl Vectors {
    /// Each vector fills an access to the narrowest type that `formulas` move, if such vectors divide `inner`.
    pub(super) fn new(outer: Vec<Run>, inner: Run, formulas: &[&Formula]) -> Vectors {
        let moved = formulas.iter().flat_map(|formula| {
            let loads = formula.terms.iter().filter(|(term, _)| matches!(term, Term::Load { .. }));
            loads.map(|(_, dtype)| dtype.size()).chain([formula.dtype().size()])
        });
        let widest = moved.min().map_or(1, |narrowest| (ACCESS_BYTES / narrowest).min(MAX_WIDTH));
        Vectors { width: dividing_width(&inner.extent, widest), outer, inner }
    }

    pub(super) fn scalars(runs: Vec<Run>) -> Vectors {
        Vectors { outer: runs, inner: Run { axis: usize::MAX, extent: 1.into() }, width: 1 }
    }

    pub(super) fn per_row(&self) -> Dim {
        self.inner.extent.div_floor(self.width)
    }

    pub(super) fn count(&self) -> Dim {
        total(&self.outer) * self.per_row()
    }

    /// The vector of this number, with the other axes as in `point`.
    pub(super) fn site<'b>(&self, point: &[Val<'b>], number: Val<'b>) -> Site<'b> {
        let (row, vector) = if self.outer.is_empty() { (number, number) } else { div_rem(number, &self.per_row()) };
        self.site_in_row(&unflatten(point, &self.outer, row), vector)
    }

    pub(super) fn site_in_row<'b>(&self, row: &[Val<'b>], vector: Val<'b>) -> Site<'b> {
        Site::along(row, self.inner.axis, vector * self.width, Lanes::all(self.width))
    }
}

/// The largest power of two, up to `widest`, that is known to divide `extent`.
pub(super) fn dividing_width(extent: &Dim, widest: usize) -> usize {
    (1..=widest.ilog2()).rev().map(|power| 1 << power).find(|&width| extent.modulo(width).is(0)).unwrap_or(1)
}

/// Whether `index` is below `extent`, given that it is below the next multiple of `step`.
pub(super) fn is_below<'b>(index: Val<'b>, extent: &Dim, step: usize) -> Val<'b> {
    if extent.modulo(step).is(0) { index.builder.boolean(true) } else { index.less(extent) }
}
