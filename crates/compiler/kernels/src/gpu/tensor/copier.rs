//! How a block's threads share the filling of a stage of shared memory, gathering a convolution's windows as they go.
//!
//! A stage holds a step of the left side's rows, and then of the right side's columns. Taps and channels are one axis,
//! so no step is left part empty.

use kernway_base::DType::{I32, U8, U32};
use kernway_base::Dim;
use kernway_graph::Window;
use kernway_kir::Val;

use super::{PIECE_BYTES, Problem};
use crate::fusion::View;
use crate::template::loops::div_rem;

/// A stage holds this many pieces of each row: one cache line, and every bank once.
pub(super) const ROW_PIECES: usize = 8;
pub(super) const ROW_BYTES: usize = ROW_PIECES * PIECE_BYTES;

/// Where a piece of a row is in a stage. Each of eight rows orders its pieces differently, to spread them over the banks.
pub(super) fn swizzled<'b>(row: Val<'b>, piece: Val<'b>) -> Val<'b> {
    row * ROW_BYTES + (piece ^ (row & (ROW_PIECES - 1))) * PIECE_BYTES
}

/// One thread's part in filling a stage: the same piece of evenly spaced rows.
pub(super) struct Copier<'a, 'b> {
    problem: &'a Problem<'a>,
    piece: Val<'b>,
    /// Where its first piece goes, and the bytes to each next one.
    place: Val<'b>,
    spacing: usize,
    /// The rows of the left side, then those of the right.
    sources: Vec<Source<'b>>,
}

struct Source<'b> {
    start: Val<'b>,
    /// For a window, the pixel that `start` points to, which may be outside the image.
    origin: Option<[Val<'b>; 2]>,
}

impl<'a, 'b> Copier<'a, 'b> {
    /// For a tile of `extents` rows and columns. `stored` says which of its stored columns a stage has at a position.
    pub(super) fn new(
        problem: &'a Problem<'a>,
        threads: usize,
        extents: [usize; 2],
        [batch, first_row, first_column]: [Val<'b>; 3],
        stored: impl Fn(Val<'b>) -> Val<'b>,
    ) -> Self {
        let b = batch.builder;
        let ((row, piece), pass_rows) = (div_rem(b.thread(), ROW_PIECES), threads / ROW_PIECES);
        // Rows past the last repeat it: their sums are never stored.
        let passes = |side: usize| (0..extents[side]).step_by(pass_rows);
        let rows = Vec::from_iter(passes(0).map(|pass| (first_row + row + pass).min(&(&problem.rows - 1))));
        let columns = passes(1).map(|pass| (first_column + stored(row + pass)).min(&(&problem.stored_columns - 1)));
        let start = |view: &View, row: Val<'b>, length: &Dim| {
            b.buffer(view.slot).offset(row * length + &view.at.offset, problem.dtype)
        };
        let depth = &problem.channels * problem.taps;
        let left = rows.into_iter().map(|row| match problem.window {
            None => Source { start: start(&problem.left, batch * &problem.rows + row, &depth), origin: None },
            Some(window) => {
                let (image, [y, x]) = window_origin(window, row);
                let pixel = (image * &problem.left.shape[1] + y) * &problem.left.shape[2] + x;
                let origin = Some([y, x].map(|at| at.cast(I32)));
                Source { start: start(&problem.left, pixel, &problem.channels), origin }
            }
        });
        let right = columns.map(|column| Source {
            start: start(&problem.right, batch * &problem.stored_columns + column, &depth),
            origin: None,
        });
        let sources = left.chain(right).collect();
        Copier { problem, piece, place: swizzled(row, piece), spacing: pass_rows * ROW_BYTES, sources }
    }

    /// How many pieces it copies in each step.
    pub(super) fn pieces(&self) -> usize {
        self.sources.len()
    }

    /// Where the piece at `position` goes.
    pub(super) fn destination(&self, stage: Val<'b>, position: usize) -> Val<'b> {
        stage.offset(self.place, U8).offset(position * self.spacing, U8)
    }

    /// Gives `copy` each piece's position, its source, and whether it exists. If not, it is zeros.
    pub(super) fn for_each_piece(&self, step: Val<'b>, copy: impl Fn(usize, Val<'b>, Val<'b>)) {
        let (b, problem) = (step.builder, self.problem);
        let (depth, size) = (&problem.channels * problem.taps, problem.dtype.size());
        let element = (step * ROW_PIECES + self.piece) * (PIECE_BYTES / size);
        let in_depth = if depth.modulo(ROW_BYTES / size).is(0) { b.boolean(true) } else { element.less(&depth) };
        let tap = problem.window.map(|window| {
            let (tap, channel) = div_rem(element, &problem.channels);
            let (y, x) = div_rem(tap, window.kernel[1]);
            let [y, x] = [y * window.dilations[0], x * window.dilations[1]];
            ((y * &problem.left.shape[2] + x) * &problem.channels + channel, [y, x].map(|at| at.cast(I32)))
        });
        for (position, source) in self.sources.iter().enumerate() {
            let (element, exists) = match source.origin.zip(tap) {
                None => (element, in_depth),
                Some((origin, (element, reach))) => {
                    let inside = |side: usize| {
                        let at = (origin[side] + reach[side]).reinterpret(U32);
                        at.less(&problem.left.shape[1 + side])
                    };
                    (element, in_depth & inside(0) & inside(1))
                }
            };
            copy(position, source.start.offset(element, problem.dtype), exists);
        }
    }
}

/// The image that a row of the result belongs to, and the first pixel of its window.
fn window_origin<'b>(window: &Window, row: Val<'b>) -> (Val<'b>, [Val<'b>; 2]) {
    let (rest, x) = div_rem(row, &window.output[1]);
    let (image, y) = div_rem(rest, &window.output[0]);
    (image, [0, 1].map(|side| [y, x][side] * window.strides[side] - &window.pad_before[side]))
}
