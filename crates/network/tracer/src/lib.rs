//! The OpenCL layer that records a timeline, and the reader of what it recorded.
//!
//! It knows what lies below it only through the OpenCL API, and nothing of how a timeline is shown.

mod calls;
mod commands;
mod format;
mod log;
mod objects;
mod pending;
mod query;
mod work;

use kernway_base::TraceEvent;
use kernway_calls::Calls;

pub use calls::extension_call;
pub use format::{Process, read};

/// Turns recording on, and names the folder in which each process leaves one file.
pub const FOLDER_VARIABLE: &str = "KERNWAY_TRACE_FOLDER";

/// The names in [`TraceEvent::details`].
pub mod detail {
    /// Numbers that count a process's objects of each kind from 0.
    pub const CONTEXT: &str = "context";
    pub const QUEUE: &str = "queue";
    pub const BUFFER: &str = "buffer";
    pub const KERNEL: &str = "kernel";
    /// How many devices the context has.
    pub const DEVICES: &str = "devices";
    /// Which of a board's compute units ran a kernel.
    pub const COMPUTE_UNIT: &str = "compute unit";
    /// As `X:Y:Z`.
    pub const GLOBAL_SIZE: &str = "global size";
    pub const LOCAL_SIZE: &str = "local size";
    /// The part of a kernel's bytes that the buffers' flags let it read, and write.
    pub const READABLE_BYTES: &str = "readable bytes";
    pub const WRITABLE_BYTES: &str = "writable bytes";
    /// The code with which a call or a command failed, or `unfinished` if the program ended first.
    pub const ERROR: &str = "error";
}

/// Puts the recorder over `driver` if [`FOLDER_VARIABLE`] is set.
pub fn over(driver: &'static dyn Calls) -> &'static dyn Calls {
    if !log::is_on() {
        return driver;
    }
    Box::leak(Box::new(calls::Timed(commands::Commands::over(driver))))
}

/// Adds work that no call shows, such as a move between nodes. `event` runs only while tracing.
pub fn record(event: impl FnOnce() -> TraceEvent) {
    if log::is_on() {
        log::append(&format::Record::Work(event()));
    }
}
