//! Brings a command's data to its site: each move is a step of its own.

use std::ops::Range;
use std::sync::Arc;

use kernway_base::{TraceEvent, TraceKind};
use kernway_calls::*;
use kernway_link::Key;
use kernway_wire::opencl::commands::Part;
use kernway_wire::opencl::{Id, Request};

use super::{Graph, Need, Stage, Step, Work};
use crate::core::coherence::Source;
use crate::core::command::{Access, Command, Use};
use crate::core::context::Site;
use crate::core::event::{Event, Failure};
use crate::core::host::HostSpan;
use crate::core::memory::{Memory, View};
use crate::core::node::LOST;
use crate::core::{Result, lock};

#[derive(Clone, Copy)]
pub enum Route {
    /// Each holds the id of the step that connects, which then names the link.
    Connecting(Id),
    Direct(Id),
    /// Through the client.
    Relay,
}

pub struct Move {
    pub view: View,
    pub from: usize,
    /// The other sites that had the bytes, the best last. A later write elsewhere makes their copies stale only for
    /// later commands.
    spares: Vec<Holder>,
}

/// A site that has a move's bytes once these steps have ended, all of which were let go before the move.
struct Holder {
    site: usize,
    arrivals: Vec<Arc<Event>>,
    writers: Vec<Arc<Event>>,
}

impl Step {
    pub(super) fn has_another_source(&self) -> bool {
        self.stage == Stage::Planned
            && !self.home().node.is_lost()
            && self.moves.as_ref().is_some_and(|moved| !moved.spares.is_empty())
    }
}

impl Move {
    pub fn source(&self) -> &Site {
        &self.view.memory.context.sites[self.from]
    }
}

impl Graph {
    pub(super) fn plan(&mut self, step: &mut Step) {
        step.stage = Stage::Planned;
        let Some(command) = step.command() else { return };
        let accesses = command.accesses();
        let is_on_host = |access: &Access| lock(&access.root.coherence).is_on_host(access.range.clone());
        if matches!(command, Command::Refresh { .. }) && accesses.iter().all(is_on_host) {
            step.work = Work::Command(Command::Pass);
            return;
        }
        // Nothing is marked as written until it is certain that all the data can be had.
        if let Err(code) = accesses.iter().try_for_each(|access| self.provide(step, access)) {
            step.failure = Some(Failure::fault(code));
            return;
        }
        for Access { root, range, kind } in accesses {
            if let Some(command) = step.command().filter(|_| root.flags & CL_MEM_USE_HOST_PTR != 0) {
                root.unread.note(command, kind);
            }
            match kind {
                Use::Read => {}
                Use::Update | Use::Overwrite => lock(&root.coherence).write(range, step.site, &step.event, kind),
                Use::Discard => lock(&root.coherence).discard(range),
            }
        }
    }

    /// Has `step` wait until the bytes are at its site, and until nothing else is on its way into them.
    fn provide(&mut self, step: &mut Step, Access { root, range, kind }: &Access) -> Result<()> {
        let needs_contents = matches!(kind, Use::Read | Use::Update);
        if needs_contents {
            let sites = &root.context.sites;
            let missing = lock(&root.coherence).missing(range.clone(), step.site, |site| !sites[site].node.is_lost());
            let Some(missing) = missing else {
                root.context.report("a command needs a memory object whose only copy was lost");
                return Err(LOST);
            };
            for (range, source) in missing {
                self.start_move(root, range, source, step.site)?;
            }
        }
        let arrivals = lock(&root.coherence).arrivals(range.clone(), step.site);
        for arrival in arrivals {
            self.follow(step, &arrival, if needs_contents { Need::Success } else { Need::End });
        }
        Ok(())
    }

    fn start_move(&mut self, root: &Arc<Memory>, range: Range<usize>, source: Source, to: usize) -> Result<()> {
        let part = Part::Bytes { offset: range.start, size: range.len() };
        let view = if root.image.is_some() { root.whole() } else { View { memory: root.clone(), part } };
        let event = Event::new(root.context.clone(), None, CL_COMMAND_MIGRATE_MEM_OBJECTS);
        let mut step = Step::new(event.clone(), to, Work::Fetch, Stage::Planned);
        let mut coherence = lock(&root.coherence);
        match source {
            Source::Host => step.work = Work::Command(Command::Write { from: view.on_host()?, to: view }),
            Source::Sites(sites) => {
                let holder = |site| Holder {
                    site,
                    arrivals: coherence.arrivals(range.clone(), site),
                    writers: coherence.writers(range.clone(), site),
                };
                step.moves = Some(Move { view, from: to, spares: sites.into_iter().map(holder).collect() });
            }
        }
        for earlier in coherence.arrivals(range.clone(), to) {
            self.follow(&mut step, &earlier, Need::End);
        }
        coherence.expect(range, to, &event);
        self.weight += step.weight;
        self.draw_from_next(step);
        Ok(())
    }

    /// Starts a move, or starts it again, from the best site that has not been tried.
    pub(super) fn draw_from_next(&mut self, mut step: Box<Step>) {
        if let Some(moved) = &mut step.moves
            && let Some(Holder { site, arrivals, writers }) = moved.spares.pop()
        {
            moved.from = site;
            (step.work, step.failure) = (Work::Fetch, None);
            let context = step.event.context.clone();
            if context.sites[site].node.is_lost() {
                step.failure = Some(Failure::fault(LOST));
            } else if let Route::Connecting(link) = self.route(&step, &context.sites[site]) {
                self.follow_id(&mut step, link, Need::End);
            }
            arrivals.iter().for_each(|arrival| self.follow(&mut step, arrival, Need::Success));
            writers.iter().for_each(|writer| self.follow(&mut step, writer, Need::End));
        }
        self.put_back(step);
    }

    /// How the step's node gets bytes from `source`. The first time, the two are given a ticket to connect with.
    pub(super) fn route(&mut self, step: &Step, source: &Site) -> Route {
        let (puller, source) = (&step.home().node, &source.node);
        let pair = (puller.id, source.id);
        if let Some(&route) = self.routes.get(&pair) {
            return route;
        }
        let event = Event::new(step.event.context.clone(), None, CL_COMMAND_MARKER);
        let (id, ticket) = (event.id, Key::random());
        source.post(&Request::ExpectPeer { ticket: ticket.clone() });
        puller.post(&Request::ConnectPeer { id, address: source.address.to_string(), ticket });
        self.steps.insert(id, Step::new(event, step.site, Work::Connect(pair), Stage::Sent));
        self.in_flight += 1;
        self.has_posted = true;
        *self.routes.entry(pair).or_insert(Route::Connecting(id))
    }

    /// Makes of a fetch a read at its source and a write at its own site.
    pub(super) fn relay(&mut self, mut step: Box<Step>) {
        let Some(Move { view, from, .. }) = &step.moves else { return };
        let (view, from, size) = (view.clone(), *from, view.part.packed_bytes());
        let Some(bytes) = HostSpan::allocate([size, 1, 1], [size; 2]) else {
            return self.end(step, Err(Failure::fault(CL_OUT_OF_HOST_MEMORY)));
        };
        let event = Event::new(step.event.context.clone(), None, CL_COMMAND_READ_BUFFER);
        let read = Command::Read { from: view.clone(), to: bytes.clone() };
        self.add(Step::new(event.clone(), from, Work::Command(read), Stage::Planned));
        step.work = Work::Command(Command::Write { to: view, from: bytes });
        self.follow(&mut step, &event, Need::Success);
        self.put_back(step);
    }
}

/// Puts a move that has ended on the timeline.
pub fn record_move(step: &Step, moved: &Move, end_ns: u64) {
    kernway_tracer::record(|| {
        let (from, to) = (moved.source().node.address.to_string(), step.home().node.address.to_string());
        let route = if matches!(step.work, Work::Fetch) { "node to node" } else { "through the client" };
        TraceEvent {
            kind: TraceKind::Move,
            name: format!("{from} to {to}"),
            place: to.clone(),
            track: format!("moves from {from}"),
            queued_ns: step.event.queued_ns,
            submitted_ns: step.sent_ns,
            start_ns: step.sent_ns,
            end_ns,
            bytes: moved.view.part.packed_bytes() as u64,
            details: vec![("from".into(), from), ("to".into(), to), ("route".into(), route.into())],
        }
    });
}
