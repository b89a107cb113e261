//! Events: a command's status, its times, and what follows from its end.

use std::cell::Cell;
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use kernway_calls::*;
use rustix::time::{ClockId, clock_gettime};

use super::{Engines, Queue, activity};
use crate::device::Context;
use crate::object::{Handle, Kind, Object};
use crate::{Result, lock, require};

/// Given the status that was reached.
type Reaction = Box<dyn FnOnce(cl_int) + Send>;

static CALLBACKS: LazyLock<Engines> = LazyLock::new(|| Engines::new("callbacks", 1));

thread_local! {
    static RUNS_CALLBACKS: Cell<bool> = const { Cell::new(false) };
}

pub struct Launch {
    pub compute_unit: String,
    /// Of the kernel alone, without moving its data or compiling it.
    pub duration: Duration,
}

pub struct Event {
    pub context: Handle<Context>,
    /// Its queue and its place there. A user event has none.
    pub place: Option<(Handle<Queue>, u64)>,
    pub command: cl_command_type,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    status: cl_int,
    /// When it was queued, submitted, started and ended, in nanoseconds.
    times: [u64; 4],
    compute_unit: Option<String>,
    /// The program's, each with the status that it waits for.
    callbacks: Vec<(cl_int, Reaction)>,
    dependents: Vec<Reaction>,
    /// It has ended and its callbacks have returned. The vendor's runtime ends a wait only then.
    settled: bool,
    waiters: i32,
}

impl Kind for Event {
    const INVALID: cl_int = CL_INVALID_EVENT;
}

impl Event {
    pub fn new(context: Handle<Context>, place: Option<(Handle<Queue>, u64)>, command: cl_command_type) -> Self {
        let status = if place.is_some() { CL_QUEUED } else { CL_SUBMITTED };
        let state = Mutex::new(State { status, times: [now(); 4], ..State::default() });
        Self { context, place, command, state, changed: Condvar::new() }
    }

    pub fn status(&self) -> cl_int {
        lock(&self.state).status
    }

    pub fn times(&self) -> Option<[u64; 4]> {
        let state = lock(&self.state);
        (state.status == CL_COMPLETE && self.place.is_some()).then_some(state.times)
    }

    pub fn compute_unit(&self) -> Option<String> {
        lock(&self.state).compute_unit.clone()
    }

    /// Notes a launch that has just ended.
    pub fn record(&self, launch: Launch) {
        let mut state = lock(&self.state);
        state.times[2] = now().saturating_sub(launch.duration.as_nanos() as u64).max(state.times[2]);
        state.compute_unit = Some(launch.compute_unit);
    }

    /// Runs `dependent` when the event has ended, which may be now. It must not block.
    pub fn then(&self, dependent: impl FnOnce(cl_int) + Send + 'static) {
        let mut state = lock(&self.state);
        let status = state.status;
        if status > CL_COMPLETE {
            return state.dependents.push(Box::new(dependent));
        }
        drop(state);
        dependent(status);
    }

    pub fn call_back(&self, wanted: cl_int, callback: Reaction) {
        let mut state = lock(&self.state);
        let status = state.status;
        if status > wanted {
            return state.callbacks.push((wanted, callback));
        }
        drop(state);
        // At once, as the vendor's runtime does: a wait that follows would not wait for another thread.
        callback(if status < 0 { status } else { wanted });
    }

    /// Gives the final status.
    pub fn wait(&self) -> cl_int {
        let in_callback = RUNS_CALLBACKS.get();
        let is_over = |state: &State| if in_callback { state.status <= CL_COMPLETE } else { state.settled };
        let mut state = lock(&self.state);
        if !is_over(&state) && !in_callback {
            state.waiters += 1;
            activity::change(0, 1);
        }
        self.changed.wait_while(state, |state| !is_over(state)).unwrap_or_else(PoisonError::into_inner).status
    }

    fn settle(&self) {
        if let Some((queue, place)) = &self.place {
            queue.forget(*place);
        }
        let mut state = lock(&self.state);
        state.settled = true;
        if state.waiters > 0 {
            activity::change(0, -state.waiters);
            self.changed.notify_all();
        }
    }
}

impl Object<Event> {
    /// Moves the event on to `status`, which is an error code if the command failed.
    pub fn advance(self: &Handle<Event>, status: cl_int) -> Result {
        let ended = status <= CL_COMPLETE;
        let mut state = lock(&self.state);
        require(state.status > CL_COMPLETE, CL_INVALID_OPERATION)?;
        state.status = status;
        state.times[(CL_QUEUED - status.max(CL_COMPLETE)) as usize..].fill(now());
        let due: Vec<_> = state.callbacks.extract_if(.., |(wanted, _)| *wanted >= status).collect();
        let dependents = if ended { std::mem::take(&mut state.dependents) } else { Vec::new() };
        drop(state);
        if ended {
            self.changed.notify_all();
        }
        dependents.into_iter().for_each(|dependent| dependent(status));
        if !due.is_empty() {
            let event = self.clone();
            CALLBACKS.submit(Vec::new(), move |_| {
                RUNS_CALLBACKS.set(true);
                due.into_iter().for_each(|(wanted, callback)| callback(if status < 0 { status } else { wanted }));
                if ended {
                    event.settle();
                }
            });
        } else if ended {
            self.settle();
        }
        Ok(())
    }
}

fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
