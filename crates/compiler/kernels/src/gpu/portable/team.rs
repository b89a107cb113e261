//! Deals items of work to teams of threads, and combines what a team's members hold.

use kernway_base::{DType, Dim, GpuLevel};
use kernway_graph::Knobs;
use kernway_kir::{Builder, Type, Val};

use super::vectors::is_below;
use crate::gpu::Gpu;
use crate::template::fold::Fold;
use crate::template::loops::div_rem;
use crate::template::typical;

pub(super) const WARP: usize = 32;
/// Larger blocks are no faster, and leave each thread too few registers.
const MAX_THREADS: usize = 256;
/// Enough threads on a multiprocessor to hide the latency of memory.
const RESIDENT_THREADS: usize = 1024;
/// The most values that a thread combines from shared memory between two barriers.
const MAX_RADIX: usize = 16;

/// A power of two.
pub(super) fn largest_block(gpu: &Gpu) -> usize {
    1 << gpu.threads.min(MAX_THREADS).ilog2()
}

/// Threads of one block that work on the same item. `size` and `spacing` are powers of two.
#[derive(Clone, Copy)]
pub(super) struct Team {
    pub size: usize,
    /// How far apart the members are. The threads between them belong to the next items' teams.
    pub spacing: usize,
    /// In the block.
    pub threads: usize,
    has_shuffles: bool,
    has_ptx: bool,
}

/// A thread's place among the teams.
pub(super) struct Seat<'b> {
    pub item: Val<'b>,
    pub member: Val<'b>,
    /// False in the teams that fill up the last block, which must still reach every barrier.
    pub is_active: Val<'b>,
}

impl Team {
    pub(super) fn new(gpu: &Gpu, size: usize, spacing: usize, threads: usize) -> Team {
        let has_shuffles = gpu.level != GpuLevel::OpenCl && threads >= WARP;
        Team { size, spacing, threads, has_shuffles, has_ptx: matches!(gpu.level, GpuLevel::Cuda(_)) }
    }

    /// One thread for each item.
    pub(super) fn solo(gpu: &Gpu, items: &Dim) -> Team {
        Team::sharing(gpu, items, &1.into(), 1, 1)
    }

    /// Teams for items of `steps` each: of `least` members, or more if that is what fills the device.
    pub(super) fn sharing(gpu: &Gpu, items: &Dim, steps: &Dim, least: usize, spacing: usize) -> Team {
        let (largest, items) = (largest_block(gpu), typical(items));
        let spacing = spacing.min(items.next_power_of_two()).min(largest);
        let filling = (gpu.processors * RESIDENT_THREADS).div_ceil(items).max(least);
        let size = filling.min(typical(steps)).next_power_of_two().min(largest / spacing);
        // Little work goes in small blocks, so that it reaches every multiprocessor.
        let wavefront = if let GpuLevel::Hip(gfx) = gpu.level { gfx.wavefront() } else { WARP };
        let smallest = if size == 1 { wavefront } else { 2 * WARP };
        let spreading = 1 << (items * size / (2 * gpu.processors)).max(smallest).ilog2();
        Team::new(gpu, size, spacing, largest.min(spreading).max(size * spacing))
    }

    /// With the size and the block that the tuner chose, for items of `steps` each.
    pub(super) fn tuned(self, gpu: &Gpu, knobs: &Knobs, steps: &Dim) -> Team {
        let largest = largest_block(gpu);
        let powers = |least: usize, most: usize| (least.ilog2()..=most.ilog2()).map(|power| 1 << power);
        let most = typical(steps).next_power_of_two().min(largest / self.spacing);
        let size = knobs.pick("team", self.size, powers((self.size / 4).max(1), most));
        let least = size * self.spacing;
        let threads = knobs.pick("threads", self.threads.max(least), powers(least.max(WARP), largest));
        Team::new(gpu, size, self.spacing, threads)
    }

    pub(super) fn tasks(self, items: &Dim) -> Dim {
        items.div_ceil(self.threads / self.size)
    }

    pub(super) fn seat<'b>(self, b: &'b Builder, items: &Dim) -> Seat<'b> {
        let teams = self.threads / self.size;
        let (rest, neighbour) = div_rem(b.thread(), self.spacing);
        let (bundle, member) = div_rem(rest, self.size);
        let local = match () {
            () if self.size == 1 => b.thread(),
            () if teams == self.spacing => neighbour,
            () => bundle * self.spacing + neighbour,
        };
        let item = b.task() * teams + local;
        Seat { item, member, is_active: is_below(item, items, teams) }
    }

    /// What [`Team::combine`] needs at the start of scratch memory.
    pub(super) fn scratch_bytes(self, ty: Type) -> usize {
        let is_in_warp = self.can_shuffle(ty) && self.size * self.spacing <= WARP;
        if self.size == 1 || is_in_warp { 0 } else { self.threads * ty.lanes() * ty.dtype().size() }
    }

    /// Gives each member the combination of all members' values, lane by lane. The whole block must call it.
    pub(super) fn combine<'b>(self, mut value: Val<'b>, combine: impl Fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
        let (b, ty, end) = (value.builder, value.ty, self.size * self.spacing);
        let mut distance = self.spacing;
        while distance < end.min(WARP) && self.can_shuffle(ty) {
            value = combine(value, swap_in_warp(value, distance, self.has_ptx));
            distance *= 2;
        }
        let place = |thread: Val<'b>| b.scratch().offset(thread * ty.lanes(), ty.dtype());
        while distance < end {
            let radix = (end / distance).min(MAX_RADIX);
            place(b.thread()).store(value, None);
            b.barrier();
            let first = b.thread() & b.int(!(((radix - 1) * distance) as i64));
            let part = |position: usize| place(first + position * distance).load(ty, None);
            value = (1..radix).fold(part(0), |all, position| combine(all, part(position)));
            b.barrier();
            distance *= radix;
        }
        value
    }

    fn can_shuffle(self, ty: Type) -> bool {
        self.has_shuffles && matches!(ty.dtype(), DType::F32 | DType::I32)
    }
}

impl<'b> Seat<'b> {
    /// The step that this member takes in a round, and whether there is such a step.
    pub(super) fn step(&self, team: Team, round: Val<'b>, steps: &Dim) -> (Val<'b>, Val<'b>) {
        let step = round * team.size + self.member;
        let is_whole = round
            .as_const()
            .zip(steps.as_const())
            .is_some_and(|(round, steps)| (round + 1) * team.size as i64 <= steps);
        (step, if is_whole { self.is_active } else { self.is_active & is_below(step, steps, team.size) })
    }

    /// Folds this member's share of `steps`. `element` is also told whether the step exists.
    pub(super) fn fold(
        &self,
        team: Team,
        fold: Fold,
        ty: Type,
        steps: &Dim,
        element: impl Fn(Val<'b>, Val<'b>) -> Val<'b>,
    ) -> Val<'b> {
        fold.over(ty, self.item.builder.index(&steps.div_ceil(team.size)), |round| {
            let (step, exists) = self.step(team, round, steps);
            exists.select(element(step, exists), fold.identity())
        })
    }
}

/// The value of the thread whose number differs in the bit `distance`.
fn swap_in_warp(value: Val<'_>, distance: usize, has_ptx: bool) -> Val<'_> {
    let b = value.builder;
    let swapped = (0..value.lanes()).map(|lane| {
        if !has_ptx {
            return lane_of(value, lane).swap(distance);
        }
        let cell = b.cell(lane_of(value, lane));
        b.ptx(&format!("shfl.sync.bfly.b32 %0, %0, {distance}, 31, 0xffffffff;"), &[cell], &[]);
        cell.get()
    });
    b.vector(&swapped.collect::<Vec<_>>())
}

pub(super) fn lane_of(vector: Val<'_>, lane: usize) -> Val<'_> {
    if vector.lanes() == 1 { vector } else { vector.shuffle([lane]) }
}
