//! Turns a step into a message, and its completion into the step's end.

use std::sync::atomic::{AtomicUsize, Ordering};

use kernway_calls::*;
use kernway_wire::opencl::commands::{self as wire, Action, Completion, PEER_LOST};
use kernway_wire::opencl::{Pull, Request};

use super::plan::{Route, record_move};
use super::{Graph, Need, Stage, Step, Work};
use crate::core::clock::now_ns;
use crate::core::command::Command;
use crate::core::event::Failure;
use crate::core::memory::Memory;
use crate::core::{log, upload};

impl Graph {
    pub(super) fn send(&mut self, mut step: Box<Step>) {
        if self.awaits_host_bytes(&mut step) {
            return self.put_back(step);
        }
        if step.sent_ns == 0 {
            step.sent_ns = now_ns();
        }
        let (id, site) = (step.event.id, step.site);
        let action = match (&step.work, &step.moves) {
            (Work::Command(command), _) => action(command, site),
            (_, Some(moved)) => {
                let Route::Direct(peer) = self.route(&step, moved.source()) else { return self.relay(step) };
                let pull = Pull { id, queue: moved.source().move_queue, span: moved.view.span_at(moved.from) };
                Action::Fetch { span: moved.view.span_at(site), peer, pull }
            }
            (_, None) => return,
        };
        if matches!(action, Action::Marker) && step.after.is_empty() && !step.is_behind {
            note_times(&step, None, step.sent_ns);
            return self.end(step, Ok(()));
        }
        let queue = step.event.queue.as_ref().map_or(step.home().move_queue, |queue| queue.id);
        let after = std::mem::take(&mut step.after);
        step.home().node.post(&Request::Command(wire::Command { id, queue, after, action }));
        step.event.mark_submitted();
        self.in_flight += 1;
        self.has_posted = true;
        if let Some(host) = step.command().and_then(Command::destination) {
            self.host_writes.insert(id, host.addresses());
        }
        match step.command() {
            Some(command @ Command::Write { from, .. }) if command.is_upload() => {
                upload::start(&step.home().node, id, from.clone());
                step.stage = Stage::Uploading;
            }
            _ => self.mark_sent(&mut step),
        }
        self.steps.insert(id, step);
    }

    /// A write takes its bytes when it is sent, so it must wait for a read that is still to deliver them.
    fn awaits_host_bytes(&mut self, step: &mut Step) -> bool {
        let Some(Command::Write { from, .. }) = step.command() else { return false };
        let source = from.addresses();
        let overlapping = self.host_writes.iter().rfind(|(_, to)| to.start < source.end && source.start < to.end);
        if let Some((&read, _)) = overlapping {
            self.follow_id(step, read, Need::End);
        }
        step.blockers > 0
    }

    pub(super) fn complete(&mut self, mut step: Box<Step>, completion: Completion) {
        let Completion { mut status, times, bytes, .. } = completion;
        if let Some(moved) = step.moves.as_ref().filter(|_| status == PEER_LOST) {
            self.routes.insert((step.home().node.id, moved.source().node.id), Route::Relay);
            self.in_flight -= 1;
            step.stage = Stage::Planned;
            return self.relay(step);
        }
        let inline = step.command().filter(|command| !command.is_download()).and_then(Command::destination);
        match inline.filter(|_| status == CL_COMPLETE) {
            Some(host) if host.packed_bytes() == bytes.len() => host.scatter(0, &bytes),
            Some(_) => status = CL_OUT_OF_RESOURCES,
            None => {}
        }
        if status != CL_COMPLETE {
            tell_of_failure(&step, status);
            return self.end(step, Err(Failure::fault(status.min(-1))));
        }
        let now = now_ns();
        note_times(&step, times, now);
        if let Some(moved) = &step.moves {
            record_move(&step, moved, now);
        }
        self.end(step, Ok(()));
    }
}

fn action(command: &Command, site: usize) -> Action {
    let id_of = |memory: &Memory| {
        memory.create_at(site);
        memory.id_at(site)
    };
    match command {
        Command::Marker | Command::Barrier | Command::Pass | Command::Discard(_) => Action::Marker,
        Command::Launch(launch, grid) => Action::Launch {
            kernel: launch.kernel_id(site),
            arguments: launch.wire_arguments(site, |memory| id_of(memory)),
            grid: *grid,
        },
        Command::Read { from: view, .. } | Command::Refresh { view, .. } => match view.span_at(site) {
            span if span.part.packed_bytes() == 0 => Action::Marker,
            span if command.is_download() => Action::Download(span),
            span => Action::Read(span),
        },
        Command::Write { to, from } => match to.span_at(site) {
            span if span.part.packed_bytes() == 0 => Action::Marker,
            span if command.is_upload() => Action::Upload(span),
            span => Action::Write { span, bytes: from.gather(0..from.packed_bytes()).into() },
        },
        Command::Copy { to, .. } | Command::Fill { to, .. } if to.part.packed_bytes() == 0 => Action::Marker,
        Command::Copy { from, to } => Action::Copy { from: from.span_at(site), to: to.span_at(site) },
        Command::Fill { to, pattern } => Action::Fill { span: to.span_at(site), pattern: pattern.clone().into() },
        Command::Migrate(memories) => {
            Action::Migrate { memories: memories.iter().map(|memory| id_of(memory)).collect() }
        }
    }
}

fn note_times(step: &Step, on_device: Option<[u64; 3]>, now: u64) {
    let Some(queue) = step.event.queue.as_ref().filter(|queue| queue.properties & CL_QUEUE_PROFILING_ENABLE != 0)
    else {
        return;
    };
    let [start, end] = on_device.map_or([step.sent_ns, now], |times| queue.clock.convert(times, step.sent_ns, now));
    // A stream is the greater part of its transfer, and no device sees it.
    let [start, end] = match step.command() {
        Some(command) if command.is_upload() => [step.sent_ns, end],
        Some(command) if command.is_download() => [start, now],
        _ => [start, end],
    };
    step.event.times.get_or_init(|| [step.event.queued_ns, step.sent_ns, start, end]);
}

/// Natively the enqueueing call would have failed, and many programs check nothing else.
fn tell_of_failure(step: &Step, status: cl_int) {
    const MOST_COMPLAINTS: usize = 5;
    static COMPLAINTS: AtomicUsize = AtomicUsize::new(0);
    if matches!(step.work, Work::Connect(_)) || status == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST {
        return;
    }
    let what = if matches!(step.command(), Some(Command::Launch(..))) { "a kernel launch" } else { "a memory command" };
    let message = format!("{what} failed on node {} with OpenCL error {status}", step.home().node.address);
    step.event.context.report(&message);
    if COMPLAINTS.fetch_add(1, Ordering::Relaxed) < MOST_COMPLAINTS {
        log::error(&message);
    }
}
