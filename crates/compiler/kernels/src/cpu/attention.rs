//! Fused attention. A task takes one head and a block of queries, one query to a lane, so that softmax never has to
//! reduce across lanes and the scores never leave the cache.

use kernway_base::{DType::F32, Dim};
use kernway_kir::{Builder, Cache, Type, Val};

use super::loops::{CHAINS, Lanes, div_rem, unrolled};
use super::site::Site;
use super::tile::{RowTiles, SCALAR, Tile};
use super::{Cpu, Launch, knob, math, typical};
use crate::fusion::{Formula, Group, View};

const UNROLL: usize = 4;

struct Task<'a, 'b> {
    b: &'b Builder,
    cpu: &'a Cpu,
    batch: Val<'b>,
    head: Val<'b>,
    first_query: Val<'b>,
    /// How many queries a block holds, and how many of this one's exist.
    block: usize,
    queries: Val<'b>,
    keys: Dim,
    /// In scratch memory, each a row of `block` floats: one for each key, then one for each feature of a query.
    scores: Val<'b>,
    features: Val<'b>,
    /// The reciprocal of each query's sum of weights.
    scales: Val<'b>,
}

/// The operands are queries, keys, values and an optional bias `[batch, heads, keys, queries]`.
pub(super) fn attention(
    b: &Builder,
    group: &Group,
    cpu: &Cpu,
    operands: &[Formula],
    scale: f32,
    nan_to_zero: bool,
) -> Launch {
    let [q, k, v] = [0, 1, 2].map(|position| operands[position].view());
    let [batches, queries, heads, depth] = [0, 1, 2, 3].map(|axis| &q.shape[axis]);
    let (keys, lanes) = (&k.shape[1], cpu.level.lanes());
    // Softmax takes a row of scores as one vector, which needs a power of two.
    let vectors = cpu.tile_vectors(typical(keys), typical(queries));
    let block = lanes * if vectors == 3 { 2 } else { vectors };
    let blocks = queries.div_ceil(block);

    let (rest, query_block) = div_rem(b.task(), &blocks);
    let (batch, head) = div_rem(rest, heads);
    let first_query = query_block * block;
    let task = Task {
        b,
        cpu,
        batch,
        head,
        first_query,
        block,
        queries: if queries.modulo(block).is(0) { b.index(block) } else { (b.index(queries) - first_query).min(block) },
        keys: keys.clone(),
        scales: b.scratch(),
        features: b.scratch().offset(block, F32),
        scores: b.scratch().offset(&((depth + 1) * block), F32),
    };
    task.transpose_queries(&q, scale);
    task.score(&k);
    // While it exponentiates, a task fetches its share of the next head's keys and values, and the next queries.
    let out = View { slot: 0, at: group.destination.clone(), shape: group.result.shape.clone() };
    task.softmax(operands.get(3).map(Formula::view).as_ref(), |key| {
        if knob("AP", 1) == 0 {
            return;
        }
        let progress = query_block * keys + key;
        for view in [&k, &v] {
            let (row, feature) = div_rem(div_rem(progress * &view.shape[3], &blocks).0, &view.shape[3]);
            Site::scalar(b, vec![batch, row, head + 1, feature]).address(view).prefetch(Cache::L2);
        }
        for (view, ahead) in [(&q, block), (&out, 0)] {
            let (row, feature) = div_rem(div_rem(key * &(&view.shape[3] * block), keys).0, &view.shape[3]);
            task.row(first_query + ahead + row, feature).address(view).prefetch(Cache::L2);
        }
    });
    task.mix(group, &v, nan_to_zero);
    Launch {
        tasks: batches * heads * blocks,
        scratch_bytes: (depth + keys + 1) * (block * F32.size()),
        flops: batches * heads * queries * keys * (depth + &v.shape[3]) * 2,
    }
}

impl<'b> Task<'_, 'b> {
    fn transpose_queries(&self, q: &View, scale: f32) {
        let (b, lanes) = (self.b, self.cpu.level.lanes());
        b.step_by(0, self.block, lanes, |first| {
            // Lanes past the last query repeat it.
            let query = |lane: usize| self.first_query + (first + lane).min(self.queries - 1);
            let rows: Vec<_> = (0..lanes).map(|lane| self.row(query(lane), b.int(0)).address(q)).collect();
            b.repeat(&q.shape[3], |feature| {
                let column: Vec<_> =
                    rows.iter().map(|row| row.offset(feature * &q.at.strides[3], F32).load(SCALAR, None)).collect();
                self.features
                    .offset(feature * self.block + first, F32)
                    .store(b.vector(&column) * f64::from(scale), None);
            });
        });
    }

    fn score(&self, k: &View) {
        let (b, lanes) = (self.b, self.cpu.level.lanes());
        let vectors = self.block / lanes;
        let tiles = RowTiles::new(&self.keys, self.cpu.tile_rows(vectors));
        tiles.for_each(b.int(0), b.index(&tiles.count), |_, first_key, height| {
            let tile = Tile::zeros(b, self.cpu, height, vectors);
            unrolled(b, b.int(0), b.index(&k.shape[3]), UNROLL, |feature, _| {
                tile.accumulate(
                    |row| self.row(first_key + row, feature).read(k, None),
                    |vector| {
                        self.features.offset(feature * self.block + vector * lanes, F32).load(self.cpu.vector(), None)
                    },
                );
            });
            tile.for_each(|row, vector, sum| {
                self.score_row(first_key + row).offset(vector * lanes, F32).store(sum.get(), None)
            });
        });
    }

    fn softmax(&self, bias: Option<&View>, fetch: impl Fn(Val<'b>)) {
        let (b, row) = (self.b, Type::vector(F32, self.block));
        // A NaN score is passed over here, but still reaches the sum below.
        let highest = b.cell(b.number(row, f64::NEG_INFINITY));
        b.repeat(&self.keys, |key| {
            let mut scores = self.score_row(key).load(row, None);
            if let Some(bias) = bias {
                let point = [self.batch, self.head, key, self.first_query];
                scores = scores
                    + Site::along(&point, 3, self.first_query, Lanes::first(self.block, self.queries)).read(bias, None);
                self.score_row(key).store(scores, None);
            }
            highest.set(scores.max(highest.get()));
        });
        let (highest, sum) = (highest.get(), b.cell(b.bits(row, 0)));
        let (lanes, vectors) = (self.cpu.level.lanes(), self.block / self.cpu.level.lanes());
        let parts: Vec<_> = (0..vectors).map(|vector| highest.shuffle(vector * lanes..(vector + 1) * lanes)).collect();
        let exponentiate = |first_key: Val<'b>, keys: usize| {
            fetch(first_key);
            b.interleave(keys * vectors, |copy| {
                let place = self.score_row(first_key).offset(copy * lanes, F32);
                place
                    .store(math::exp_of_nonpositive(place.load(self.cpu.vector(), None) - parts[copy % vectors]), None);
            });
        };
        let (keys, at_once) = (b.index(&self.keys), knob("AI", CHAINS).div_ceil(vectors));
        b.step_by(0, keys - keys % at_once, at_once, |key| exponentiate(key, at_once));
        b.step_by(keys - keys % at_once, keys, 1, |key| exponentiate(key, 1));
        b.repeat(keys, |key| sum.set(sum.get() + self.score_row(key).load(row, None)));
        // The highest score weighs 1, so the sum is less only when there are no keys.
        let one = highest.like(1);
        self.scales.store(one / one.max(sum.get()), None);
    }

    fn mix(&self, group: &Group, v: &View, nan_to_zero: bool) {
        let (b, lanes, features) = (self.b, self.cpu.level.lanes(), &v.shape[3]);
        let vectors =
            if features.as_const().is_some() { self.cpu.tile_vectors(self.block, typical(features)) } else { 1 };
        let tiles = RowTiles::new(&self.block.into(), self.cpu.tile_rows(vectors));
        let panel = |first_feature: Val<'b>, count: Val<'b>| {
            let vectors = count.as_const().map_or(1, |count| (count as usize).div_ceil(lanes));
            let site = |row: Val<'b>, vector: usize| {
                let point = [self.batch, row, self.head, first_feature];
                Site::along(&point, 3, first_feature + vector * lanes, Lanes::first(lanes, count - vector * lanes))
            };
            tiles.for_each(b.int(0), b.index(&tiles.count), |_, first, height| {
                b.when(first.less(self.queries), || {
                    let tile = Tile::zeros(b, self.cpu, height, vectors);
                    unrolled(b, b.int(0), b.index(&self.keys), UNROLL, |key, _| {
                        let weight = |row| self.score_row(key).offset(first + row, F32).load(SCALAR, None);
                        tile.accumulate(weight, |vector| site(key, vector).read(v, None));
                    });
                    tile.for_each(|row, vector, sum| {
                        b.when((first + row).less(self.queries), || {
                            let scale = self.scales.offset(first + row, F32).load(SCALAR, None);
                            let value = sum.get() * scale;
                            let value = if nan_to_zero { scale.equals(scale).select(value, 0) } else { value };
                            site(self.first_query + first + row, vector).finish(group, Some(value));
                        });
                    });
                });
            });
        };
        let (features, width) = (b.index(features), vectors * lanes);
        let rest = features % width;
        b.step_by(0, features - rest, width, |first| panel(first, b.index(width)));
        b.when(rest.greater(0), || panel(features - rest, rest));
    }

    /// One feature of one query, key or value of this task's head.
    fn row(&self, position: Val<'b>, feature: Val<'b>) -> Site<'b> {
        Site::scalar(self.b, vec![self.batch, position, self.head, feature])
    }

    fn score_row(&self, key: Val<'b>) -> Val<'b> {
        self.scores.offset(key * self.block, F32)
    }
}
