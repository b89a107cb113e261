//! One worker's part of a step.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// The tasks that nobody has taken yet. Both ends are in one word, so that owner and thieves never take the same one.
#[derive(Default)]
pub(super) struct Share(AtomicU64);

impl Share {
    /// The `worker`-th of `workers` contiguous, near-equal parts of `0..tasks`.
    pub fn part(tasks: u32, worker: usize, workers: usize) -> Range<u32> {
        let boundary = |worker: usize| (u64::from(tasks) * worker as u64).div_ceil(workers as u64) as u32;
        boundary(worker)..boundary(worker + 1)
    }

    /// Whoever takes one of `tasks` also sees all that this thread has written.
    pub fn fill(&self, tasks: Range<u32>) {
        self.0.store(pack(tasks), Ordering::Release);
    }

    pub fn take_first(&self) -> Option<u32> {
        self.take(|tasks| tasks.start + 1..tasks.end).map(|tasks| tasks.start)
    }

    pub fn take_last(&self) -> Option<u32> {
        self.take(|tasks| tasks.start..tasks.end - 1).map(|tasks| tasks.end - 1)
    }

    /// Returns the range from before `shrink`, unless it was empty.
    fn take(&self, shrink: impl Fn(Range<u32>) -> Range<u32>) -> Option<Range<u32>> {
        let update = |word| Some(unpack(word)).filter(|tasks| !tasks.is_empty()).map(&shrink).map(pack);
        self.0.fetch_update(Ordering::Acquire, Ordering::Relaxed, update).ok().map(unpack)
    }
}

fn pack(tasks: Range<u32>) -> u64 {
    u64::from(tasks.end) << 32 | u64::from(tasks.start)
}

fn unpack(word: u64) -> Range<u32> {
    word as u32..(word >> 32) as u32
}
