//! The connection to one node.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use kernway_calls::{CL_OUT_OF_RESOURCES, cl_int};
use kernway_link::{Address, Options, Pump, Sender, Service};
use kernway_wire::opencl::objects::{Answer, DeviceIndex, Notice, Question};
use kernway_wire::opencl::{Id, Request};

/// What a call or a command gives when its node, or the only copy of its data, is gone.
pub const LOST: cl_int = CL_OUT_OF_RESOURCES;

/// Is told of a context's errors.
pub type Listener = Arc<dyn Fn(&str) + Send + Sync>;

pub struct Node {
    pub address: Address,
}

/// A name that no other object, command or question of this process has.
pub fn new_id() -> Id {
    new_ids(1)
}

impl Node {
    pub fn connect(address: &Address, options: &Options) -> Result<Arc<Node>, kernway_link::Error> {}

    /// Sends with the next batch. It never blocks, so `Drop` may use it.
    pub fn notify(&self, notice: Notice) {}

    /// Waits for the answer. The error is the driver's, or [`LOST`]. Never call it from `Drop`.
    pub fn ask(&self, question: Question) -> Result<Answer, cl_int> {}

    pub fn is_lost(&self) -> bool {}

    /// Ends the link, as if the node had died but without a complaint.
    pub fn close(&self) {}
}
