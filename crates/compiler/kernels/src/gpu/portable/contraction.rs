//! Matrix products, and convolutions as products whose left side is gathered from the image.

use kernway_base::{DType, Dim};
use kernway_graph::{Knobs, Window};
use kernway_kir::{Builder, Val};

use super::reduce::column_team;
use super::team::{Team, WARP};
use super::tile::{RUN, Source, Tile, Tiling, add_product};
use super::vectors::{dividing_width, is_below};
use super::window::tapped;
use super::{by_count_on, written};
use crate::fusion::{Formula, Group, Run, merge_axes};
use crate::gpu::{Gpu, Written};
use crate::template::loops::{Lanes, div_rem, total, unflatten};
use crate::template::site::Site;
use crate::template::typical;

/// With no more rows than this, reading the right side is all the work, and teams share out its depth.
pub(in crate::gpu) const MAX_THIN_ROWS: usize = 8;
/// The vectors of the right side that a thread asks for before it waits for any.
const LOADS_IN_FLIGHT: usize = 8;
/// The rows and columns that a thread may have.
const REGISTER_TILES: [[usize; 2]; 9] = [[8, 8], [8, 4], [4, 8], [4, 4], [4, 2], [2, 4], [2, 2], [4, 1], [1, 1]];

/// From a batch, a row or column, a step of the depth, lanes along the side's last axis, and a guard.
type Read<'a, 'b> = &'a dyn Fn(Val<'b>, Val<'b>, Val<'b>, Lanes<'b>, Val<'b>) -> Val<'b>;
/// Stores the sums for a batch, a row, and lanes from a column on.
type Finish<'a, 'b> = &'a dyn Fn(Val<'b>, Val<'b>, Val<'b>, Lanes<'b>, Val<'b>);

/// `[batches, rows, depth] × [batches, depth, columns]`.
pub(super) struct Product<'a, 'b> {
    pub name: &'static str,
    pub knobs: &'a Knobs,
    pub dtype: DType,
    pub batches: Dim,
    pub rows: Dim,
    pub columns: Dim,
    pub depth: Dim,
    /// The left side is contiguous along the depth for this many steps at a time.
    pub stretch: &'a Dim,
    pub left: Read<'a, 'b>,
    pub right: Read<'a, 'b>,
    pub finish: Finish<'a, 'b>,
}

pub(super) fn matmul<'b>(b: &'b Builder, group: &Group, gpu: &Gpu, operands: &[Formula]) -> Written {
    let (left, right, shape) = (&operands[0], &operands[1], &group.result.shape);
    let last = shape.len() - 1;
    // Batches that share the right side are just more rows.
    let (row_axes, batch_axes): (Vec<_>, Vec<_>) =
        (0..last).partition(|&axis| axis + 1 == last || right.shape[axis].is(1));
    let linears = left.linears().chain(group.result.linears()).chain([&group.destination]);
    let rows = merge_axes(shape, row_axes, linears.clone());
    let batches = merge_axes(shape, batch_axes, linears.chain(right.linears()));
    let point = |batch: Val<'b>, row: Val<'b>, column: Val<'b>| {
        let mut point = unflatten(&unflatten(&vec![b.int(0); last + 1], &batches, batch), &rows, row);
        point[last] = column;
        point
    };
    let product = Product {
        name: "matmul",
        knobs: &group.knobs,
        dtype: left.dtype(),
        batches: total(&batches),
        rows: total(&rows),
        columns: shape[last].clone(),
        depth: left.shape[last].clone(),
        stretch: &left.shape[last],
        left: &|batch, row, step, lanes, guard| {
            Site::along(&point(batch, row, step), last, step, lanes).evaluate_if(left, guard)
        },
        right: &|batch, column, step, lanes, guard| {
            let mut point = point(batch, b.int(0), column);
            point[last - 1] = step;
            Site::along(&point, last, column, lanes).evaluate_if(right, guard)
        },
        finish: &|batch, row, column, lanes, sum| finish(group, point(batch, row, column), lanes, sum),
    };
    product.write(b, gpu)
}

/// Each group of channels is a batch.
pub(super) fn conv(
    b: &Builder,
    group: &Group,
    gpu: &Gpu,
    operands: &[Formula],
    window: &Window,
    groups: usize,
) -> Written {
    let (image, weights, shape) = (&operands[0], &operands[1], &group.result.shape);
    let (inputs, outputs) = (&weights.shape[2], shape[3].div_floor(groups));
    let runs = |shape: &[Dim]| -> Vec<_> {
        (0..3).filter(|&axis| !shape[axis].is(1)).map(|axis| Run { axis, extent: shape[axis].clone() }).collect()
    };
    let (pixels, taps, origin) = (runs(shape), runs(&weights.shape), [b.int(0); 4]);
    let steps = merge_axes(&weights.shape, 0..3, weights.linears());
    let product = Product {
        name: "conv",
        knobs: &group.knobs,
        dtype: image.dtype(),
        batches: groups.into(),
        rows: total(&pixels),
        columns: outputs.clone(),
        depth: total(&taps),
        stretch: inputs,
        left: &|batch, row, step, lanes, guard| {
            let tap = unflatten(&origin, &taps, step);
            let (pixel, is_inside) = tapped(window, image, &unflatten(&origin, &pixels, row), [tap[0], tap[1]]);
            Site::along(&pixel, 3, batch * inputs + tap[2], lanes).evaluate_if(image, guard & is_inside)
        },
        right: &|batch, column, step, lanes, guard| {
            Site::along(&unflatten(&origin, &steps, step), 3, batch * &outputs + column, lanes)
                .evaluate_if(weights, guard)
        },
        finish: &|batch, row, column, lanes, sum| {
            let point = [&unflatten(&origin, &pixels, row)[..3], &[batch * &outputs + column]].concat();
            finish(group, point, lanes, sum);
        },
    };
    product.write(b, gpu)
}

fn finish<'b>(group: &Group, point: Vec<Val<'b>>, lanes: Lanes<'b>, sum: Val<'b>) {
    Site { builder: sum.builder, axis: point.len() - 1, point, lanes }.finish(group, Some(sum));
}

impl<'b> Product<'_, 'b> {
    pub(super) fn write(&self, b: &'b Builder, gpu: &Gpu) -> Written {
        match self.rows.as_usize() {
            Some(rows @ ..=MAX_THIN_ROWS) => self.write_thin(b, gpu, rows),
            _ => {
                let threads = Tiling::new(gpu, self.dtype, [1, 1]).tuned(gpu, self.knobs).threads();
                let few = || self.write_by_row(b, gpu, threads).launch;
                let launch = by_count_on(gpu, b, (&self.rows, MAX_THIN_ROWS), few, || self.write_tiled(b, gpu).launch);
                Written { name: self.name, threads, launch, ..Written::default() }
            }
        }
    }

    /// For a free number of rows that turns out small. A block takes a few columns of one row, and its threads share
    /// out the depth. Other rows find the same columns in the cache.
    fn write_by_row(&self, b: &'b Builder, gpu: &Gpu, threads: usize) -> Written {
        let lanes = Lanes::all(dividing_width(&self.columns, RUN));
        let (ty, vectors) = (lanes.of(self.dtype), self.columns.div_floor(lanes.width));
        // As wide as still fills the device, and at least the 32 bytes that memory is read in.
        let spacing = 1 << (typical(&vectors) / gpu.processors).clamp(2 * RUN / lanes.width, WARP).min(threads).ilog2();
        let (team, strips) = (Team::new(gpu, threads / spacing, spacing, threads), vectors.div_ceil(spacing));
        let (rest, row) = div_rem(b.task(), &self.rows);
        let (batch, strip) = self.split_batch(rest, &strips);
        let (member, neighbour) = div_rem(b.thread(), spacing);
        let vector = strip * spacing + neighbour;
        let (column, has_column) = (vector * lanes.width, is_below(vector, &vectors, spacing));

        let at_once = typical(&self.depth).div_ceil(team.size).min(LOADS_IN_FLIGHT);
        let sum = b.cell(b.bits(ty, 0));
        b.step_by(0, &self.depth, at_once * team.size, |first| {
            let read = |copy: usize| {
                let step = first + member + copy * team.size;
                let exists = has_column & is_below(step, &self.depth, at_once * team.size);
                [(self.right)(batch, column, step, lanes, exists), (self.left)(batch, row, step, Lanes::all(1), exists)]
            };
            Vec::from_iter((0..at_once).map(read)).into_iter().for_each(|[right, left]| add_product(sum, right, left));
        });
        let sum = team.combine(sum.get(), |x, y| x + y);
        b.when(has_column & member.equals(0), || (self.finish)(batch, row, column, lanes, sum));
        written(self.name, threads, &self.batches * &self.rows * strips, team.scratch_bytes(ty), self.flops())
    }

    fn write_tiled(&self, b: &'b Builder, gpu: &Gpu) -> Written {
        let tiles = |tiling: Tiling| [self.rows.div_ceil(tiling.extent(0)), self.columns.div_ceil(tiling.extent(1))];
        let blocks = |tiling: Tiling| tiles(tiling).iter().fold(self.batches.clone(), |all, count| all * count);
        let tilings = REGISTER_TILES.into_iter().map(|each| Tiling::new(gpu, self.dtype, each).tuned(gpu, self.knobs));
        let tiling = Tiling::cheapest(gpu, self.knobs, tilings, Tiling::scratch_bytes, blocks);

        let [row_tiles, column_tiles] = tiles(tiling);
        let (rest, column_tile) = div_rem(b.task(), &column_tiles);
        let (batch, row_tile) = self.split_batch(rest, &row_tiles);
        let (first_row, first_column) = (row_tile * tiling.extent(0), column_tile * tiling.extent(1));
        let has_row = |row| is_below(row, &self.rows, tiling.extent(0));
        let has_column = |column| is_below(column, &self.columns, tiling.extent(1));

        let tile = Tile::zeros(b, tiling);
        let left = |row, step, lanes, guard: Val<'b>| {
            (self.left)(batch, first_row + row, step, lanes, guard & has_row(first_row + row))
        };
        let right = |column, step, lanes, guard: Val<'b>| {
            (self.right)(batch, first_column + column, step, lanes, guard & has_column(first_column + column))
        };
        tile.multiply(
            &self.depth,
            Source { is_along_depth: true, stretch: self.stretch, read: &left },
            Source { is_along_depth: false, stretch: &self.columns, read: &right },
        );
        for (own, sums) in tile.sums.iter().enumerate() {
            let row = first_row + tile.row(own);
            for (run, sum) in sums.iter().enumerate() {
                let (column, lanes, exists) = tile.columns(run, first_column, &self.columns);
                b.when(has_row(row) & exists, || (self.finish)(batch, row, column, lanes, sum.get()));
            }
        }
        written(self.name, tiling.threads(), blocks(tiling), tiling.scratch_bytes(), self.flops())
    }

    fn write_thin(&self, b: &'b Builder, gpu: &Gpu, rows: usize) -> Written {
        let lanes = Lanes::all(dividing_width(&self.columns, RUN));
        let (ty, vectors) = (lanes.of(self.dtype), self.columns.div_floor(lanes.width));
        let items = &self.batches * &vectors;
        let team = column_team(gpu, &items, &self.depth, ty).tuned(gpu, self.knobs, &self.depth);
        let seat = team.seat(b, &items);
        let (batch, vector) = self.split_batch(seat.item, &vectors);
        let column = vector * lanes.width;

        let sums: Vec<_> = (0..rows).map(|_| b.cell(b.bits(ty, 0))).collect();
        b.repeat(&self.depth.div_ceil(team.size), |round| {
            let (step, exists) = seat.step(team, round, &self.depth);
            let right = (self.right)(batch, column, step, lanes, exists);
            for (row, sum) in sums.iter().enumerate() {
                add_product(*sum, right, (self.left)(batch, b.index(row), step, Lanes::all(1), exists));
            }
        });
        for (row, sum) in sums.iter().enumerate() {
            let sum = team.combine(sum.get(), |x, y| x + y);
            b.when(seat.is_active & seat.member.equals(0), || (self.finish)(batch, b.index(row), column, lanes, sum));
        }
        written(self.name, team.threads, team.tasks(&items), team.scratch_bytes(ty), self.flops())
    }

    fn split_batch(&self, number: Val<'b>, per_batch: &Dim) -> (Val<'b>, Val<'b>) {
        if self.batches.is(1) { (number.builder.int(0), number) } else { div_rem(number, per_batch) }
    }

    fn flops(&self) -> Dim {
        &self.batches * &self.rows * &self.columns * &self.depth * 2
    }
}
