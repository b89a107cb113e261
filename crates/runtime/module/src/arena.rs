//! Places all of a plan's intermediate buffers in one block, sharing space between those that never live together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use crate::plan::{Buffer, Plan};
use crate::{ALIGNMENT, SizeError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arena {
    /// Where each of [`Plan::temporaries`] starts: a multiple of [`ALIGNMENT`].
    pub offsets: Vec<usize>,
    pub bytes: usize,
}

/// Plans the arena of a valid plan for these values of its free dimensions, in `O(n log n)`.
pub fn plan_arena(plan: &Plan, symbols: &[i64]) -> Result<Arena, SizeError> {
    let sizes = plan
        .temporaries
        .iter()
        .map(|size| SizeError::evaluate(size, symbols)?.checked_next_multiple_of(ALIGNMENT).ok_or(SizeError::Overflow));
    let sizes = sizes.collect::<Result<Vec<_>, _>>()?;

    let mut events = Vec::new();
    for (index, lifetime) in lifetimes(plan).into_iter().enumerate() {
        if let Some((first, last)) = lifetime.filter(|_| sizes[index] > 0) {
            events.push((first, Event::Birth(Reverse(sizes[index])), index));
            events.push((last, Event::Death(first), index));
        }
    }
    events.sort_unstable();

    let mut space = Space::default();
    let mut offsets = vec![0; sizes.len()];
    for (_, event, index) in events {
        match event {
            Event::Birth(_) => offsets[index] = space.take(sizes[index])?,
            Event::Death(_) => space.give_back(offsets[index]..offsets[index] + sizes[index]),
        }
    }
    Ok(Arena { offsets, bytes: space.end })
}

/// In the order in which they happen within one step.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// Large buffers choose first.
    Birth(Reverse<usize>),
    /// By step of birth: the buffer written last is the likeliest to be cached, so it is freed last and reused first.
    Death(usize),
}

/// The first and last step that name each temporary.
fn lifetimes(plan: &Plan) -> Vec<Option<(usize, usize)>> {
    let mut lifetimes = vec![None; plan.temporaries.len()];
    for (position, step) in plan.steps.iter().enumerate() {
        for buffer in &step.buffers {
            if let Buffer::Temporary(index) = *buffer {
                lifetimes[index as usize].get_or_insert((position, position)).1 = position;
            }
        }
    }
    lifetimes
}

/// How many of the last freed buffers are presumed to be still in a cache.
const WARM_BUFFERS: usize = 4;
/// A buffer this many times smaller than a warm one leaves it for a buffer that gains more, and does not split it.
const MUCH_SMALLER: usize = 8;

/// The holes in `0..end`. Neighbours are always merged.
#[derive(Default)]
struct Space {
    ends_by_start: BTreeMap<usize, usize>,
    sizes_and_starts: BTreeSet<(usize, usize)>,
    /// The latest first.
    freed: VecDeque<Range<usize>>,
    end: usize,
}

impl Space {
    fn take(&mut self, size: usize) -> Result<usize, SizeError> {
        let (hole, start) = self.warm_fit(size).or_else(|| self.best_fit(size)).unwrap_or_else(|| {
            let last = self.hole_ending_at(self.end).unwrap_or(self.end..self.end);
            (last.clone(), last.start)
        });
        let end = start.checked_add(size).filter(|end| isize::try_from(*end).is_ok()).ok_or(SizeError::Overflow)?;
        self.remove(&hole);
        self.insert(hole.start..start);
        self.insert(end..hole.end);
        self.end = self.end.max(end);
        Ok(start)
    }

    fn give_back(&mut self, buffer: Range<usize>) {
        let before = self.hole_ending_at(buffer.start).unwrap_or(buffer.start..buffer.start);
        let after = self.hole_at(buffer.end).unwrap_or(buffer.end..buffer.end);
        self.remove(&before);
        self.remove(&after);
        self.insert(before.start..after.end);
        self.freed.push_front(buffer);
        self.freed.truncate(WARM_BUFFERS);
    }

    /// A hole around a buffer freed lately, and a start at the hole's nearer end, so that the rest stays in one piece.
    fn warm_fit(&self, size: usize) -> Option<(Range<usize>, usize)> {
        self.freed.iter().filter(|freed| size >= freed.len() / MUCH_SMALLER).find_map(|freed| {
            let hole = self.hole_at(freed.start).filter(|hole| hole.len() >= size)?;
            // The last hole can grow, but only if its upper end stays free.
            let upper = hole.end < self.end && hole.end.saturating_sub(freed.end) < freed.start - hole.start;
            let start = if upper { hole.end - size } else { hole.start };
            Some((hole, start))
        })
    }

    fn best_fit(&self, size: usize) -> Option<(Range<usize>, usize)> {
        self.sizes_and_starts.range((size, 0)..).next().map(|&(size, start)| (start..start + size, start))
    }

    fn hole_at(&self, offset: usize) -> Option<Range<usize>> {
        let (&start, &end) = self.ends_by_start.range(..=offset).next_back()?;
        (offset < end).then_some(start..end)
    }

    fn hole_ending_at(&self, offset: usize) -> Option<Range<usize>> {
        self.hole_at(offset.checked_sub(1)?)
    }

    fn insert(&mut self, hole: Range<usize>) {
        if !hole.is_empty() {
            self.ends_by_start.insert(hole.start, hole.end);
            self.sizes_and_starts.insert((hole.len(), hole.start));
        }
    }

    fn remove(&mut self, hole: &Range<usize>) {
        if self.sizes_and_starts.remove(&(hole.len(), hole.start)) {
            self.ends_by_start.remove(&hole.start);
        }
    }
}
