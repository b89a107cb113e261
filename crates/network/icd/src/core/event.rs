//! Events: what the program sees of a step in the graph.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, Mutex, OnceLock};

use kernway_calls::*;
use kernway_wire::opencl::Id;

use super::clock::{self, Times};
use super::context::Context;
use super::handle::{Handle, Object};
use super::node::new_id;
use super::queue::Queue;
use super::{Result, callbacks, flushing, graph, lock};

pub struct Event {
    handle: Handle,
    pub context: Arc<Context>,
    /// None for a user event.
    pub queue: Option<Arc<Queue>>,
    pub command_type: cl_command_type,
    pub(super) id: Id,
    pub(super) queued_ns: u64,
    status: AtomicI32,
    is_fault: AtomicBool,
    is_awaited: AtomicBool,
    pub(super) times: OnceLock<Times>,
    /// The first of several commands, if this event stands for them all.
    pub(super) begins_with: OnceLock<Arc<Event>>,
    callbacks: Mutex<Vec<(cl_int, Callback)>>,
}

type Callback = Box<dyn FnOnce(cl_int) + Send>;

pub(super) type Outcome = std::result::Result<(), Failure>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    pub code: cl_int,
    /// False if it began with the program's failing a user event, which then needs no telling.
    pub is_fault: bool,
}

impl Failure {
    pub fn fault(code: cl_int) -> Failure {
        Failure { code, is_fault: true }
    }

    /// What becomes of a command that waited for the failed one.
    pub fn passed_on(self) -> Failure {
        Failure { code: CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, ..self }
    }
}

impl Object for Event {
    const INVALID: cl_int = CL_INVALID_EVENT;

    fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Event {
    pub(super) fn new(context: Arc<Context>, queue: Option<Arc<Queue>>, command_type: cl_command_type) -> Arc<Event> {
        Arc::new(Event {
            handle: Handle::default(),
            context,
            status: AtomicI32::new(if queue.is_some() { CL_QUEUED } else { CL_SUBMITTED }),
            queue,
            command_type,
            id: new_id(),
            queued_ns: clock::now_ns(),
            is_fault: AtomicBool::new(false),
            is_awaited: AtomicBool::new(false),
            times: OnceLock::new(),
            begins_with: OnceLock::new(),
            callbacks: Mutex::default(),
        })
    }

    pub fn user(context: Arc<Context>) -> Arc<Event> {
        Event::new(context, None, CL_COMMAND_USER)
    }

    /// Ends a user event with `CL_COMPLETE` or an error. A second time, it fails with `CL_INVALID_OPERATION`.
    pub fn set_user_status(self: &Arc<Self>, status: cl_int) -> Result<()> {
        let outcome = if status < 0 { Err(Failure { code: status, is_fault: false }) } else { Ok(()) };
        graph::end_user_event(self, outcome)?;
        flushing::flush_all();
        callbacks::settle();
        Ok(())
    }

    /// The execution status, for a program that may be polling it.
    pub fn status(&self) -> cl_int {
        if let Some(queue) = self.queue.as_ref().filter(|_| self.outcome().is_none()) {
            flushing::flush_all();
            queue.node().poll();
        }
        self.told(self.status.load(SeqCst))
    }

    /// The execution status, for a layer that must leave no mark.
    pub fn unseen_status(&self) -> cl_int {
        self.status.load(SeqCst)
    }

    /// Waits for the end. The error is the event's status.
    pub fn wait(&self) -> Result<()> {
        self.await_end();
        callbacks::settle();
        match self.status.load(SeqCst) {
            CL_COMPLETE => Ok(()),
            code => Err(self.told(code)),
        }
    }

    /// Calls `callback` on the callback thread, with `status` once that is reached, or with the event's error.
    pub fn on_status(self: &Arc<Self>, status: cl_int, callback: impl FnOnce(cl_int) + Send + 'static) {
        lock(&self.callbacks).push((status, Box::new(callback)));
        self.post_callbacks();
        flushing::flush_all();
        if self.status.load(SeqCst) <= status {
            callbacks::settle();
        }
    }

    /// When the command was queued, submitted, started and ended, on the host's monotonic clock. None unless its queue
    /// profiles and it is complete.
    pub fn profile(&self) -> Option<Times> {
        let own = (self.status() == CL_COMPLETE).then(|| self.times.get().copied()).flatten()?;
        let [queued, submitted, started, _] = self.begins_with.get().and_then(|first| first.profile()).unwrap_or(own);
        Some([queued, submitted, started, own[3]])
    }

    pub(super) fn outcome(&self) -> Option<Outcome> {
        match self.status.load(SeqCst) {
            CL_COMPLETE => Some(Ok(())),
            code if code < 0 => Some(Err(Failure { code, is_fault: self.is_fault.load(SeqCst) })),
            _ => None,
        }
    }

    pub(super) fn await_end(&self) {
        let has_ended = || self.outcome().is_some();
        if has_ended() {
            return;
        }
        self.is_awaited.store(true, SeqCst);
        flushing::flush_all();
        if let Some(queue) = &self.queue {
            let sites = &self.context.sites;
            if sites.len() > 1 && graph::holds_commands() {
                sites.iter().filter(|site| site.node.id != queue.node().id).for_each(|site| site.node.attend());
            }
            queue.node().read_until(has_ended);
        }
        graph::wait_until(has_ended);
    }

    pub(super) fn mark_submitted(self: &Arc<Self>) {
        self.status.store(CL_SUBMITTED, SeqCst);
        self.post_callbacks();
    }

    pub(super) fn end(self: &Arc<Self>, outcome: Outcome) {
        self.is_fault.store(outcome.is_err_and(|failure| failure.is_fault), SeqCst);
        // A waiter that sees the status must find the callbacks counted, and a callback must see the status.
        let _counted = (!lock(&self.callbacks).is_empty()).then(callbacks::Expected::new);
        self.status.store(outcome.map_or_else(|failure| failure.code, |()| CL_COMPLETE), SeqCst);
        self.post_callbacks();
        if let Some(queue) = self.queue.as_ref().filter(|_| self.is_awaited.load(SeqCst)) {
            queue.node().wake();
        }
    }

    fn post_callbacks(self: &Arc<Self>) {
        let mut waiting = lock(&self.callbacks);
        let status = self.status.load(SeqCst);
        let mut due: Vec<_> = waiting.extract_if(.., |(wanted, _)| status <= *wanted).collect();
        due.sort_by_key(|(wanted, _)| -wanted);
        for (wanted, callback) in due {
            let event = self.clone();
            callbacks::run(move || callback(if status < 0 { event.told(status) } else { wanted }));
        }
    }

    /// Notes that the program has seen `status`.
    fn told(&self, status: cl_int) -> cl_int {
        if let Some(queue) = self.queue.as_ref().filter(|_| status < 0) {
            queue.take_error();
        }
        status
    }
}
