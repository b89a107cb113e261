//! The driver's objects, and how they use the nodes. Arguments come here checked, and errors are OpenCL's codes.

pub mod callbacks;
pub mod clock;
mod coherence;
pub mod command;
mod console;
pub mod context;
pub mod device;
pub mod event;
mod features;
mod flushing;
pub mod function;
mod graph;
pub mod handle;
pub mod host;
mod includes;
pub mod kernel;
pub mod log;
mod mapping;
pub mod memory;
pub mod node;
pub mod platform;
pub mod program;
pub mod queue;
pub mod recording;
pub mod sampler;
mod unread;
mod upload;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

pub type Result<T> = std::result::Result<T, kernway_calls::cl_int>;

/// A panic fails the call that it happened in, and not every later one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn spawn(job: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(error) = thread::Builder::new().name(format!("kernway-{job}")).spawn(work) {
        log::error(format_args!("cannot start the OpenCL driver's {job} thread: {error}"));
    }
}
