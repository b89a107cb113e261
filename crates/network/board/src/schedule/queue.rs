//! Command queues, in order and out of order.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use kernway_calls::*;

use super::{Engines, Event, Launch};
use crate::device::{Context, Device};
use crate::object::{Handle, Kind, Object};
use crate::{Result, lock, require};

/// A card's DMA engine has two channels.
static TRANSFERS: LazyLock<Arc<Engines>> = LazyLock::new(|| Arc::new(Engines::new("transfers", 2)));

/// Given its engine. A launch says how it went.
type Run = Box<dyn FnOnce(usize) -> Result<Option<Launch>> + Send + Sync>;

/// What a command does, and where.
pub struct Work {
    pub engines: Arc<Engines>,
    /// The engines that may take it; any, if there are none.
    pub allowed: Vec<usize>,
    pub run: Run,
}

impl Work {
    pub fn transfer(run: impl FnOnce() -> Result + Send + Sync + 'static) -> Self {
        Self { engines: TRANSFERS.clone(), allowed: Vec::new(), run: Box::new(|_| run().map(|()| None)) }
    }
}

pub struct Queue {
    pub context: Handle<Context>,
    pub device: Handle<Device>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    properties: cl_command_queue_properties,
    next_place: u64,
    unsettled: BTreeMap<u64, Handle<Event>>,
    /// The place of the last command that all later ones wait for.
    barrier: Option<u64>,
    /// A failure that the program has not been told of.
    failure: Option<cl_int>,
}

impl Kind for Queue {
    const INVALID: cl_int = CL_INVALID_COMMAND_QUEUE;
}

impl Queue {
    pub fn new(context: Handle<Context>, device: Handle<Device>) -> Self {
        Self { context, device, state: Mutex::default() }
    }

    pub fn properties(&self) -> cl_command_queue_properties {
        lock(&self.state).properties
    }

    pub fn set_properties(&self, properties: cl_command_queue_properties) -> Result {
        let known = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE;
        require(properties & !known == 0, CL_INVALID_VALUE)?;
        lock(&self.state).properties = properties;
        Ok(())
    }

    pub fn finish(&self) -> Result {
        let unsettled: Vec<_> = lock(&self.state).unsettled.values().cloned().collect();
        // The last first, so that an in-order queue wakes the program once.
        for event in unsettled.iter().rev() {
            event.wait();
        }
        self.report_failure()
    }

    pub fn report_failure(&self) -> Result {
        lock(&self.state).failure.take().map_or(Ok(()), Err)
    }

    pub(super) fn forget(&self, place: u64) {
        lock(&self.state).unsettled.remove(&place);
    }

    /// What follows a failure in order would work on data that was never computed.
    fn is_halted(&self) -> bool {
        let state = lock(&self.state);
        state.failure.is_some() && state.is_in_order()
    }
}

impl State {
    fn is_in_order(&self) -> bool {
        self.properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0
    }
}

impl Object<Queue> {
    pub fn enqueue(self: &Handle<Queue>, kind: cl_command_type, after: &[Handle<Event>], work: Work) -> Handle<Event> {
        let mut state = lock(&self.state);
        let place = state.next_place;
        let event = Event::new(self.context.clone(), Some((self.clone(), place)), kind).register();
        let awaits_all =
            !state.is_in_order() && after.is_empty() && matches!(kind, CL_COMMAND_MARKER | CL_COMMAND_BARRIER);
        let earlier: Vec<_> = match state.barrier {
            _ if awaits_all => state.unsettled.values().cloned().collect(),
            barrier => barrier.and_then(|place| state.unsettled.get(&place).cloned()).into_iter().collect(),
        };
        if state.is_in_order() || kind == CL_COMMAND_BARRIER {
            state.barrier = Some(place);
        }
        state.next_place += 1;
        state.unsettled.insert(place, event.clone());
        drop(state);

        let command = Arc::new(Command { queue: self.clone(), event: event.clone(), work, doomed: false.into() });
        for (before, passes_on_failure) in after.iter().map(|e| (e, true)).chain(earlier.iter().map(|e| (e, false))) {
            let command = command.clone();
            before.then(move |status| {
                command.doomed.fetch_or(passes_on_failure && status < 0, Ordering::Relaxed);
                command.release();
            });
        }
        command.release();
        event
    }
}

/// Each event that it waits for holds a share of it.
struct Command {
    queue: Handle<Queue>,
    event: Handle<Event>,
    work: Work,
    doomed: AtomicBool,
}

impl Command {
    /// Gives up a share. The last one starts the command.
    fn release(self: Arc<Self>) {
        let Some(Self { queue, event, work: Work { engines, allowed, run }, doomed }) = Arc::into_inner(self) else {
            return;
        };
        // Only a user event can refuse to advance.
        let _ = event.advance(CL_SUBMITTED);
        engines.submit(allowed, move |engine| {
            let outcome = if doomed.into_inner() || queue.is_halted() {
                drop(run);
                Err(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
            } else {
                let _ = event.advance(CL_RUNNING);
                catch_unwind(AssertUnwindSafe(|| run(engine))).unwrap_or(Err(CL_OUT_OF_RESOURCES))
            };
            let status = *outcome.as_ref().err().unwrap_or(&CL_COMPLETE);
            match outcome {
                Ok(launch) => launch.into_iter().for_each(|launch| event.record(launch)),
                Err(code) => _ = lock(&queue.state).failure.get_or_insert(code),
            }
            let _ = event.advance(status);
        });
    }
}
