//! Command queues. The order among a queue's commands becomes edges in the graph.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock};

use kernway_calls::*;
use kernway_wire::opencl::{Id, Request};

use super::clock::DeviceClock;
use super::command::Command;
use super::context::Context;
use super::device::Device;
use super::event::{Event, Failure, Outcome};
use super::handle::{Handle, Object};
use super::node::{LOST, Node, new_id};
use super::{Result, callbacks, flushing, graph, lock};

pub struct Queue {
    handle: Handle,
    pub context: Arc<Context>,
    pub device: Arc<Device>,
    pub properties: cl_command_queue_properties,
    /// As the program gave it.
    pub property_list: OnceLock<Vec<cl_queue_properties>>,
    /// The device's index among the context's sites.
    pub site: usize,
    pub(super) id: Id,
    pub(super) clock: Arc<DeviceClock>,
    /// Of the client's copies of objects that its open commands were the first to use.
    pub(super) kept_bytes: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The commands that have not ended, oldest first.
    open: BTreeMap<Id, Arc<Event>>,
    barrier: Option<Id>,
    /// In a queue that is out of order, the last marker that waits for all before it.
    summary: Id,
    /// A late error of which the program has not been told.
    unreported: Option<cl_int>,
    /// Whether that error fails even the commands that do not wait for it.
    fails_all: bool,
}

impl Object for Queue {
    const INVALID: cl_int = CL_INVALID_COMMAND_QUEUE;

    fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Queue {
    pub fn new(
        context: Arc<Context>,
        device: Arc<Device>,
        properties: cl_command_queue_properties,
    ) -> Result<Arc<Queue>> {
        let site = context.site_of(&device)?;
        let clock = context.sites[site].node.clock_of(device.index);
        let (handle, property_list, kept_bytes, state) = Default::default();
        let queue =
            Queue { handle, context, device, properties, property_list, site, id: new_id(), clock, kept_bytes, state };
        queue.node().post(&Request::CreateQueue {
            id: queue.id,
            context: queue.context.sites[site].id,
            device: queue.device.index,
            out_of_order: !queue.is_in_order(),
            profiling: properties & CL_QUEUE_PROFILING_ENABLE != 0,
        });
        Ok(Arc::new(queue))
    }

    /// Waits only if `blocking`, or if the program is far ahead of its devices.
    pub fn enqueue(
        self: &Arc<Self>,
        command_type: cl_command_type,
        command: Command,
        after: &[Arc<Event>],
        blocking: bool,
    ) -> Result<Arc<Event>> {
        if self.node().is_lost() {
            return Err(LOST);
        }
        let event = graph::submit(self, command_type, command, after);
        if blocking {
            event.wait()?;
        } else {
            self.node().flush_if_full();
        }
        Ok(event)
    }

    pub fn flush(&self) {
        flushing::flush_all();
    }

    /// Waits for all that the queue holds, and gives the first late error since the program last heard of one.
    pub fn finish(&self) -> Result<()> {
        let newest = lock(&self.state).open.last_key_value().map_or(0, |(&id, _)| id);
        let open = || lock(&self.state).open.range(..=newest).next_back().map(|(_, event)| event.clone());
        while let Some(event) = open() {
            event.await_end();
        }
        callbacks::settle();
        self.take_error().or(self.node().is_lost().then_some(LOST)).map_or(Ok(()), Err)
    }

    pub(super) fn node(&self) -> &Arc<Node> {
        &self.context.sites[self.site].node
    }

    pub(super) fn is_in_order(&self) -> bool {
        self.properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0
    }

    /// Adds a command, and gives the earlier ones that it must come after.
    pub(super) fn open(
        &self,
        event: &Arc<Event>,
        command: &Command,
        has_wait_list: bool,
    ) -> impl Iterator<Item = Id> + use<> {
        let mut state = lock(&self.state);
        let last = if self.is_in_order() { state.open.keys().next_back().copied() } else { state.barrier };
        let mut others = Vec::new();
        if !self.is_in_order() && !has_wait_list && matches!(command, Command::Marker | Command::Barrier) {
            let since = if state.open.contains_key(&state.summary) { state.summary } else { 0 };
            others.extend(state.open.range(since..).map(|(&id, _)| id));
            state.summary = event.id;
        }
        if matches!(command, Command::Barrier) {
            state.barrier = Some(event.id);
        }
        state.open.insert(event.id, event.clone());
        last.into_iter().chain(others)
    }

    /// Ends a command, and gives its outcome. Natively a late error would have come from the enqueueing call, so until
    /// the program has heard of it nothing else in the queue may seem to succeed. Out of order, a failure that was
    /// only passed on spares the commands that are independent of it.
    pub(super) fn close(&self, event: &Arc<Event>, mut outcome: Outcome) -> Outcome {
        let mut state = lock(&self.state);
        state.open.remove(&event.id);
        let is_barrier = event.command_type == CL_COMMAND_BARRIER;
        let sums_up = (is_barrier || event.command_type == CL_COMMAND_MARKER) && event.id <= state.summary;
        if let Some(code) = state.unreported.filter(|_| state.fails_all || sums_up) {
            outcome = outcome.and(Err(Failure::fault(code)));
        }
        if let Err(Failure { code, is_fault: true }) = outcome {
            state.unreported.get_or_insert(code);
            state.fails_all |= self.is_in_order() || is_barrier || code != CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
        }
        event.end(outcome);
        outcome
    }

    pub(super) fn take_error(&self) -> Option<cl_int> {
        let mut state = lock(&self.state);
        state.fails_all = false;
        state.unreported.take()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.node().post(&Request::ReleaseQueue(self.id));
    }
}
