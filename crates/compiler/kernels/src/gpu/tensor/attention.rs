//! Fused attention on `mma.sync`, with a running softmax so that the scores never leave the registers.
//!
//! A block takes some queries of one head past the keys, a chunk at a time. Each warp has 16 queries and a share of
//! each chunk. The warps' sums meet in scratch memory, which also turns them into whole vectors to store.

use std::f64::consts::LOG2_E;

use kernway_base::DType::{self, F32, U8};
use kernway_base::Dim;
use kernway_graph::Knobs;
use kernway_kir::{Builder, Cell, Type, Val};

use super::instructions::{
    MMA_COLUMNS, MMA_ROWS, PIECE_BYTES, QUAD, WARP, across_quad, await_copies, commit_copies, copy_piece, exp2, larger,
    left_place, load_matrices, load_transposed, multiply_pair, right_place, zero_sums,
};
use super::{Gpu, Written};
use crate::fusion::{Formula, Group, View};
use crate::template::decoding::shared_head;
use crate::template::loops::{Lanes, div_rem};
use crate::template::site::Site;
use crate::template::{Launch, typical};

/// The 16-bit elements in a piece, and in the depth of one product.
const PIECE: usize = PIECE_BYTES / 2;
const STEP: usize = 2 * PIECE;
const MOST_WARPS: usize = 8;
const MOST_SHARES: usize = 4;

#[derive(Clone, Copy)]
struct Tiling {
    /// The features of a key and of a value, in whole steps.
    depth: usize,
    width: usize,
    /// Warps that have different queries, and warps that have different keys.
    query_warps: usize,
    shares: usize,
    share_keys: usize,
    /// Chunks in scratch memory at once.
    stages: usize,
}

impl Tiling {
    fn choose(gpu: &Gpu, knobs: &Knobs, [q, k, v]: &[View; 3]) -> Tiling {
        let [depth, width] = [k, v].map(|view| features(view).next_multiple_of(STEP));
        let (heads, keys) = (typical(&(&q.shape[0] * &q.shape[2])), typical(&k.shape[1]));
        let tiles = typical(&q.shape[1]).div_ceil(MMA_ROWS);
        // With processors to spare, the time is that of one warp's walk past the keys, so several share it.
        // Blocks for half of them are best: fewer copies of the keys are read, and the next kernel finds room.
        let within = |blocks: usize| [1, 2, 4].into_iter().find(|&warps| heads * tiles.div_ceil(warps) <= blocks);
        let spread = within(gpu.processors / 2).or(within(gpu.processors));
        let (query_warps, shares) = match spread {
            Some(warps) => (warps, (MOST_WARPS / warps).min(MOST_SHARES).min(keys.div_ceil(STEP))),
            None if q.shape[1].as_const().is_none() => (MOST_WARPS / 2, 1),
            None => (tiles.div_ceil(tiles.div_ceil(MOST_WARPS)), 1),
        };
        let query_warps = knobs.pick("query_warps", query_warps, 1..=MOST_WARPS.min(tiles));
        let most_shares = (2 * MOST_WARPS / query_warps).min(keys.div_ceil(STEP));
        let candidates = [1, 2, 4, 8].into_iter().filter(|&shares| shares <= most_shares);
        let shares = knobs.pick("key_shares", shares.min(MOST_WARPS / query_warps), candidates);
        // A share's scores must fit in the registers that the queries and the sums leave, and a large block
        // must leave registers for a second one.
        let is_crowded = depth + 2 * width > 384 || query_warps > MOST_WARPS / 2;
        let most_keys = if is_crowded { 2 * STEP } else { 4 * STEP };
        let share_keys = keys.div_ceil(shares).next_power_of_two().clamp(STEP, most_keys);
        let share_keys = knobs.pick("share_keys", share_keys, [STEP, 2 * STEP, 4 * STEP]);
        let mut tiling = Tiling { depth, width, query_warps, shares, share_keys, stages: 2 };
        loop {
            tiling.stages = if k.shape[1].is_at_most(&tiling.chunk_keys().into()) { 1 } else { 2 };
            match tiling {
                _ if tiling.scratch_bytes() <= gpu.shared_bytes => return tiling,
                Tiling { shares: 2.., .. } => tiling.shares /= 2,
                Tiling { query_warps: 2.., .. } => tiling.query_warps /= 2,
                _ if tiling.share_keys > STEP => tiling.share_keys /= 2,
                _ => return tiling,
            }
        }
    }

    fn threads(self) -> usize {
        self.query_warps * self.shares * WARP
    }

    fn queries(self) -> usize {
        self.query_warps * MMA_ROWS
    }

    fn chunk_keys(self) -> usize {
        self.shares * self.share_keys
    }

    fn stage_bytes(self) -> usize {
        self.chunk_keys() * (pitch(self.depth) + pitch(self.width))
    }

    /// The floats of one query's outcome: its sums, then its highest score and its total in what pads them.
    fn outcome_floats(self) -> usize {
        self.width + 8
    }

    /// The stages and then the queries, all overwritten at the end by the outcomes.
    fn scratch_bytes(self) -> usize {
        let operands = self.stages * self.stage_bytes() + self.queries() * pitch(self.depth);
        operands.max(self.shares * self.queries() * self.outcome_floats() * F32.size())
    }
}

/// The bytes from row to row in scratch memory: an odd number of pieces, so that eight rows use every bank once.
fn pitch(features: usize) -> usize {
    (features / PIECE + 1) * PIECE_BYTES
}

fn features(view: &View) -> usize {
    view.shape[3].as_usize().expect("attention is packed only if its features are known")
}

struct Block<'a, 'b> {
    b: &'b Builder,
    tiling: Tiling,
    dtype: DType,
    views: &'a [View; 3],
    bias: Option<View>,
    /// What the products are multiplied by to make scores, unless `exponent_scale` does that too.
    scale: Option<f64>,
    /// Turns a difference of scores into a power of two.
    exponent_scale: f64,
    batch: Val<'b>,
    head: Val<'b>,
    first_query: Val<'b>,
}

/// A warp's place in its block, and its running softmax. Each thread has a part in two rows.
struct Warp<'b> {
    lane: Val<'b>,
    first_row: Val<'b>,
    share: Val<'b>,
    /// A left side for each step of the features.
    queries: Vec<Val<'b>>,
    highest: [Cell<'b>; 2],
    /// Of this thread's own weights.
    totals: [Cell<'b>; 2],
    sums: Vec<Cell<'b>>,
}

/// Keys that a warp takes at once.
struct Keys<'b> {
    stage: Val<'b>,
    /// The first one's place in the stage, and among all keys.
    row: Val<'b>,
    first: Val<'b>,
    count: usize,
    /// Whether they may run past the last key.
    is_ragged: bool,
}

/// The operands are queries, keys, values and an optional bias `[batch, heads, queries, keys]`.
pub(super) fn write(
    b: &Builder,
    group: &Group,
    gpu: &Gpu,
    operands: &[Formula],
    scale: f32,
    nan_to_zero: bool,
) -> Written {
    let views = [0, 1, 2].map(|position| operands[position].view());
    let (bias, tiling) = (operands.get(3).map(Formula::view), Tiling::choose(gpu, &group.knobs, &views));
    let [batches, queries, heads, depth] = [0, 1, 2, 3].map(|axis| &views[0].shape[axis]);
    let head_tasks = queries.div_ceil(tiling.queries());
    let (rest, part) = div_rem(b.task(), &head_tasks);
    let (batch, head) = div_rem(rest, heads);
    // A positive scale keeps the order of the products, so it can wait until the highest has been subtracted.
    let (scale, exponent_scale) = match bias {
        None if scale.is_normal() && scale > 0.0 => (None, f64::from(scale) * LOG2_E),
        _ => (Some(f64::from(scale)), LOG2_E),
    };
    let (dtype, first_query) = (operands[0].dtype(), part * tiling.queries());
    let block = Block { b, tiling, dtype, views: &views, bias, scale, exponent_scale, batch, head, first_query };

    let warp = block.start();
    block.walk(&warp);
    b.barrier();
    block.publish(&warp);
    b.barrier();
    block.finish(group, nan_to_zero);
    let launch = Launch {
        tasks: batches * heads * head_tasks,
        scratch_bytes: tiling.scratch_bytes().into(),
        flops: batches * heads * queries * block.keys() * (depth + features(&views[2])) * 2,
    };
    Written { name: "mma_attention", threads: tiling.threads(), tensor_maps: Vec::new(), launch }
}

impl<'b> Block<'_, 'b> {
    fn start(&self) -> Warp<'b> {
        let (b, tiling) = (self.b, self.tiling);
        let queries = b.scratch().offset(tiling.stages * tiling.stage_bytes(), U8);
        self.copy_rows(queries, &self.views[0], self.first_query, tiling.queries());
        commit_copies(b);
        for chunk in (0..tiling.stages).map(|chunk| b.index(chunk)) {
            b.when(chunk.less(&self.chunks()), || self.copy_chunk(chunk));
            commit_copies(b);
        }
        await_copies(b, tiling.stages);

        let (warp, lane) = div_rem(b.thread(), WARP);
        let (share, tile) = div_rem(warp, tiling.query_warps);
        let (first_row, (row, piece)) = (tile * MMA_ROWS, left_place(lane));
        let own = queries.offset((first_row + row) * pitch(tiling.depth) + piece * PIECE_BYTES, U8);
        let pair = |value| [0, 1].map(|_| b.cell(b.number(Type::scalar(F32), value)));
        Warp {
            lane,
            first_row,
            share: if tiling.shares == 1 { b.int(0) } else { share },
            queries: (0..tiling.depth).step_by(STEP).map(|at| load_matrices(own.offset(at, self.dtype))).collect(),
            highest: pair(f64::NEG_INFINITY),
            totals: pair(0.0),
            sums: zero_sums(b, tiling.width / MMA_COLUMNS),
        }
    }

    fn copy_chunk(&self, chunk: Val<'b>) {
        let (stage, keys) = (self.stage(chunk), self.tiling.chunk_keys());
        self.copy_rows(stage, &self.views[1], chunk * keys, keys);
        self.copy_rows(stage.offset(keys * pitch(self.tiling.depth), U8), &self.views[2], chunk * keys, keys);
    }

    /// Starts copying `count` rows of this head, with zeros past the last row and the last feature.
    fn copy_rows(&self, destination: Val<'b>, view: &View, first: Val<'b>, count: usize) {
        let (b, padded) = (self.b, features(view).next_multiple_of(STEP));
        let row_threads = (padded / PIECE).next_power_of_two();
        let pass_rows = self.tiling.threads() / row_threads;
        let (row, piece) = div_rem(b.thread(), row_threads);
        let feature = piece * PIECE;
        let below = |limit: usize| if limit == row_threads * PIECE { b.boolean(true) } else { feature.less(limit) };
        let head = shared_head(self.head, &self.views[0].shape[2], &view.shape[2]);
        let site = Site::scalar(b, vec![self.batch, first + row, head, feature]);
        let source = b.buffer(view.slot).offset(site.position(&view.at), self.dtype);
        let destination = destination.offset(row * pitch(padded) + piece * PIECE_BYTES, U8);
        let rows_left = (b.index(&view.shape[1]) - first - row).min(count).cast(DType::I32);
        for pass in (0..count).step_by(pass_rows) {
            let has_row = if pass + pass_rows <= count { b.boolean(true) } else { row.less(count - pass) };
            b.when(has_row & below(padded), || {
                let source = source.offset(&(&view.at.strides[1] * pass), self.dtype);
                let exists = rows_left.greater(pass) & below(features(view));
                copy_piece(destination.offset(pass * pitch(padded), U8), source, exists);
            });
        }
    }

    fn walk(&self, warp: &Warp<'b>) {
        let (b, tiling, chunks) = (self.b, self.tiling, self.chunks());
        let has_queries = (self.first_query + warp.first_row).less(self.queries());
        b.repeat(&chunks, |chunk| {
            await_copies(b, tiling.stages - 1);
            b.when(has_queries, || self.take_share(warp, chunk));
            if !chunks.is_at_most(&tiling.stages.into()) {
                b.when((chunk + tiling.stages).less(&chunks), || {
                    b.barrier();
                    self.copy_chunk(chunk + tiling.stages);
                });
            }
            commit_copies(b);
        });
    }

    fn take_share(&self, warp: &Warp<'b>, chunk: Val<'b>) {
        let (b, whole, stage) = (self.b, self.tiling.share_keys, self.stage(chunk));
        let row = warp.share * whole;
        let first = chunk * self.tiling.chunk_keys() + row;
        let take = |skip: Val<'b>, count, is_ragged| {
            let keys = Keys { stage, row: row + skip, first: first + skip, count, is_ragged };
            let weights = self.softmax(warp, &self.score(warp, &keys));
            self.mix(warp, &keys, &weights);
        };
        let left = b.index(self.keys()) - first;
        let take_rest = || match self.keys().modulo(whole).as_usize() {
            Some(0) => {}
            Some(rest) => b.when(left.greater(0), || take(b.int(0), rest.next_multiple_of(STEP), true)),
            None => b.step_by(0, left, STEP, |skip| take(skip, STEP, true)),
        };
        b.branch(left.less(whole), take_rest, || take(b.int(0), whole, false));
    }

    /// This thread's scores in each of its two rows.
    fn score(&self, warp: &Warp<'b>, keys: &Keys<'b>) -> [Vec<Val<'b>>; 2] {
        let (b, pitch) = (self.b, pitch(self.tiling.depth));
        let (quad, quad_lane) = div_rem(warp.lane, QUAD);
        let first_key = keys.first + quad_lane * 2;
        let keys_left = (b.index(self.keys()) - first_key).min(keys.count).cast(DType::I32);
        let exists = |key: usize| if keys.is_ragged { keys_left.greater(key) } else { b.boolean(true) };
        // Asked for first, so that the products hide the wait.
        let biases = self.bias.as_ref().map(|bias| {
            let read = |half: usize| {
                let query = (self.first_query + warp.first_row + quad + 8 * half).min(&(self.queries() - 1));
                let pair = |key: usize| {
                    let site = |key, width| {
                        Site::along(&[self.batch, self.head, query, first_key], 3, first_key + key, Lanes::all(width))
                    };
                    match keys.is_ragged {
                        true => b.vector(&[key, key + 1].map(|key| site(key, 1).read(bias, Some(exists(key))))),
                        false => site(key, 2).read(bias, None),
                    }
                };
                (0..keys.count).step_by(MMA_COLUMNS).map(pair).collect::<Vec<_>>()
            };
            let upper = read(0);
            [upper.clone(), if bias.at.strides[2].is(0) { upper } else { read(1) }]
        });

        let products = zero_sums(b, keys.count / MMA_COLUMNS);
        let (row, piece) = right_place(warp.lane);
        let own = keys.stage.offset((keys.row + row) * pitch + piece * PIECE_BYTES, U8);
        for (step, &queries) in warp.queries.iter().enumerate() {
            for (position, pair) in products.chunks(2).enumerate() {
                let place = own.offset(position * STEP * pitch + 2 * step * PIECE_BYTES, U8);
                multiply_pair(self.dtype, pair, queries, load_matrices(place));
            }
        }

        let products: Vec<_> = products.into_iter().map(Cell::get).collect();
        let score = |half: usize, tile: usize, column: usize| {
            let product = products[tile].shuffle([2 * half + column]);
            let score = match (self.scale, &biases) {
                (Some(scale), Some(biases)) => product.mul_add(scale, biases[half][tile].shuffle([column])),
                (Some(scale), None) => product * scale,
                (None, _) => product,
            };
            exists(tile * MMA_COLUMNS + column).select(score, f64::NEG_INFINITY)
        };
        [0, 1].map(|half| (0..2 * products.len()).map(|at| score(half, at / 2, at % 2)).collect())
    }

    /// Turns scores into weights relative to the highest score so far, and brings the sums to that scale.
    fn softmax(&self, warp: &Warp<'b>, scores: &[Vec<Val<'b>>; 2]) -> [Vec<Val<'b>>; 2] {
        let rows = [0, 1].map(|half| {
            let before = warp.highest[half].get();
            // A NaN score is passed over here, but still reaches the total.
            let highest = larger(before, across_quad(pairwise(&scores[half], larger), larger));
            warp.highest[half].set(highest);
            let weigh = self.weigher(highest);
            let (rescale, weights) = (weigh(before), Vec::from_iter(scores[half].iter().map(|&score| weigh(score))));
            warp.totals[half].set(warp.totals[half].get().mul_add(rescale, pairwise(&weights, |x, y| x + y)));
            (rescale, weights)
        });
        let rescale = self.b.vector(&[0, 0, 1, 1].map(|half| rows[half].0));
        warp.sums.iter().for_each(|sum| sum.set(sum.get() * rescale));
        rows.map(|(_, weights)| weights)
    }

    /// Gives the weight of a score. Subtracting comes first, as a mask of the lowest `f32` would overflow if scaled.
    fn weigher(&self, highest: Val<'b>) -> impl Fn(Val<'b>) -> Val<'b> {
        // While every score is masked to -inf the weights must be zero, not the NaN of -inf less itself.
        let shift = larger(highest, highest.like(f64::from(f32::MIN)));
        move |score| exp2((score - shift) * self.exponent_scale)
    }

    fn mix(&self, warp: &Warp<'b>, keys: &Keys<'b>, weights: &[Vec<Val<'b>>; 2]) {
        let values = keys.stage.offset(self.tiling.chunk_keys() * pitch(self.tiling.depth), U8);
        let (pitch, (row, piece)) = (pitch(self.tiling.width), left_place(warp.lane));
        let own = values.offset((keys.row + row) * pitch + piece * PIECE_BYTES, U8);
        for step in 0..keys.count / STEP {
            // The sums of two neighbouring products are dealt to the threads just as a left side is.
            let left = Vec::from_iter((0..8).map(|at| weights[at / 2 % 2][4 * step + at / 4 * 2 + at % 2]));
            let left = self.b.vector(&left).cast(self.dtype);
            for (position, pair) in warp.sums.chunks(2).enumerate() {
                let place = own.offset(step * STEP * pitch + 2 * position * PIECE_BYTES, U8);
                multiply_pair(self.dtype, pair, left, load_transposed(place));
            }
        }
    }

    fn publish(&self, warp: &Warp<'b>) {
        let (quad, quad_lane) = div_rem(warp.lane, QUAD);
        for half in 0..2 {
            let outcome = self.outcome(warp.share, warp.first_row + quad + 8 * half);
            for (tile, sum) in warp.sums.iter().enumerate() {
                let place = outcome.offset(quad_lane * 2 + tile * MMA_COLUMNS, F32);
                place.store(sum.get().shuffle(2 * half..2 * half + 2), None);
            }
            let total = across_quad(warp.totals[half].get(), |x, y| x + y);
            let state = self.b.vector(&[warp.highest[half].get(), total]);
            outcome.offset(self.tiling.width, F32).store(state, Some(quad_lane.equals(0).splat(2)));
        }
    }

    fn finish(&self, group: &Group, nan_to_zero: bool) {
        let (b, tiling, pieces) = (self.b, self.tiling, features(&self.views[2]) / PIECE);
        let rows = (b.index(self.queries()) - self.first_query).min(tiling.queries());
        for pass in (0..tiling.queries() * pieces).step_by(tiling.threads()) {
            let (row, piece) = div_rem(b.thread() + pass, pieces);
            b.when(row.less(rows), || {
                let (sums, total) = self.merge_shares(row, piece * PIECE);
                let is_zero = if nan_to_zero { !total.greater(0) } else { b.index(self.keys()).equals(0) };
                let result = is_zero.select(sums.like(0), sums * (total.like(1) / total));
                self.site(self.first_query + row, piece * PIECE).finish(group, Some(result));
            });
        }
    }

    /// A piece of one query's sums over all keys, and its total.
    fn merge_shares(&self, row: Val<'b>, feature: Val<'b>) -> (Val<'b>, Val<'b>) {
        let read = |share: usize| {
            let outcome = self.outcome(self.b.index(share), row);
            let state = outcome.offset(self.tiling.width, F32).load(Type::vector(F32, 2), None);
            (outcome.offset(feature, F32).load(Type::vector(F32, PIECE), None), state.shuffle([0]), state.shuffle([1]))
        };
        let shares: Vec<_> = (0..self.tiling.shares).map(read).collect();
        if let [(sums, _, total)] = shares[..] {
            return (sums, total);
        }
        let weigh = self.weigher(pairwise(&Vec::from_iter(shares.iter().map(|share| share.1)), larger));
        shares.iter().fold((shares[0].0.like(0), shares[0].2.like(0)), |all, &(sums, highest, total)| {
            let weight = weigh(highest);
            (sums.mul_add(weight, all.0), total.mul_add(weight, all.1))
        })
    }

    /// A piece of one result of this block's head.
    fn site(&self, position: Val<'b>, feature: Val<'b>) -> Site<'b> {
        Site::along(&[self.batch, position, self.head, feature], 3, feature, Lanes::all(PIECE))
    }

    /// A chunk's keys, which its values follow.
    fn stage(&self, chunk: Val<'b>) -> Val<'b> {
        self.b.scratch().offset(div_rem(chunk, self.tiling.stages).1 * self.tiling.stage_bytes(), U8)
    }

    fn outcome(&self, share: Val<'b>, row: Val<'b>) -> Val<'b> {
        self.b.scratch().offset((share * self.tiling.queries() + row) * self.tiling.outcome_floats(), F32)
    }

    fn queries(&self) -> &Dim {
        &self.views[0].shape[1]
    }

    fn keys(&self) -> &Dim {
        &self.views[1].shape[1]
    }

    fn chunks(&self) -> Dim {
        self.keys().div_ceil(self.tiling.chunk_keys())
    }
}

/// Combines as a tree, whose chains are short.
fn pairwise<'b>(values: &[Val<'b>], combine: fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
    match values.split_at(values.len() / 2) {
        ([], only) => only[0],
        (first, second) => combine(pairwise(first, combine), pairwise(second, combine)),
    }
}
