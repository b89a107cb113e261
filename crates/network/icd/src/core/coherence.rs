//! Where each byte range of a memory object is valid, or will be once the steps named here have ended.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::command::Use;
use super::event::Event;

/// Segments by their start. They cover the object, and equal neighbours are joined.
pub(super) struct Coherence(BTreeMap<usize, Segment>);

#[derive(PartialEq)]
pub(super) enum Source {
    Host,
    /// All that have the bytes, the best last.
    Sites(Vec<usize>),
}

#[derive(Clone)]
struct Segment {
    end: usize,
    /// Bytes that nobody has written are as good at one site as at another.
    is_defined: bool,
    is_on_host: bool,
    copies: Vec<Copy>,
}

#[derive(Clone)]
struct Copy {
    site: usize,
    is_valid: bool,
    /// The step that brings the bytes. Until it has succeeded, the site holds stale ones.
    arrival: Option<Arc<Event>>,
    /// Commands that may still be writing. The program orders them within the site, but a move must wait for them all.
    writers: Vec<Arc<Event>>,
}

impl Coherence {
    pub fn undefined(size: usize) -> Coherence {
        Coherence([(0, Segment { end: size, is_defined: false, is_on_host: false, copies: Vec::new() })].into())
    }

    pub fn on_host(size: usize) -> Coherence {
        Coherence([(0, Segment { end: size, is_defined: true, is_on_host: true, copies: Vec::new() })].into())
    }

    pub fn is_on_host(&self, range: Range<usize>) -> bool {
        self.overlapping(range).all(|(_, segment)| segment.is_on_host || !segment.is_defined)
    }

    /// The parts of `range` that `site` lacks, each with where to get it; `None` if a part is nowhere any more.
    pub fn missing(
        &self,
        range: Range<usize>,
        site: usize,
        is_alive: impl Fn(usize) -> bool,
    ) -> Option<Vec<(Range<usize>, Source)>> {
        let mut missing: Vec<(Range<usize>, Source)> = Vec::new();
        for (start, segment) in self.overlapping(range.clone()) {
            let holders = || segment.copies.iter().filter(|copy| copy.is_usable() && is_alive(copy.site));
            if !segment.is_defined || holders().any(|copy| copy.site == site) {
                continue;
            }
            // A copy that has arrived can be sent on at once. Among such the latest is taken, which spreads the load.
            let mut holders: Vec<_> = holders().collect();
            holders.sort_by_key(|copy| copy.arrival.as_ref().is_none_or(|step| step.outcome().is_some()));
            let source = match segment.is_on_host {
                true => Source::Host,
                false if holders.is_empty() => return None,
                false => Source::Sites(holders.iter().map(|copy| copy.site).collect()),
            };
            let part = start.max(range.start)..segment.end.min(range.end);
            match missing.last_mut() {
                Some((last, from)) if last.end == part.start && *from == source => last.end = part.end,
                _ => missing.push((part, source)),
            }
        }
        Some(missing)
    }

    /// The steps that are still bringing bytes of `range` to `site`.
    pub fn arrivals(&self, range: Range<usize>, site: usize) -> Vec<Arc<Event>> {
        unfinished(self.copies_at(range, site).flat_map(|copy| &copy.arrival))
    }

    pub fn writers(&self, range: Range<usize>, site: usize) -> Vec<Arc<Event>> {
        unfinished(self.copies_at(range, site).flat_map(|copy| &copy.writers))
    }

    /// Notes that `arrival` brings the range to `site`.
    pub fn expect(&mut self, range: Range<usize>, site: usize, arrival: &Arc<Event>) {
        self.change(range, |segment| {
            let copy = segment.copy_at(site);
            (copy.is_valid, copy.arrival) = (true, Some(arrival.clone()));
        });
    }

    /// Notes that `writer` leaves the only valid copy at `site`.
    pub fn write(&mut self, range: Range<usize>, site: usize, writer: &Arc<Event>, kind: Use) {
        let may_move = writer.context.sites.len() > 1;
        self.change(range, |segment| {
            let was_defined = std::mem::replace(&mut segment.is_defined, true);
            segment.is_on_host = false;
            segment.copies.iter_mut().for_each(|copy| copy.is_valid &= copy.site == site);
            let copy = segment.copy_at(site);
            // An overwrite waits for a move that is on its way in, and makes good its failure.
            let outdoes_move = kind == Use::Overwrite && copy.arrival.as_ref().is_some_and(|step| step.queue.is_none());
            if was_defined && !copy.is_valid || outdoes_move {
                copy.arrival = Some(writer.clone());
            }
            copy.is_valid = true;
            if may_move {
                copy.add_writer(writer);
            }
        });
    }

    pub fn discard(&mut self, range: Range<usize>) {
        self.change(range, |segment| {
            (segment.is_defined, segment.is_on_host) = (false, false);
            segment.copies.iter_mut().for_each(|copy| copy.is_valid = false);
        });
    }

    fn overlapping(&self, range: Range<usize>) -> impl Iterator<Item = (usize, &Segment)> {
        let first = self.0.range(..=range.start).next_back().map_or(0, |(&start, _)| start);
        self.0.range(first..range.end).map(|(&start, segment)| (start, segment))
    }

    fn copies_at(&self, range: Range<usize>, site: usize) -> impl Iterator<Item = &Copy> {
        self.overlapping(range).flat_map(|(_, segment)| &segment.copies).filter(move |copy| copy.site == site)
    }

    fn change(&mut self, range: Range<usize>, mut change: impl FnMut(&mut Segment)) {
        self.split_at(range.start);
        self.split_at(range.end);
        for (_, segment) in self.0.range_mut(range.clone()) {
            segment.tidy();
            change(segment);
        }
        if self.0.len() > 1 {
            self.join_around(range);
        }
    }

    fn split_at(&mut self, at: usize) {
        if let Some((_, segment)) = self.0.range_mut(..at).next_back().filter(|(_, segment)| segment.end > at) {
            let rest = segment.clone();
            segment.end = at;
            self.0.insert(at, rest);
        }
    }

    fn join_around(&mut self, range: Range<usize>) {
        let starts: Vec<usize> = self.0.range(range.start..=range.end).map(|(&start, _)| start).collect();
        for start in starts {
            let mut pair = self.0.range_mut(..=start).rev().map(|(_, segment)| segment);
            let (Some(later), Some(earlier)) = (pair.next(), pair.next()) else { continue };
            earlier.tidy();
            later.tidy();
            if earlier.is_like(later) {
                earlier.end = later.end;
                self.0.remove(&start);
            }
        }
    }
}

impl Segment {
    fn copy_at(&mut self, site: usize) -> &mut Copy {
        let index = self.copies.iter().position(|copy| copy.site == site).unwrap_or_else(|| {
            self.copies.push(Copy { site, is_valid: false, arrival: None, writers: Vec::new() });
            self.copies.len() - 1
        });
        &mut self.copies[index]
    }

    /// Forgets the steps that have ended, and the copies that hold nothing.
    fn tidy(&mut self) {
        self.copies.retain_mut(|copy| {
            copy.is_valid = copy.is_usable();
            copy.arrival.take_if(|arrival| arrival.outcome().is_some());
            // Thousands may be waiting in a queue that is out of order, so they are not all looked at each time.
            if copy.writers.len() < 8 || copy.writers.len().is_power_of_two() {
                copy.writers.retain(|writer| writer.outcome().is_none());
            }
            copy.is_valid || copy.arrival.is_some()
        });
    }

    fn is_like(&self, other: &Segment) -> bool {
        let ids = |copy: &Copy| (copy.site, copy.is_valid, copy.arrival.as_ref().map(|arrival| arrival.id));
        let is_same = |(a, b): (&Copy, &Copy)| {
            ids(a) == ids(b) && a.writers.iter().map(|writer| writer.id).eq(b.writers.iter().map(|writer| writer.id))
        };
        (self.is_defined, self.is_on_host, self.copies.len())
            == (other.is_defined, other.is_on_host, other.copies.len())
            && self.copies.iter().zip(&other.copies).all(is_same)
    }
}

impl Copy {
    fn is_usable(&self) -> bool {
        self.is_valid && !self.arrival.as_ref().is_some_and(|arrival| matches!(arrival.outcome(), Some(Err(_))))
    }

    fn add_writer(&mut self, writer: &Arc<Event>) {
        let in_order_queue =
            |event: &Event| event.queue.as_ref().filter(|queue| queue.is_in_order()).map(|queue| queue.id);
        // In a queue that is in order, a command's end stands for the ends of those before it.
        self.writers.pop_if(|last| in_order_queue(last).is_some_and(|queue| Some(queue) == in_order_queue(writer)));
        self.writers.push(writer.clone());
    }
}

fn unfinished<'a>(events: impl Iterator<Item = &'a Arc<Event>>) -> Vec<Arc<Event>> {
    let mut events: Vec<_> = events.filter(|event| event.outcome().is_none()).cloned().collect();
    events.sort_unstable_by_key(|event| event.id);
    events.dedup_by_key(|event| event.id);
    events
}
