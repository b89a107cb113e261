//! A packed product or convolution as the tensor cores see it, and the storing of their results.

use kernway_base::{DType, Dim};
use kernway_graph::{Op, Packed, Window};
use kernway_kir::{Builder, Val};

use crate::fusion::{Anchor, Group, Run, View, merge_axes};
use crate::template::loops::{Lanes, div_rem, total, unflatten};
use crate::template::site::Site;

/// The right side's columns are stored in groups of this many, reordered so that the sums which the hardware deals to
/// one thread are neighbours: stored column `8j + 2q + e` of a group is its true column `8q + 2j + e`.
pub(in crate::gpu) const COLUMN_GROUP: usize = 32;
pub(super) const THREAD_COLUMNS: usize = 8;
const GROUPS_IN_FLIGHT: usize = 4;

/// Both sides are dense, of one type, and start on 16 bytes, as does each of their rows.
pub(super) struct Problem<'a> {
    pub group: &'a Group,
    /// `f16`, `bf16`, or `f32` to be read as `tf32`.
    pub dtype: DType,
    /// `[batches, rows, channels]`, or the image `[.., .., .., channels]` whose windows are the rows.
    pub left: View,
    /// `[batches, stored_columns, taps, channels]`.
    pub right: View,
    pub window: Option<&'a Window>,
    pub batches: Dim,
    /// Parts of each sum, which are finished as if they were batches. Only one batch is ever split.
    pub splits: usize,
    pub rows: Dim,
    pub columns: Dim,
    /// Whole groups, padded with zeros.
    pub stored_columns: Dim,
    pub taps: usize,
    pub channels: Dim,
    /// The result's axes but the last.
    runs: Vec<Run>,
}

impl<'a> Problem<'a> {
    pub(super) fn new(group: &'a Group, anchor: &'a Anchor) -> Problem<'a> {
        let (left, right) = (anchor.operands[0].view(), anchor.operands[1].view());
        let (window, splits) = match anchor.op {
            Op::Packed(Packed::TensorConv { ref window, splits, .. }) => (Some(window), splits),
            Op::Packed(Packed::TensorMatMul { splits, .. }) => (None, splits),
            ref other => unreachable!("{other:?} is not for the tensor cores"),
        };
        let (shape, last) = (&group.result.shape, group.result.shape.len() - 1);
        let runs = merge_axes(shape, 0..last, group.result.linears().chain([&group.destination]));
        let [batches, stored_columns, _, channels] = [0, 1, 2, 3].map(|axis| right.shape[axis].clone());
        Problem {
            group,
            dtype: anchor.operands[0].dtype(),
            rows: total(&runs).div_floor(&batches * splits),
            splits,
            columns: shape[last].clone(),
            taps: window.map_or(1, |window| window.kernel[0] * window.kernel[1]),
            left,
            right,
            window,
            batches,
            stored_columns,
            channels,
            runs,
        }
    }

    pub(super) fn flops(&self) -> Dim {
        &self.batches * &self.rows * &self.columns * &self.channels * (2 * self.taps)
    }

    /// The batch, first row and first column of this task's tile.
    pub(super) fn corner<'b>(&self, b: &'b Builder, [rows, columns]: [usize; 2]) -> [Val<'b>; 3] {
        // Neighbouring tiles share their rows, which are the larger side and so are read from memory once.
        let (rest, column) = div_rem(b.task(), &self.stored_columns.div_ceil(columns));
        let (batch, row) = div_rem(rest, &self.rows.div_ceil(rows));
        [batch, row * rows, column * columns]
    }

    /// Whether there is a group of columns from `first` on, in a tile of `width` columns.
    pub(super) fn has_columns<'b>(&self, first: Val<'b>, width: usize) -> Val<'b> {
        if self.stored_columns.modulo(width).is(0) { first.builder.boolean(true) } else { first.less(&self.columns) }
    }

    /// Finishes and stores one thread's sums for one row, unless they lie outside the result.
    ///
    /// `sums` holds eight lanes for each group of columns from `first_column`, a multiple of their width, in the
    /// order that they are stored; `first_column` must exist. `quad_lane` says which eight of each group they are.
    pub(super) fn finish_row<'b>(
        &self,
        batch: Val<'b>,
        row: Val<'b>,
        first_column: Val<'b>,
        quad_lane: Val<'b>,
        sums: &[Val<'b>],
    ) {
        let (b, axis) = (row.builder, self.group.result.shape.len() - 1);
        let is_whole = self.columns.modulo(sums.len() * COLUMN_GROUP).is(0);
        b.when(row.less(&self.rows), || {
            let point = unflatten(&vec![b.int(0); axis + 1], &self.runs, batch * &self.rows + row);
            let site = |position: usize| {
                let column = first_column + position * COLUMN_GROUP + quad_lane * THREAD_COLUMNS;
                let lanes = match self.columns.modulo(THREAD_COLUMNS).is(0) {
                    true => Lanes::all(THREAD_COLUMNS),
                    false => Lanes::first(THREAD_COLUMNS, b.index(&self.columns) - column),
                };
                let is_inside = if is_whole { b.boolean(true) } else { column.less(&self.columns) };
                (Site::along(&point, axis, column, lanes), is_inside)
            };
            // A load that follows a store to the same buffer would have to wait for it.
            for (chunk, sums) in sums.chunks(GROUPS_IN_FLIGHT).enumerate() {
                let sites: Vec<_> = (0..sums.len()).map(|position| site(chunk * GROUPS_IN_FLIGHT + position)).collect();
                let fetched: Vec<_> =
                    sites.iter().map(|(site, is_inside)| site.fetch(&self.group.result, *is_inside)).collect();
                for (((site, is_inside), fetched), &sum) in sites.iter().zip(&fetched).zip(sums) {
                    b.when(*is_inside, || site.finish_fetched(self.group, Some(sum), fetched));
                }
            }
        });
    }
}
