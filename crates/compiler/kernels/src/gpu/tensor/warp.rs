//! Products and convolutions on `mma.sync`, for GPUs from Ampere on.
//!
//! All threads fill a ring of shared-memory stages with `cp.async`, gathering a convolution's windows as they go, and
//! each warp multiplies its own part of the block's tile.

use kernway_base::DType::U8;
use kernway_base::Dim;
use kernway_graph::Sizes;
use kernway_kir::{Builder, Cell, Val};

use super::copier::{Copier, ROW_BYTES, ROW_PIECES, swizzled};
use super::instructions::{
    MMA_COLUMNS, MMA_ROWS, QUAD, WARP, await_copies, commit_copies, copy_piece, left_place, load_matrices,
    multiply_pair, right_place, zero_sums,
};
use super::{COLUMN_GROUP, Gpu, Problem, Written};
use crate::template::loops::div_rem;
use crate::template::{Launch, typical};

/// The rows and columns of a block, and the rows of each of its warps. A warp has one group of columns.
const SHAPES: [(usize, usize, usize); 5] = [(128, 128, 64), (128, 64, 64), (64, 64, 32), (64, 32, 16), (32, 32, 16)];
const GROUP_TILES: usize = COLUMN_GROUP / MMA_COLUMNS;
const MOST_STAGES: usize = 6;

#[derive(Clone, Copy)]
struct Tiling {
    rows: usize,
    columns: usize,
    warp_rows: usize,
    stages: usize,
}

impl Tiling {
    fn choose(gpu: &Gpu, problem: &Problem, steps: usize) -> Tiling {
        let tilings = SHAPES.map(|(rows, columns, warp_rows)| Tiling { rows, columns, warp_rows, stages: 2 });
        let waves = |tiling: &Tiling| typical(&tiling.tiles(problem)).div_ceil(gpu.processors);
        // In cycles of a step on one processor, which is bound by the tensor cores or by the bytes drawn from L2.
        let cost = |tiling: &Tiling| waves(tiling) * (tiling.rows * tiling.columns / 16).max(tiling.stage_bytes() / 24);
        let fitting = tilings.into_iter().filter(|tiling| tiling.scratch_bytes() <= gpu.shared_bytes);
        let best = fitting.clone().min_by_key(cost).unwrap_or(tilings[SHAPES.len() - 1]);
        let name = |tiling: Tiling| Sizes([tiling.rows, tiling.columns, tiling.warp_rows]);
        let named = |&Sizes([rows, columns, warp_rows]): &Sizes<3>| Tiling { rows, columns, warp_rows, stages: 2 };
        let knobs = &problem.group.knobs;
        let tiling =
            named(&knobs.pick_estimated("mma_tile", name(best), fitting.map(name), |shape| cost(&named(shape)) as f64));
        // A second block on the processor multiplies while the first starts or finishes. Each costs 1 KiB more.
        let room = if waves(&tiling) > 1 { gpu.shared_bytes.saturating_sub(1024) / 2 } else { gpu.shared_bytes };
        let room = if room < tiling.scratch_bytes() { gpu.shared_bytes } else { room };
        let most = |room: usize| (room / tiling.stage_bytes()).min(steps + 1).max(2);
        let stages = knobs.pick("stages", most(room).min(MOST_STAGES), 2..=most(gpu.shared_bytes).min(8));
        Tiling { stages, ..tiling }
    }

    fn tiles(self, problem: &Problem) -> Dim {
        &problem.batches * problem.rows.div_ceil(self.rows) * problem.stored_columns.div_ceil(self.columns)
    }

    fn threads(self) -> usize {
        self.rows / self.warp_rows * (self.columns / COLUMN_GROUP) * WARP
    }

    fn stage_bytes(self) -> usize {
        (self.rows + self.columns) * ROW_BYTES
    }

    fn scratch_bytes(self) -> usize {
        self.stages * self.stage_bytes()
    }
}

pub(super) fn write(b: &Builder, gpu: &Gpu, problem: &Problem) -> Written {
    let steps = (&problem.channels * problem.taps).div_ceil(ROW_BYTES / problem.dtype.size());
    let tiling = Tiling::choose(gpu, problem, typical(&steps));
    let corner = problem.corner(b, [tiling.rows, tiling.columns]);
    let copier = Copier::new(problem, tiling.threads(), [tiling.rows, tiling.columns], corner, |column| column);
    let warp = Warp::new(b, tiling);

    let stage = |position| b.scratch().offset(b.index(position) * tiling.stage_bytes(), U8);
    let fill = |position, step| {
        b.when(b.index(&steps).greater(step), || {
            let stage = stage(position);
            copier
                .for_each_piece(step, |piece, from, exists| copy_piece(copier.destination(stage, piece), from, exists));
        });
        commit_copies(b);
    };
    let ahead = tiling.stages - 1;
    (0..ahead).for_each(|step| fill(b.index(step), b.index(step)));
    let (current, spent) = (b.cell(b.int(0)), b.cell(b.index(ahead)));
    b.repeat(&steps, |step| {
        // This barrier also says that every warp is done with the stage before.
        await_copies(b, ahead - 1);
        let position = current.get();
        fill(spent.get(), step + ahead);
        warp.multiply(problem, stage(position));
        spent.set(position);
        current.set(position.equals(ahead).select(b.int(0), position + 1));
    });
    b.when(problem.has_columns(corner[2] + warp.first_column, tiling.columns), || warp.finish(problem, corner));
    Written {
        name: if problem.window.is_some() { "mma_conv" } else { "mma_matmul" },
        threads: tiling.threads(),
        tensor_maps: Vec::new(),
        launch: Launch {
            tasks: tiling.tiles(problem),
            scratch_bytes: tiling.scratch_bytes().into(),
            flops: problem.flops(),
        },
    }
}

/// A warp's part of the tile.
struct Warp<'b> {
    lane: Val<'b>,
    first_row: Val<'b>,
    first_column: Val<'b>,
    /// For each pair of pieces in a stage, where this thread loads its first left side and its first right sides.
    places: Vec<[Val<'b>; 2]>,
    /// For each 16 rows, the sums of a group of columns.
    sums: Vec<Vec<Cell<'b>>>,
}

impl<'b> Warp<'b> {
    fn new(b: &'b Builder, tiling: Tiling) -> Warp<'b> {
        let (warp, lane) = div_rem(b.thread(), WARP);
        let (down, across) = div_rem(warp, tiling.columns / COLUMN_GROUP);
        let (first_row, first_column) = (down * tiling.warp_rows, across * COLUMN_GROUP);
        let sides = [(first_row, left_place(lane)), (first_column + tiling.rows, right_place(lane))];
        let places = |pair: usize| sides.map(|(first, (row, piece))| swizzled(first + row, piece + 2 * pair));
        Warp {
            lane,
            first_row,
            first_column,
            places: (0..ROW_PIECES / 2).map(places).collect(),
            sums: (0..tiling.warp_rows / MMA_ROWS).map(|_| zero_sums(b, GROUP_TILES)).collect(),
        }
    }

    fn multiply(&self, problem: &Problem, stage: Val<'b>) {
        let load = |place, row: usize| load_matrices(stage.offset(place, U8).offset(row * ROW_BYTES, U8));
        for &[left, right] in &self.places {
            let rights = Vec::from_iter((0..COLUMN_GROUP).step_by(2 * MMA_COLUMNS).map(|column| load(right, column)));
            for (tile, sums) in self.sums.iter().enumerate() {
                let left = load(left, tile * MMA_ROWS);
                sums.chunks(2)
                    .zip(&rights)
                    .for_each(|(pair, &rights)| multiply_pair(problem.dtype, pair, left, rights));
            }
        }
    }

    fn finish(&self, problem: &Problem, [batch, row, column]: [Val<'b>; 3]) {
        let (b, (quad, quad_lane)) = (batch.builder, div_rem(self.lane, QUAD));
        for (tile, sums) in self.sums.iter().enumerate() {
            for half in 0..2 {
                let lanes = sums.iter().flat_map(|sum| [0, 1].map(|column| sum.get().shuffle([2 * half + column])));
                let row = row + self.first_row + quad + (tile * MMA_ROWS + 8 * half);
                let group = b.vector(&Vec::from_iter(lanes));
                problem.finish_row(batch, row, column + self.first_column, quad_lane, &[group]);
            }
        }
    }
}
