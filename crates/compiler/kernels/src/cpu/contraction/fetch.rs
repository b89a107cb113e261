//! Prefetches spread evenly through an inner loop.

use kernway_base::DType;
use kernway_kir::{Cache, Cell, Val};

use crate::template::loops::{LINE_FLOATS, div_rem};

/// Rates are fixed-point numbers with this many bits of fraction.
const FRACTION_BITS: usize = 8;

/// One loop's part in fetching memory that will be needed soon.
pub(super) struct Fetch<'b> {
    cursor: Cell<'b>,
    /// Bytes for each step of the loop.
    rate: Val<'b>,
    /// The same in cache lines, as expected when compiling. It decides how many instructions are spent.
    lines_per_step: f64,
}

impl<'b> Fetch<'b> {
    /// Part `part` of `parts` of the `steps * floats_per_step` floats at `start`, for a loop of `steps` steps.
    pub(super) fn share(
        start: Val<'b>,
        floats_per_step: usize,
        steps: Val<'b>,
        part: Val<'b>,
        parts: Val<'b>,
        expected_parts: usize,
    ) -> Fetch<'b> {
        let bytes = floats_per_step * DType::F32.size();
        let rate = div_rem(parts - 1 + (bytes << FRACTION_BITS), parts).0;
        Fetch {
            cursor: start.builder.cell(start.offset((part * rate * steps) >> FRACTION_BITS, DType::U8)),
            rate,
            lines_per_step: floats_per_step as f64 / (LINE_FLOATS * expected_parts) as f64,
        }
    }

    /// The work for one copy of a loop body that is written `copies` times over.
    pub(super) fn step(&self, copy: usize, copies: usize) {
        let count = ((self.lines_per_step * copies as f64).ceil() as usize).min(copies);
        if copy < copies && copy * count % copies < count {
            let bytes = (self.rate * copies / count + ((1 << FRACTION_BITS) - 1)) >> FRACTION_BITS;
            self.cursor.get().prefetch(Cache::L2);
            self.cursor.set(self.cursor.get().offset(bytes, DType::U8));
        }
    }
}
