//! A child of `fork` has none of its parent's threads or GPU contexts, and shares its links.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use kernway::Device;

use crate::errors::{Result, fail};

/// How many forks lie between the process that loaded this library and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);
/// The generation that first used a GPU's driver.
static GPU_GENERATION: AtomicU32 = AtomicU32::new(u32::MAX);

pub fn watch() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler touches one atomic, and Python never unloads an extension.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// To be called before a driver is: in a child, vendors' drivers hang or crash.
pub fn claim(device: &Device) -> Result<()> {
    if matches!(device, Device::Cpu | Device::Remote(_)) || claim_gpus() {
        return Ok(());
    }
    let remedy = "start processes with multiprocessing's \"spawn\" or \"forkserver\", or fork before the first use";
    fail("UnavailableError", format!("{device} cannot be used after a fork, as the parent has used a GPU; {remedy}"))
}

pub fn claim_gpus() -> bool {
    let generation = GENERATION.load(Relaxed);
    GPU_GENERATION.fetch_min(generation, Relaxed) >= generation
}

/// What only the process that made it may use, or drop.
pub struct Unshared<T> {
    value: Option<T>,
    generation: u32,
}

impl<T> Unshared<T> {
    pub fn new(value: T) -> Unshared<T> {
        Unshared { value: Some(value), generation: GENERATION.load(Relaxed) }
    }

    pub fn is_inherited(&self) -> bool {
        self.generation != GENERATION.load(Relaxed)
    }

    /// `what` is for the error.
    pub fn get(&self, what: &str) -> Result<&T> {
        match &self.value {
            Some(value) if !self.is_inherited() => Ok(value),
            _ => fail("UnavailableError", format!("{what} does not survive a fork; make it again in the child")),
        }
    }
}

impl<T> Drop for Unshared<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        }
    }
}
