//! Products and convolutions on AMD's matrix instructions: MFMA on CDNA, and WMMA on RDNA 3.
//!
//! These GPUs copy to shared memory only through registers. So there is one stage, and while it is multiplied the next
//! step travels to registers. The right side is the instructions' first factor: a thread's sums are then of one row.

use kernway_base::DType::{F32, U8};
use kernway_base::{Dim, Gfx};
use kernway_graph::Sizes;
use kernway_kir::{Builder, Cell, MatrixOp, Type, UnaryOp, Val};

use super::copier::{Copier, ROW_BYTES, ROW_PIECES, swizzled};
use super::problem::THREAD_COLUMNS;
use super::{COLUMN_GROUP, Gpu, PIECE_BYTES, Problem, Written};
use crate::template::loops::div_rem;
use crate::template::{Launch, typical};

/// The rows, columns and depth of one instruction.
const EXTENT: usize = 16;
/// The rows and columns of a block, and the rows of each of its wavefronts.
const SHAPES: [[usize; 3]; 5] = [[128, 128, 64], [128, 64, 64], [64, 64, 32], [64, 32, 16], [32, 32, 16]];
const MOST_THREADS: usize = 256;
const PIECE_ELEMENTS: usize = PIECE_BYTES / 2;

#[derive(Clone, Copy)]
struct Tiling {
    op: MatrixOp,
    rows: usize,
    columns: usize,
    wave_rows: usize,
}

impl Tiling {
    fn choose(gpu: &Gpu, op: MatrixOp, problem: &Problem) -> Tiling {
        let named = |&Sizes([rows, columns, wave_rows]): &Sizes<3>| Tiling { op, rows, columns, wave_rows };
        // In cycles of a step: its products, and the copying of its stage. The rates are estimates, not measurements.
        let cost = |shape: &Sizes<3>| {
            let tiling = named(shape);
            let rounds = typical(&tiling.tiles(problem)).div_ceil(gpu.processors);
            rounds * (tiling.rows * tiling.columns / 8 + tiling.stage_bytes() / 24)
        };
        let fitting = SHAPES.map(Sizes).into_iter().filter(|shape| named(shape).stage_bytes() <= gpu.shared_bytes);
        let best = fitting.clone().min_by_key(cost).unwrap_or(Sizes(SHAPES[SHAPES.len() - 1]));
        named(&problem.group.knobs.pick_estimated("matrix_tile", best, fitting, |shape| cost(shape) as f64))
    }

    fn tiles(self, problem: &Problem) -> Dim {
        &problem.batches * problem.rows.div_ceil(self.rows) * problem.stored_columns.div_ceil(self.columns)
    }

    /// A wavefront for each group of columns, unless that is too many.
    fn threads(self) -> usize {
        (self.rows / self.wave_rows * (self.columns / COLUMN_GROUP) * self.op.threads()).min(MOST_THREADS)
    }

    fn wave_columns(self) -> usize {
        self.columns * (self.rows / self.wave_rows) / (self.threads() / self.op.threads())
    }

    fn stage_bytes(self) -> usize {
        (self.rows + self.columns) * ROW_BYTES
    }
}

pub(super) fn write(b: &Builder, gpu: &Gpu, gfx: Gfx, problem: &Problem) -> Written {
    let op = if gfx.wavefront() == MatrixOp::Mfma.threads() { MatrixOp::Mfma } else { MatrixOp::Wmma };
    let tiling = Tiling::choose(gpu, op, problem);
    let corner = problem.corner(b, [tiling.rows, tiling.columns]);
    let extents = [tiling.rows, tiling.columns];
    let copier = Copier::new(problem, tiling.threads(), extents, corner, |position| stored_column(op, position));
    let wave = Wavefront::new(b, tiling, Type::vector(problem.dtype, PIECE_ELEMENTS));

    let steps = b.index(&(&problem.channels * problem.taps).div_ceil(ROW_PIECES * PIECE_ELEMENTS));
    let held = Vec::from_iter((0..copier.pieces()).map(|_| b.cell(b.bits(wave.piece, 0))));
    let fetch = |step| {
        b.when(steps.greater(step), || {
            copier.for_each_piece(step, |piece, from, exists| held[piece].set(from.load(wave.piece, Some(exists))));
        });
    };
    fetch(b.int(0));
    b.repeat(steps, |step| {
        for (piece, value) in held.iter().enumerate() {
            copier.destination(b.scratch(), piece).store(value.get(), None);
        }
        b.barrier();
        fetch(step + 1);
        wave.multiply();
        b.barrier();
    });
    wave.finish(problem, corner);
    Written {
        name: if problem.window.is_some() { "matrix_conv" } else { "matrix_matmul" },
        threads: tiling.threads(),
        tensor_maps: Vec::new(),
        launch: Launch {
            tasks: tiling.tiles(problem),
            scratch_bytes: tiling.stage_bytes().into(),
            flops: problem.flops(),
        },
    }
}

/// The stored column that a stage has at `position`. The order within a group makes a thread's sums neighbours.
fn stored_column(op: MatrixOp, position: Val<'_>) -> Val<'_> {
    let (group, within) = div_rem(position, COLUMN_GROUP);
    let (product, row) = div_rem(within, EXTENT);
    // Which eight of the group's true columns it is among, and which of those it is.
    let (eight, lane) = match op {
        MatrixOp::Mfma => (row >> 2, product * 4 + (row & 3)),
        MatrixOp::Wmma => (product * 2 + (row & 1), row >> 1),
    };
    group * COLUMN_GROUP + (lane >> 1) * THREAD_COLUMNS + eight * 2 + (lane & 1)
}

/// A wavefront's part of the tile.
struct Wavefront<'b> {
    tiling: Tiling,
    piece: Type,
    /// This thread is number `16 · part + line` in it.
    part: Val<'b>,
    line: Val<'b>,
    first_row: Val<'b>,
    first_column: Val<'b>,
    /// For each 16 rows, the sums of each 16 columns.
    sums: Vec<Vec<Cell<'b>>>,
}

impl<'b> Wavefront<'b> {
    fn new(b: &'b Builder, tiling: Tiling, piece: Type) -> Wavefront<'b> {
        let (wave, lane) = div_rem(b.thread(), tiling.op.threads());
        let ((down, across), (part, line)) =
            (div_rem(wave, tiling.columns / tiling.wave_columns()), div_rem(lane, EXTENT));
        let zero = b.bits(Type::vector(F32, tiling.op.sum_lanes()), 0);
        let row = |_| (0..tiling.wave_columns() / EXTENT).map(|_| b.cell(zero)).collect();
        let (first_row, first_column) = (down * tiling.wave_rows, across * tiling.wave_columns());
        let sums = (0..tiling.wave_rows / EXTENT).map(row).collect();
        Wavefront { tiling, piece, part, line, first_row, first_column, sums }
    }

    fn multiply(&self) {
        let op = self.tiling.op;
        for first_piece in (0..ROW_PIECES).step_by(if op == MatrixOp::Mfma { 4 } else { 2 }) {
            let columns = (0..self.tiling.wave_columns()).step_by(EXTENT);
            let rights = columns.map(|column| self.factors(self.first_column + self.tiling.rows, column, first_piece));
            let rights = Vec::from_iter(rights);
            for (tile, sums) in self.sums.iter().enumerate() {
                for (turn, left) in self.factors(self.first_row, tile * EXTENT, first_piece).into_iter().enumerate() {
                    for (sum, right) in sums.iter().zip(&rights) {
                        sum.set(sum.get().add_matrices(op, [right[turn], left]));
                    }
                }
                // Each of these factors fills eight registers, and LLVM would load so many ahead that sums spill.
                if let (MatrixOp::Wmma, Some(last)) = (op, sums.last()) {
                    last.set(last.get().unary(UnaryOp::Pin));
                }
            }
        }
    }

    /// This thread's factors for the 16 rows of the stage from `first + further` on, and the pieces from `first_piece`.
    fn factors(&self, first: Val<'b>, further: usize, first_piece: usize) -> Vec<Val<'b>> {
        let b = first.builder;
        let load = |piece: Val<'b>| {
            let place = b.scratch().offset(swizzled(first + self.line, piece), U8);
            place.offset(further * ROW_BYTES, U8).load(self.piece, None)
        };
        match self.tiling.op {
            // Any order of the depth will do if both sides share it, so one piece serves two instructions.
            MatrixOp::Mfma => {
                let piece = load(self.part + first_piece);
                vec![piece.shuffle(0..PIECE_ELEMENTS / 2), piece.shuffle(PIECE_ELEMENTS / 2..PIECE_ELEMENTS)]
            }
            MatrixOp::Wmma => vec![joined(&[0, 1].map(|next| load(b.index(first_piece + next))))],
        }
    }

    fn finish(&self, problem: &Problem, [batch, row, column]: [Val<'b>; 3]) {
        let b = batch.builder;
        for group in 0..self.tiling.wave_columns() / COLUMN_GROUP {
            let column = column + self.first_column + group * COLUMN_GROUP;
            b.when(problem.has_columns(column, self.tiling.columns), || {
                for (tile, sums) in self.sums.iter().enumerate() {
                    let row = row + self.first_row + self.line + tile * EXTENT;
                    let pair = [0, 1].map(|product| sums[2 * group + product].get());
                    let finish = |eight, sums| problem.finish_row(batch, row, column, eight, &[sums]);
                    match self.tiling.op {
                        MatrixOp::Mfma => finish(self.part, joined(&pair)),
                        MatrixOp::Wmma => (0..2).for_each(|product| finish(self.part + 2 * product, pair[product])),
                    }
                }
            });
        }
    }
}

/// The lanes of all `vectors`, in order.
fn joined<'b>(vectors: &[Val<'b>]) -> Val<'b> {
    let lanes = vectors.iter().flat_map(|vector| (0..vector.lanes()).map(|lane| vector.shuffle([lane])));
    vectors[0].builder.vector(&Vec::from_iter(lanes))
}
