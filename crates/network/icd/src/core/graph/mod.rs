//! The graph of all commands that have not ended, on every node.
//!
//! A command is held here until each one that it follows has ended, or has been sent to the same site. User events and
//! edges between sites never reach a node, so whatever has been sent ends with no more help from the program. Only when
//! a command is let go do we decide where its data is: by then all that the program ordered before it, by any means,
//! has been let go too. It may then also wait for any command that was let go earlier, and cannot deadlock by that.

mod edges;
mod plan;
mod send;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kernway_calls::*;
use kernway_wire::opencl::Id;
use kernway_wire::opencl::commands::Completion;

use super::command::Command;
use super::context::Site;
use super::event::{Event, Failure, Outcome};
use super::host::HostSpan;
use super::node::{LOST, Node};
use super::queue::Queue;
use super::{Result, flushing, lock};
use edges::{Edge, Need};
use plan::{Move, Route};

/// The weight of commands past which enqueueing waits: some 50,000 launches.
const WEIGHT_LIMIT: usize = 64 << 20;
/// The bytes of new objects that the client keeps for one queue's commands, past which a command with more waits.
const KEPT_LIMIT: usize = 256 << 20;

static GRAPH: LazyLock<Mutex<Graph>> = LazyLock::new(Mutex::default);
static CHANGED: Condvar = Condvar::new();

#[derive(Default)]
struct Graph {
    steps: HashMap<Id, Box<Step>>,
    /// Steps that wait for nothing, or have failed.
    ready: VecDeque<Id>,
    /// How each node, the first of a pair, gets bytes from another.
    routes: HashMap<(Id, Id), Route>,
    /// The host's addresses that sent commands will write.
    host_writes: BTreeMap<Id, Range<usize>>,
    weight: usize,
    in_flight: usize,
    sleepers: usize,
    has_posted: bool,
}

struct Step {
    event: Arc<Event>,
    site: usize,
    work: Work,
    stage: Stage,
    blockers: usize,
    dependents: Vec<Edge>,
    /// Sent commands that the node must order this one after, and whether its queue orders it after another.
    after: Vec<Id>,
    is_behind: bool,
    failure: Option<Failure>,
    weight: usize,
    /// Its part of its queue's `kept_bytes`.
    kept_bytes: usize,
    sent_ns: u64,
    /// Set if the step brings bytes from another site.
    moves: Option<Move>,
}

enum Work {
    User,
    Command(Command),
    /// The move, pulled from node to node.
    Fetch,
    Connect((Id, Id)),
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Waits for what the program put before it.
    Ordered,
    /// Waits for its data.
    Planned,
    Uploading,
    Sent,
}

impl Step {
    fn new(event: Arc<Event>, site: usize, work: Work, stage: Stage) -> Box<Step> {
        let weight = if let Work::Command(command) = &work { command.weight() } else { 0 };
        let (blockers, dependents, after, is_behind, failure, sent_ns, moves) = Default::default();
        Box::new(Step {
            event,
            site,
            work,
            stage,
            blockers,
            dependents,
            after,
            is_behind,
            failure,
            weight,
            kept_bytes: 0,
            sent_ns,
            moves,
        })
    }

    fn home(&self) -> &Site {
        &self.event.context.sites[self.site]
    }

    /// A step that fails once it is planned still waits for its moves: they may be reading the program's memory, or
    /// writing what later steps will. Only a move to a lost node does neither.
    fn is_ready(&self) -> bool {
        let awaits_moves =
            || self.stage == Stage::Planned && (self.event.queue.is_some() || !self.home().node.is_lost());
        self.blockers == 0 || self.failure.is_some() && !awaits_moves()
    }

    fn command(&self) -> Option<&Command> {
        if let Work::Command(command) = &self.work { Some(command) } else { None }
    }
}

pub(super) fn submit(queue: &Arc<Queue>, kind: cl_command_type, command: Command, after: &[Arc<Event>]) -> Arc<Event> {
    let mut graph = lock(&GRAPH);
    // Made under the lock, so that ids follow the order of the queue.
    let event = Event::new(queue.context.clone(), Some(queue.clone()), kind);
    let earlier = queue.open(&event, &command, !after.is_empty());
    let kept_bytes = command.accesses().iter().map(|access| access.root.newly_kept_bytes()).sum();
    let keeps_too_much = kept_bytes > 0 && queue.kept_bytes.fetch_add(kept_bytes, Relaxed) > KEPT_LIMIT;
    let mut step = Step::new(event.clone(), queue.site, Work::Command(command), Stage::Ordered);
    step.kept_bytes = kept_bytes;
    earlier.for_each(|earlier| graph.follow_id(&mut step, earlier, Need::Success));
    for earlier in after {
        if earlier.queue.is_none() && earlier.outcome().is_none() {
            graph.steps.entry(earlier.id).or_insert_with(|| Step::new(earlier.clone(), 0, Work::User, Stage::Ordered));
        }
        graph.follow(&mut step, earlier, Need::Success);
    }
    graph.add(step);
    graph.run();
    let is_far_ahead = graph.weight > WEIGHT_LIMIT;
    drop(graph);
    if is_far_ahead {
        hold_back();
    }
    if keeps_too_much {
        flushing::flush_all();
        drop(sleep_until(|graph| queue.kept_bytes.load(Relaxed) <= KEPT_LIMIT + kept_bytes || graph.in_flight == 0));
    }
    event
}

/// Slows a program that is far ahead of its devices.
fn hold_back() {
    flushing::flush_all();
    // With nothing in flight all waits for a user event, which this very thread may be about to set.
    let excess =
        sleep_until(|graph| graph.weight < WEIGHT_LIMIT / 2 || graph.in_flight == 0).weight / (4 * WEIGHT_LIMIT);
    std::thread::sleep(Duration::from_micros(100 * excess.pow(3) as u64));
}

pub(super) fn end_user_event(event: &Arc<Event>, outcome: Outcome) -> Result<()> {
    let mut graph = lock(&GRAPH);
    if event.outcome().is_some() {
        return Err(CL_INVALID_OPERATION);
    }
    match graph.steps.remove(&event.id) {
        Some(step) => graph.end(step, outcome),
        None => event.end(outcome),
    }
    graph.run();
    Ok(())
}

/// Whether some command has yet to be sent, which any node's report may bring about.
pub(super) fn holds_commands() -> bool {
    let graph = lock(&GRAPH);
    graph.steps.len() > graph.in_flight
}

pub(super) fn wait_until(is_done: impl Fn() -> bool) {
    if !is_done() {
        drop(sleep_until(|_| is_done()));
    }
}

fn sleep_until(is_done: impl Fn(&Graph) -> bool) -> MutexGuard<'static, Graph> {
    let mut graph = lock(&GRAPH);
    graph.sleepers += 1;
    graph = CHANGED.wait_while(graph, |graph| !is_done(graph)).unwrap_or_else(PoisonError::into_inner);
    graph.sleepers -= 1;
    graph
}

/// Changes the graph on a thread that must not block, and sends on whatever that lets go.
fn react(change: impl FnOnce(&mut Graph)) {
    let mut graph = lock(&GRAPH);
    graph.has_posted = false;
    change(&mut graph);
    graph.run();
    if graph.has_posted {
        flushing::flush_all_soon();
    }
}

pub(super) fn complete(node: &Node, completion: Completion) {
    react(|graph| {
        let is_awaited = |step: &Step| step.is_in_flight() && step.home().node.id == node.id;
        if graph.steps.get(&completion.id).is_some_and(|step| is_awaited(step))
            && let Some(step) = graph.steps.remove(&completion.id)
        {
            graph.complete(step, completion);
        }
    });
}

/// Where the stream of a download goes.
pub(super) fn destination(node: &Node, id: Id) -> Option<HostSpan> {
    let graph = lock(&GRAPH);
    let step = graph.steps.get(&id).filter(|step| step.is_in_flight() && step.home().node.id == node.id)?;
    step.command()?.destination().cloned()
}

/// The program's memory has been read to the end, or never will be.
pub(super) fn uploaded(id: Id, is_sent: bool) {
    react(|graph| {
        let Some(mut step) = graph.steps.remove(&id) else { return };
        if is_sent && !step.home().node.is_lost() {
            graph.mark_sent(&mut step);
            graph.steps.insert(id, step);
        } else {
            graph.end(step, Err(Failure::fault(LOST)));
        }
    });
}

/// Fails all that was meant for a node that is gone.
pub(super) fn lose(node: &Node) {
    react(|graph| {
        let needs_node = |step: &Step| match (&step.work, step.stage, &step.moves) {
            // The program may free its memory once the event has ended, so an upload ends itself.
            (Work::User, ..) | (_, Stage::Uploading, _) => false,
            (Work::Fetch, Stage::Planned, Some(moved)) if moved.source().node.id == node.id => true,
            (Work::Connect((_, source)), ..) if *source == node.id => true,
            _ => step.home().node.id == node.id,
        };
        let mut lost = Vec::new();
        for (&id, step) in graph.steps.iter_mut().filter(|(_, step)| needs_node(step)) {
            step.failure = Some(Failure::fault(LOST));
            lost.push(id);
        }
        lost.sort_unstable();
        graph.ready.extend(lost);
    });
}

impl Graph {
    fn add(&mut self, step: Box<Step>) {
        self.weight += step.weight;
        self.put_back(step);
    }

    fn put_back(&mut self, step: Box<Step>) {
        if step.is_ready() {
            self.ready.push_back(step.event.id);
        }
        self.steps.insert(step.event.id, step);
    }

    /// Takes each ready step as far as it can go.
    fn run(&mut self) {
        while let Some(id) = self.ready.pop_front() {
            let Some(mut step) = self.steps.remove(&id) else { continue };
            if step.failure.is_none() && step.home().node.is_lost() {
                step.failure = Some(Failure::fault(LOST));
            }
            if step.failure.is_none() && step.stage == Stage::Ordered {
                self.plan(&mut step);
            }
            match step.failure {
                _ if !step.is_ready() => self.put_back(step),
                Some(_) if step.has_another_source() => self.draw_from_next(step),
                Some(failure) => self.end(step, Err(failure)),
                // A move that got another source may have been listed twice.
                None if step.is_in_flight() => drop(self.steps.insert(id, step)),
                None => self.send(step),
            }
        }
        if self.sleepers > 0 {
            CHANGED.notify_all();
        }
    }

    fn end(&mut self, step: Box<Step>, outcome: Outcome) {
        self.weight -= step.weight;
        self.in_flight -= usize::from(step.is_in_flight());
        self.host_writes.remove(&step.event.id);
        if let Some(queue) = step.event.queue.as_ref().filter(|_| step.kept_bytes > 0) {
            queue.kept_bytes.fetch_sub(step.kept_bytes, Relaxed);
        }
        let Step { event, work, dependents, moves, .. } = *step;
        if let Work::Connect(pair) = work {
            self.routes.insert(pair, if outcome.is_ok() { Route::Direct(event.id) } else { Route::Relay });
        }
        // A program that sees the end may count on its release of an object being the last.
        drop((work, moves));
        let outcome = match &event.queue {
            Some(queue) => queue.close(&event, outcome),
            None => {
                event.end(outcome);
                outcome
            }
        };
        self.pass_on(dependents, outcome);
    }
}
