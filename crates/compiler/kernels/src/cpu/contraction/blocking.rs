//! Cache blocks and tasks for a contraction.
//!
//! Loops nest as row block, column block, slice of rows (these three name a task), depth block, row tile, panel. A row
//! tile stays in L1 across its panels; a block of panels stays in L2 across its row tiles, while the next is fetched.

use super::Contraction;
use crate::cpu::loops::total;
use crate::cpu::{Cpu, knob, typical};

/// Multiply-adds in a task, counted in vectors: tens of microseconds, so that threads finish together.
const TASK_VECTOR_PRODUCTS: usize = 160_000;
/// Small contractions are still cut into about this many tasks, if each keeps a microsecond or two of work.
const MIN_TASKS: usize = 16;

pub(super) struct Blocking {
    pub tile_rows: usize,
    /// At most, in one row block.
    pub row_tiles: usize,
    /// How many a row block is expected to hold.
    pub typical_row_tiles: usize,
    /// In one column block.
    pub panels: usize,
    /// Into which a row block is cut.
    pub slices: usize,
    /// The length of a depth block, if sums are cut into several.
    pub depth: Option<usize>,
    /// Whether the right side is too large to stay in L2 whole.
    pub streams: bool,
}

impl Blocking {
    pub(super) fn choose(contraction: &Contraction, cpu: &Cpu) -> Blocking {
        let (width, lanes) = (contraction.panel_width, cpu.level.lanes());
        let tile_rows = cpu.tile_rows(width / lanes);
        let l2 = cpu.caches.l2_bytes / 4;
        let full_depth = typical(&contraction.depth());
        let all_tiles = typical(&total(&contraction.rows)).div_ceil(tile_rows);
        let all_panels = typical(&contraction.columns).div_ceil(width);
        let batches = typical(&total(&contraction.batches)) * contraction.groups;

        let deepest = knob("KC", l2 * 6 / 10 / width);
        let can_cut = contraction.taps.is_none() && contraction.channels.as_const().is_some() && all_tiles > 1;
        let cut = (can_cut && full_depth > deepest)
            .then(|| full_depth.div_ceil(full_depth.div_ceil(deepest)).next_multiple_of(16));
        let depth = cut.unwrap_or(full_depth);

        let panels = even_part(all_panels, l2 * knob("BB", 25) / 100 / (depth * width));
        let column_blocks = all_panels.div_ceil(panels);
        // With one column block no row is read twice, so there is nothing to keep in L2.
        let row_tiles = if column_blocks == 1 {
            knob("RT1", 1024)
        } else {
            (l2 * knob("AB", 40) / 100 / (full_depth * tile_rows)).max(knob("RT", 256) / tile_rows)
        };
        let rows = all_tiles * tile_rows;
        let columns = all_panels * width;
        let split = column_blocks > 1
            && batches == 1
            && full_depth * columns * 10 <= knob("RB", 10) * rows * (full_depth + columns);
        let row_tiles =
            if split { all_tiles.div_ceil(all_tiles.div_ceil(row_tiles).next_multiple_of(2)) } else { row_tiles };
        let row_blocks = all_tiles.div_ceil(row_tiles);
        let tiles = all_tiles.div_ceil(row_blocks);

        let products = tiles * tile_rows * panels * (width / lanes) * full_depth;
        let for_balance =
            MIN_TASKS.div_ceil(batches * row_blocks * column_blocks).min(products / (TASK_VECTOR_PRODUCTS / 16));
        let mut slices = (products / knob("TP", TASK_VECTOR_PRODUCTS)).max(for_balance).clamp(1, tiles);
        if cut.is_some() {
            slices = slices.min(knob("CS", 2));
        }
        if slices > 1 && slices < tiles {
            slices = slices.next_multiple_of(2);
        }
        let streams = batches > 1 || column_blocks > 1;
        Blocking { tile_rows, row_tiles, typical_row_tiles: tiles, panels, slices, depth: cut, streams }
    }
}

/// The size of the fewest equal parts of `whole` that are each within `limit`; an even number of them if there are several.
fn even_part(whole: usize, limit: usize) -> usize {
    let parts = whole.div_ceil(limit.max(1));
    whole.div_ceil(if parts > 1 { parts.next_multiple_of(2) } else { 1 })
}
