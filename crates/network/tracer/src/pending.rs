//! Commands whose times are not known yet.
//!
//! They are looked at when the program waits or asks, and never from a callback: so all that the program has seen end
//! is on file, even if it crashes on its next line.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use kernway_base::{TraceEvent, TraceKind};
use kernway_calls::*;

use crate::format::Record;
use crate::log::{self, locked};
use crate::query::{Below, Handle};
use crate::{detail, work};

/// A program that never waits has its queue searched each time that it has doubled, and at no less than this length.
const FIRST_SEARCH: usize = 1024;

#[derive(Default)]
pub struct Pending(Mutex<BTreeMap<u64, Line>>);

/// One queue's commands, oldest first, each with a reference to its event.
#[derive(Default)]
struct Line {
    commands: VecDeque<(Handle, TraceEvent)>,
    search_at: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Up to each queue's first unfinished command, which in an in-order queue is all that has ended.
    Oldest,
    AllEnded,
    /// The program is ending.
    Everything,
}

impl Pending {
    pub fn add(&self, below: Below, queue: u64, event: Handle, command: TraceEvent) {
        let mut lines = locked(&self.0);
        let line = lines.entry(queue).or_default();
        line.commands.push_back((event, command));
        let is_long = line.commands.len() >= line.search_at.max(FIRST_SEARCH);
        drop(lines);
        if is_long {
            self.collect(below, Reach::AllEnded);
        }
    }

    pub fn holds(&self, event: Handle) -> bool {
        locked(&self.0).values().any(|line| line.commands.iter().rev().any(|(held, _)| *held == event))
    }

    pub fn collect(&self, below: Below, reach: Reach) {
        let mut done = Vec::new();
        let mut take = |(event, command): &mut (Handle, TraceEvent)| {
            let status = below.status(*event);
            let is_taken = status <= CL_COMPLETE || reach == Reach::Everything;
            if is_taken {
                log::append(&Record::Work(with_times(below, *event, status, std::mem::take(command))));
                done.push(*event);
            }
            is_taken
        };
        locked(&self.0).retain(|_, line| {
            if reach == Reach::Oldest {
                while line.commands.pop_front_if(&mut take).is_some() {}
            } else {
                line.commands.retain_mut(|command| !take(command));
                line.search_at = 2 * line.commands.len();
            }
            !line.commands.is_empty()
        });
        // The last release of an event may run the program's destructor callbacks, so no lock is held.
        done.into_iter().for_each(|event| below.release_event(event));
    }
}

/// A command that failed or never ended stays a point at the time of its call, and has moved nothing.
fn with_times(below: Below, event: Handle, status: cl_int, mut command: TraceEvent) -> TraceEvent {
    if status != CL_COMPLETE {
        let error = if status < 0 { status.to_string() } else { "unfinished".to_owned() };
        work::add_detail(&mut command, detail::ERROR, error);
        command.bytes = 0;
    }
    if command.kind == TraceKind::Kernel
        && let Some(unit) = below.text(<dyn Calls>::clGetEventInfo, event, CL_EVENT_COMPUTE_UNIT_KERNWAY)
    {
        work::add_detail(&mut command, detail::COMPUTE_UNIT, unit);
    }
    let moments = [
        CL_PROFILING_COMMAND_QUEUED,
        CL_PROFILING_COMMAND_SUBMIT,
        CL_PROFILING_COMMAND_START,
        CL_PROFILING_COMMAND_END,
    ];
    let mut latest = command.queued_ns;
    [command.queued_ns, command.submitted_ns, command.start_ns, command.end_ns] = moments.map(|moment| {
        let reported =
            (status == CL_COMPLETE).then(|| below.number(<dyn Calls>::clGetEventProfilingInfo, event, moment));
        latest = latest.max(reported.flatten().unwrap_or(0));
        latest
    });
    command
}
