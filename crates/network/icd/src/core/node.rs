//! The connection to one node.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use kernway_calls::{CL_OUT_OF_RESOURCES, cl_int};
use kernway_link::{Address, Error, Handler, Incoming, Options, Pump, Sender, Service};
use kernway_wire::opencl::objects::{Answer, DeviceIndex, Notice, Question};
use kernway_wire::opencl::{Id, Report, Request};

use super::clock::DeviceClock;
use super::upload::Uploader;
use super::{Result, console, flushing, graph, lock, log, platform};

/// What a call or a command gives when its node, or the only copy of its data, is gone.
pub const LOST: cl_int = CL_OUT_OF_RESOURCES;

/// A node starts on a long run of commands once this much of it is ready.
const FULL_BATCH_BYTES: usize = 8 << 10;

thread_local! {
    /// The node whose report this thread is handling.
    static HANDLING: Cell<Id> = const { Cell::new(0) };
}

pub struct Node {
    pub address: Address,
    pub(super) id: Id,
    pub(super) sender: Sender,
    pub(super) uploader: Uploader,
    pump: OnceLock<Pump>,
    answers: Mutex<HashMap<Id, Result<Answer>>>,
    clocks: Mutex<HashMap<DeviceIndex, Arc<DeviceClock>>>,
    has_unsent: AtomicBool,
    is_closed: AtomicBool,
    is_lost: AtomicBool,
}

/// A question that is on its way.
#[must_use]
pub struct Asked<'a> {
    node: &'a Node,
    id: Id,
}

/// A name that no other object, command or question of this process has.
pub fn new_id() -> Id {
    new_ids(1)
}

/// The first of `count` names in a row.
pub fn new_ids(count: usize) -> Id {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(count as Id, Relaxed)
}

impl Node {
    pub fn connect(address: &Address, options: &Options) -> kernway_link::Result<Arc<Node>> {
        let (sender, receiver) = kernway_link::connect(address, Service::OpenCl, options)?;
        let node = Arc::new(Node {
            address: address.clone(),
            id: new_id(),
            sender,
            uploader: Uploader::default(),
            pump: OnceLock::new(),
            answers: Mutex::default(),
            clocks: Mutex::default(),
            has_unsent: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            is_lost: AtomicBool::new(false),
        });
        let pump = Pump::start(receiver, Reports(node.clone()))?;
        node.pump.get_or_init(|| pump);
        flushing::watch(node.clone());
        Ok(node)
    }

    /// Sends with the next batch. It never blocks, so `Drop` may use it.
    pub fn notify(&self, notice: Notice) {
        self.post(&Request::Notice(notice));
    }

    /// Sends at once, with all that was posted before. Never call it from `Drop`.
    pub fn ask(&self, question: Question) -> Asked<'_> {
        let id = new_id();
        if self.sender.post(&Request::Question { id, question }).is_err() {
            lock(&self.answers).insert(id, Err(LOST));
        }
        let _ = self.sender.flush();
        Asked { node: self, id }
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(SeqCst)
    }

    /// Ends the link, as if the node had died but without a complaint.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.sender.close();
    }

    /// Adds to the batch. If the link has ended, the handler of its loss fails what was posted.
    pub(super) fn post(&self, request: &Request) {
        let _ = self.sender.post(request);
        if !self.has_unsent.swap(true, SeqCst) {
            flushing::note_unsent();
        }
    }

    pub(super) fn flush(&self) {
        if self.has_unsent.swap(false, SeqCst) {
            let _ = self.sender.flush();
        }
    }

    /// Has the link's own thread flush, and says whether there was anything to send.
    pub(super) fn flush_soon(&self) -> bool {
        let has_unsent = self.has_unsent.swap(false, SeqCst);
        if has_unsent {
            self.sender.flush_soon();
        }
        has_unsent
    }

    pub fn flush_if_full(&self) {
        if self.sender.batched_bytes() >= FULL_BATCH_BYTES {
            self.flush();
        }
    }

    /// Handles the node's reports on this thread until `is_done`, or until the node is lost.
    pub(super) fn read_until(&self, is_done: impl FnMut() -> bool) {
        let _ = self.pump.wait().wait_until(is_done);
    }

    /// Has the node's reports handled at once, while this thread waits for another's.
    pub(super) fn attend(&self) {
        self.pump.wait().hurry();
    }

    pub(super) fn poll(&self) {
        self.pump.wait().poll();
    }

    /// Has threads in [`Node::read_until`] look again.
    pub(super) fn wake(&self) {
        if HANDLING.get() != self.id {
            self.pump.wait().wake();
        }
    }

    pub(super) fn clock_of(&self, device: DeviceIndex) -> Arc<DeviceClock> {
        lock(&self.clocks).entry(device).or_default().clone()
    }

    fn handle(&self, report: Report) {
        match report {
            Report::Answer { id, answer } => drop(lock(&self.answers).insert(id, answer)),
            Report::Completed(completion) => graph::complete(self, completion),
            Report::Printed(text) => console::print(&text),
            Report::ContextError { context, message } => platform::report(self, Some(context), &message),
        }
    }
}

impl Asked<'_> {
    /// The error is the driver's, or [`LOST`].
    pub fn wait(self) -> Result<Answer> {
        let Asked { node, id } = self;
        node.read_until(|| lock(&node.answers).contains_key(&id));
        lock(&node.answers).remove(&id).unwrap_or(Err(LOST))
    }
}

struct Reports(Arc<Node>);

impl Handler for Reports {
    fn receive(&mut self, incoming: Incoming<'_>) -> kernway_link::Result<()> {
        match incoming {
            Incoming::Message(bytes) => {
                let report = kernway_wire::decode(bytes)?;
                HANDLING.set(self.0.id);
                self.0.handle(report);
                HANDLING.set(0);
                Ok(())
            }
            Incoming::Chunk(chunk) => {
                let (start, len) = (chunk.offset as usize, chunk.len);
                let range = start..start.saturating_add(len);
                let host = graph::destination(&self.0, chunk.stream).filter(|host| range.end <= host.packed_bytes());
                let host = host.ok_or(kernway_wire::Error::Malformed("bytes that were not asked for"))?;
                host.fill(range, |to| chunk.read_into(to))
            }
        }
    }

    fn lost(&mut self, error: &Error) {
        let node = &self.0;
        node.is_lost.store(true, SeqCst);
        if !node.is_closed.load(SeqCst) {
            log::error(error);
            platform::report(node, None, &error.to_string());
        }
        flushing::forget(node);
        graph::lose(node);
    }
}
