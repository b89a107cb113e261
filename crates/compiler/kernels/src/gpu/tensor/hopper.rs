//! Products and convolutions on Hopper.
//!
//! One thread has the copy engine fill a ring of shared-memory stages, gathering a convolution's windows as it goes.
//! One or two warpgroups, of 64 rows each, multiply what is there with `wgmma` and finish from their registers.

use kernway_base::{DType, Dim, TensorAccess, TensorMap};
use kernway_graph::{Knobs, Sizes};
use kernway_kir::{Builder, Cell, Type, Val};

use super::instructions::WARP;
use super::{COLUMN_GROUP, Gpu, Problem, Written};
use crate::template::loops::div_rem;
use crate::template::{Launch, typical};

const WARPGROUP: usize = 4 * WARP;
const WARPGROUP_ROWS: usize = 64;
/// A stage holds this many bytes of each row: the width of the swizzle, and four `wgmma` steps.
pub(in crate::gpu) const ROW_BYTES: usize = 128;
const BARRIER_BYTES: usize = 8;
/// Steps of weights asked into L2 while the kernel before is still running.
const EARLY_STEPS: usize = 24;
const MIN_SAVED_STEPS: usize = 16;
const MAX_STAGES: usize = 8;
/// A tile that is estimated to cost more than this many times the best is not worth a trial.
const MOST_COST: usize = 3;
const LONG_SUM_STEPS: usize = 9;
/// The rows and columns of a block's tile. Only the tuner chooses among the rare ones.
const SHAPES: [(usize, usize); 7] = [(128, 256), (128, 128), (128, 64), (64, 128), (64, 64), (64, 32), (128, 192)];
const RARE_SHAPES: [(usize, usize); 10] =
    [(64, 96), (64, 192), (64, 256), (128, 32), (128, 96), (128, 160), (192, 64), (192, 128), (256, 64), (256, 128)];

/// Splitting must save more steps than adding up the parts costs.
pub(super) fn splits(gpu: &Gpu, knobs: &Knobs, rows: usize, columns: usize, steps: usize) -> usize {
    let tiles = rows.div_ceil(WARPGROUP_ROWS) * columns / COLUMN_GROUP;
    let pays = |&splits: &usize| {
        steps.is_multiple_of(splits) && tiles * splits <= gpu.processors && steps - steps / splits >= MIN_SAVED_STEPS
    };
    let may_pay = |&splits: &usize| steps.is_multiple_of(splits) && tiles * splits <= 8 * gpu.processors;
    knobs.pick("splits", (2..=8).rev().find(pays).unwrap_or(1), [1].into_iter().chain((2..=12).filter(may_pay)))
}

#[derive(Clone, Copy)]
struct Tiling {
    rows: usize,
    columns: usize,
    stages: usize,
    /// How many blocks on each processor walk through the tiles, loading the next while they finish the last.
    /// With none, each tile has a block.
    residents: usize,
    /// Whether neighbouring tiles share their columns, rather than their rows.
    rows_first: bool,
    /// Whether a block claims over half of the shared memory, so that no two of them share a processor.
    is_exclusive: bool,
}

impl Tiling {
    fn choose(gpu: &Gpu, problem: &Problem, steps: usize) -> Tiling {
        let (rows, columns, batches) =
            (typical(&problem.rows), typical(&problem.stored_columns), typical(&problem.batches) * problem.splits);
        let tiles = |(height, width): (usize, usize)| batches * rows.div_ceil(height) * columns.div_ceil(width);
        // In cycles on one processor. A step is bound by the tensor cores or by the bytes that it draws from L2.
        let cost = |&(height, width): &(usize, usize)| {
            let step = (height * width / 64).max((height + width) * ROW_BYTES / 48);
            let finish = height * width / if width > 128 { 6 } else { 12 };
            tiles((height, width)).div_ceil(gpu.processors) * (steps * step + finish)
        };
        // Short sums with a residual are all waiting on memory, which several small blocks on a processor hide best.
        let last = problem.group.result.shape.len() - 1;
        let reads_rows = problem.group.result.linears().any(|at| at.strides[..last].iter().any(|stride| !stride.is(0)));
        let is_waiting = steps <= 2 && reads_rows && tiles((128, 64)) > gpu.processors;
        let best = if is_waiting { (128, 64) } else { SHAPES.into_iter().min_by_key(cost).unwrap_or((64, 32)) };

        let knobs = &problem.group.knobs;
        let is_filled = |&(height, width): &(usize, usize)| height < rows + WARPGROUP_ROWS && width < 2 * columns;
        let is_close = |shape: &(usize, usize)| cost(shape) <= MOST_COST * cost(&best);
        let shapes = SHAPES.into_iter().chain(RARE_SHAPES).filter(is_filled).filter(is_close);
        let shapes = shapes.map(|shape| Sizes(shape.into()));
        let Sizes([height, width]) =
            knobs.pick_estimated("tile", Sizes(best.into()), shapes, |shape| cost(&shape.0.into()) as f64);
        let waves = tiles((height, width)).div_ceil(gpu.processors);
        let residents = knobs.pick("residents", usize::from(!is_waiting), (0..=waves.min(4)).filter(|_| waves > 1));
        // Each further block on a processor costs 1 KiB.
        let share = (gpu.shared_bytes + 1024) / residents.max(1) - 1024;
        let room = share / ((height + width) * ROW_BYTES + 2 * BARRIER_BYTES);
        let needed = if residents == 0 { steps } else { steps * waves.div_ceil(residents) };
        let stages = [2, 3, 4, 5, 6, 8, 10, 12, 16].into_iter().filter(|&stages| stages <= room.min(needed + 1));
        let stages = knobs.pick("stages", room.min(needed).clamp(2, MAX_STAGES), stages);
        let rows_first = rows > height && columns > width && knobs.flag("rows_first", false);
        // A kernel that starts early has its blocks put wherever there is room, often two to a processor while others
        // are about to fall idle. That costs a long sum, or a single wave, more than it gains by sharing with the
        // kernels around it.
        let tiling = Tiling { rows: height, columns: width, stages, residents, rows_first, is_exclusive: false };
        let may_share = residents == 1 && tiling.scratch_bytes(gpu) <= gpu.shared_bytes / 2;
        Tiling { is_exclusive: may_share && knobs.flag("exclusive", steps >= LONG_SUM_STEPS || waves == 1), ..tiling }
    }

    fn scratch_bytes(self, gpu: &Gpu) -> usize {
        let ring = self.stages * (self.stage_bytes() + 2 * BARRIER_BYTES);
        if self.is_exclusive { ring.max(gpu.shared_bytes / 2 + 1024) } else { ring }
    }

    fn stage_bytes(self) -> usize {
        (self.rows + self.columns) * ROW_BYTES
    }

    fn consumers(self) -> usize {
        self.rows / WARPGROUP_ROWS * WARPGROUP
    }
}

struct Block<'a, 'b> {
    b: &'b Builder,
    problem: &'a Problem<'a>,
    tiling: Tiling,
    /// Channels in a step, and steps in a tap.
    step_channels: usize,
    tap_steps: Dim,
    /// In one tile.
    steps: Dim,
    tiles: Dim,
    /// How far apart this block's tiles are.
    stride: Option<usize>,
}

/// A tile's batch or split, first row and first column.
type Corner<'b> = [Val<'b>; 3];

/// A thread's place in the ring, and the parity of its lap.
struct Cursor<'b> {
    stage: Cell<'b>,
    parity: Cell<'b>,
}

pub(super) fn write(b: &Builder, gpu: &Gpu, problem: &Problem) -> Written {
    let step_channels = ROW_BYTES / problem.dtype.size();
    // Windows that are all padding have no image to describe to the copy engine, and nothing to add.
    let image = problem.window.map_or(Dim::from(1), |_| &problem.left.shape[1] * &problem.left.shape[2]);
    let tap_steps = problem.channels.div_ceil(step_channels) * image.smaller(1);
    let steps = (&tap_steps * problem.taps).div_floor(problem.splits);
    let tiling = Tiling::choose(gpu, problem, typical(&steps));
    let tiles = &problem.batches
        * problem.splits
        * problem.rows.div_ceil(tiling.rows)
        * problem.stored_columns.div_ceil(tiling.columns);
    let stride = Some(tiling.residents * gpu.processors).filter(|&blocks| blocks > 0);
    let tasks = stride.map_or(tiles.clone(), |blocks| tiles.smaller(blocks));
    let block = Block { b, problem, tiling, step_channels, tap_steps, steps, tiles, stride };

    let is_producer = b.thread().equals(tiling.consumers());
    b.when(is_producer, || block.prepare());
    b.barrier();
    b.ptx("griddepcontrol.wait;", &[], &[]);
    b.branch(b.thread().less(tiling.consumers()), || block.consume(), || b.when(is_producer, || block.produce()));
    Written {
        name: if problem.window.is_some() { "wgmma_conv" } else { "wgmma_matmul" },
        threads: tiling.consumers() + WARP,
        tensor_maps: block.tensor_maps(),
        launch: Launch { tasks, scratch_bytes: tiling.scratch_bytes(gpu).into(), flops: problem.flops() },
    }
}

impl<'b> Block<'_, 'b> {
    fn tensor_maps(&self) -> Vec<TensorMap> {
        let problem = self.problem;
        let [channels, rows, columns] =
            [self.step_channels, self.tiling.rows, self.tiling.columns].map(|size| size as u32);
        let map = |slot: usize, extents: Vec<Dim>, access| TensorMap {
            buffer: slot as u32,
            element_bytes: problem.dtype.size() as u32,
            extents,
            access,
        };
        let reversed = |shape: &[Dim]| shape.iter().rev().cloned().collect::<Vec<_>>();
        let left = match problem.window {
            None => {
                let extents = [&problem.channels, &problem.rows, &problem.batches].map(Dim::clone).to_vec();
                map(problem.left.slot, extents, TensorAccess::Tiled(vec![channels, rows, 1]))
            }
            Some(window) => {
                let last_start =
                    |side: usize| (&window.output[side] - 1) * window.strides[side] - &window.pad_before[side];
                let access = TensorAccess::Windows {
                    channels,
                    pixels: rows,
                    lower_corner: [1, 0].map(|side| -&window.pad_before[side]),
                    upper_corner: [1, 0].map(|side| last_start(side) - (&problem.left.shape[1 + side] - 1)),
                    strides: [1, 0].map(|side| window.strides[side] as u32),
                };
                map(problem.left.slot, reversed(&problem.left.shape), access)
            }
        };
        vec![
            left,
            map(problem.right.slot, reversed(&problem.right.shape), TensorAccess::Tiled(vec![channels, 1, columns, 1])),
        ]
    }

    /// All that can be done before the kernel before this one has ended.
    fn prepare(&self) {
        let b = self.b;
        for stage in (0..self.tiling.stages).map(|stage| b.index(stage)) {
            b.ptx("mbarrier.init.shared::cta.b64 [%0], 1;", &[], &[self.full(stage)]);
            b.ptx(
                &format!("mbarrier.init.shared::cta.b64 [%0], {};", self.tiling.consumers() / WARP),
                &[],
                &[self.empty(stage)],
            );
        }
        b.ptx("fence.proxy.async.shared::cta;", &[], &[]);
        b.when(b.index(&self.tap_steps).greater(0), || b.ptx("prefetch.tensormap [%0];", &[], &[b.tensor_map(0)]));
        let [batch, row, column] = self.corner(b.task());
        b.when(row.equals(0), || {
            let most = self.steps.as_usize().unwrap_or(usize::MAX);
            let candidates = [0, 8, 24, 96].map(|steps| most.min(steps));
            let early = self.problem.group.knobs.pick("early_steps", most.min(EARLY_STEPS), candidates);
            b.repeat(&self.steps.smaller(early), |step| {
                let [channel, tap, batch] = self.place(batch, step);
                let place = [channel, tap, column, batch].map(|at| at.cast(DType::I32));
                let text = "cp.async.bulk.prefetch.tensor.4d.L2.global.tile [%0, {%1, %2, %3, %4}];";
                b.ptx(text, &[], &[&[b.tensor_map(1)], &place[..]].concat());
            });
        });
    }

    fn produce(&self) {
        let (b, problem) = (self.b, self.problem);
        // A fresh barrier counts as having finished the lap before the first.
        let cursor = Cursor::new(b, 1);
        self.for_tiles(|[batch, row, column]| {
            let origin = problem.window.map(|window| {
                let (rest, x) = div_rem(row, &window.output[1]);
                let (image, y) = div_rem(rest, &window.output[0]);
                [x * window.strides[1] - &window.pad_before[1], y * window.strides[0] - &window.pad_before[0], image]
            });
            b.repeat(&self.steps, |step| {
                let [channel, tap, batch] = self.place(batch, step);
                let stage = cursor.stage.get();
                cursor.wait(self.empty(stage));
                let expect =
                    format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], {};", self.tiling.stage_bytes());
                b.ptx(&expect, &[], &[self.full(stage)]);
                match problem.window.zip(origin) {
                    None => self.copy(stage, 0, &[channel, row, batch], &[]),
                    Some((window, [x, y, image])) => {
                        let (tap_y, tap_x) = div_rem(tap, window.kernel[1]);
                        self.copy(
                            stage,
                            0,
                            &[channel, x, y, image],
                            &[tap_x * window.dilations[1], tap_y * window.dilations[0]],
                        );
                    }
                }
                self.copy(stage, 1, &[channel, tap, column, batch], &[]);
                cursor.advance(self.tiling.stages);
            });
        });
    }

    /// The first channel, the tap and the operands' batch for a step of a tile in the result's `batch`.
    fn place(&self, batch: Val<'b>, step: Val<'b>) -> [Val<'b>; 3] {
        let (batch, split) = div_rem(batch, self.problem.splits);
        let step = split * &self.steps + step;
        let (tap, part) = if self.problem.taps == 1 { (self.b.int(0), step) } else { div_rem(step, &self.tap_steps) };
        [part * self.step_channels, tap, batch]
    }

    /// Starts the copy of one side of a stage. With a `tap`, `place` is where the first window starts.
    fn copy(&self, stage: Val<'b>, side: usize, place: &[Val<'b>], tap: &[Val<'b>]) {
        let b = self.b;
        let destination =
            b.scratch().offset(stage * self.tiling.stage_bytes() + side * self.tiling.rows * ROW_BYTES, DType::U8);
        let (mode, offsets) = match tap.len() {
            0 => ("tile", String::new()),
            count => ("im2col", format!(", {}", operands(3 + place.len(), count))),
        };
        let text = format!(
            "cp.async.bulk.tensor.{}d.shared::cluster.global.{mode}.mbarrier::complete_tx::bytes [%0], [%1, {}], [%2]{offsets};",
            place.len(),
            operands(3, place.len())
        );
        let numbers = place.iter().map(|at| at.cast(DType::I32)).chain(tap.iter().map(|at| at.cast(DType::U16)));
        b.ptx(
            &text,
            &[],
            &[destination, b.tensor_map(side), self.full(stage)].into_iter().chain(numbers).collect::<Vec<_>>(),
        );
    }

    fn consume(&self) {
        let (b, tiling) = (self.b, self.tiling);
        let (warp, lane) = div_rem(b.thread(), WARP);
        let left = descriptor(b.scratch().offset(div_rem(warp, 4).0 * (WARPGROUP_ROWS * ROW_BYTES), DType::U8));
        let right = descriptor(b.scratch().offset(tiling.rows * ROW_BYTES, DType::U8));
        let cursor = Cursor::new(b, 0);
        self.for_tiles(|[batch, row, column]| {
            let sums = b.cell(b.bits(Type::vector(DType::F32, tiling.columns / 2), 0));
            let last = b.cell(b.int(-1));
            // A stage is given back one step late, so that the tensor cores always have work queued.
            let release = || {
                b.when(lane.equals(0) & last.get().greater(-1), || {
                    b.ptx("mbarrier.arrive.shared::cta.b64 _, [%0];", &[], &[self.empty(last.get())]);
                });
            };
            b.repeat(&self.steps, |_| {
                let stage = cursor.stage.get();
                cursor.wait(self.full(stage));
                let shift = stage * (tiling.stage_bytes() >> 4);
                b.ptx(&self.multiply(), &[sums], &[left + shift, right + shift]);
                release();
                last.set(stage);
                cursor.advance(tiling.stages);
            });
            b.ptx("wgmma.wait_group.sync.aligned 0;", &[sums], &[]);
            release();

            let (sums, (quad, quad_lane)) = (sums.get(), div_rem(lane, 4));
            for half in 0..2 {
                let group = |group: usize| sums.shuffle((0..8).map(|at| 16 * group + 4 * (at / 2) + 2 * half + at % 2));
                let groups: Vec<_> = (0..tiling.columns / COLUMN_GROUP).map(group).collect();
                self.problem.finish_row(batch, row + warp * 16 + quad + 8 * half, column, quad_lane, &groups);
            }
        });
    }

    /// Queues one stage's products, and waits for those of the stage before.
    fn multiply(&self) -> String {
        let (columns, sums) = (self.tiling.columns, self.tiling.columns / 2);
        let (shape, layout) = match self.problem.dtype {
            DType::F32 => ("k8.f32.tf32.tf32".to_owned(), ""),
            dtype => (format!("k16.f32.{dtype}.{dtype}"), ", 0, 0"),
        };
        let step = |step: usize| {
            format!(
                "add.s64 left, %{sums}, {advance}; add.s64 right, %{}, {advance}; \
                 wgmma.mma_async.sync.aligned.m64n{columns}{shape} {}, left, right, keep, 1, 1{layout}; ",
                sums + 1,
                operands(0, sums),
                advance = 2 * step
            )
        };
        format!(
            "{{ .reg .b64 left, right; .reg .pred keep; setp.eq.b32 keep, 0, 0; wgmma.fence.sync.aligned; {}\
             wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1; }}",
            (0..4).map(step).collect::<String>()
        )
    }

    fn for_tiles(&self, body: impl Fn(Corner<'b>)) {
        match self.stride {
            Some(stride) => self.b.step_by(self.b.task(), &self.tiles, stride, |tile| body(self.corner(tile))),
            None => body(self.corner(self.b.task())),
        }
    }

    /// Neighbouring tiles usually share their rows, which are the larger side and so are read from memory once.
    fn corner(&self, tile: Val<'b>) -> Corner<'b> {
        let Tiling { rows, columns, rows_first, .. } = self.tiling;
        let (rows, columns) = (self.problem.rows.div_ceil(rows), self.problem.stored_columns.div_ceil(columns));
        let (rest, inner) = div_rem(tile, if rows_first { &rows } else { &columns });
        let (batch, outer) = div_rem(rest, if rows_first { &columns } else { &rows });
        let (row, column) = if rows_first { (inner, outer) } else { (outer, inner) };
        [batch, row * self.tiling.rows, column * self.tiling.columns]
    }

    /// The barrier that says a stage has been filled.
    fn full(&self, stage: Val<'b>) -> Val<'b> {
        self.b.scratch().offset(stage * BARRIER_BYTES + self.tiling.stages * self.tiling.stage_bytes(), DType::U8)
    }

    /// The barrier that says a stage has been read.
    fn empty(&self, stage: Val<'b>) -> Val<'b> {
        self.full(stage + self.tiling.stages)
    }
}

impl<'b> Cursor<'b> {
    fn new(b: &'b Builder, parity: u64) -> Cursor<'b> {
        Cursor { stage: b.cell(b.int(0)), parity: b.cell(b.bits(Type::scalar(DType::U32), parity)) }
    }

    fn wait(&self, barrier: Val<'b>) {
        let text =
            "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }";
        barrier.builder.ptx(text, &[], &[barrier, self.parity.get()]);
    }

    fn advance(&self, stages: usize) {
        let (next, parity) = (self.stage.get() + 1, self.parity.get());
        let wraps = next.equals(stages);
        self.stage.set(wraps.select(next.like(0), next));
        self.parity.set(wraps.select(parity ^ 1, parity));
    }
}

/// How `wgmma` finds a matrix of swizzled 128-byte rows: its address and the 1024 bytes from each 8 rows to the next,
/// both in units of 16 bytes, and the swizzle's code.
fn descriptor(matrix: Val<'_>) -> Val<'_> {
    let b = matrix.builder;
    let address = b.cell(b.bits(Type::scalar(DType::U32), 0));
    b.ptx("mov.u32 %0, %1;", &[address], &[matrix]);
    ((address.get() & 0x3_ffff) >> 4).cast(DType::I64) | b.int(1 << 62 | (1024 >> 4) << 32 | 1 << 16)
}

/// `{%first, …}`.
fn operands(first: usize, count: usize) -> String {
    format!("{{{}}}", (first..first + count).map(|operand| format!("%{operand}")).collect::<Vec<_>>().join(", "))
}
