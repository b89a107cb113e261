//! What a timeline is made of.

use serde::{Deserialize, Serialize};

/// One span of work. Times are nanoseconds on the traced machine's monotonic clock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceEvent {
    pub kind: TraceKind,
    /// The call, the kernel or the command.
    pub name: String,
    /// The process or the device that did it.
    pub place: String,
    /// The thread, queue or compute unit within that place.
    pub track: String,
    /// For a command: when it was enqueued, and when it was handed to its device. For a call, both are its start.
    pub queued_ns: u64,
    pub submitted_ns: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    /// What a transfer moved, or the size of the buffers that a kernel was given.
    pub bytes: u64,
    /// Anything else worth showing, as names and values.
    pub details: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TraceKind {
    /// An API call on the host.
    Call,
    Kernel,
    /// From the host to a device.
    Write,
    /// From a device to the host.
    Read,
    /// Within a device.
    Copy,
    /// From one node to another.
    Move,
    #[default]
    Other,
}
