//! What the tracer remembers of a program's queues, memory objects and kernels.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use kernway_calls::*;

use crate::query::Handle;

#[derive(Default)]
pub struct Objects {
    /// The number of each context.
    pub contexts: Registry<u64>,
    pub queues: Registry<Arc<Queue>>,
    pub memories: Registry<Memory>,
    pub kernels: Registry<Kernel>,
    /// For each object and pointer that is mapped, the bytes that each unmapping will write back.
    pub mappings: HashMap<(Handle, usize), Vec<u64>>,
}

pub struct Queue {
    pub number: u64,
    pub device: String,
    pub context: u64,
    pub context_devices: cl_uint,
    /// Profiling is on for the tracer alone.
    pub hides_flag: bool,
    /// Without the tracer, its events would have no times.
    pub hides_times: bool,
    /// The list that the program made it with, with its final zero.
    pub properties: Vec<cl_queue_properties>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Memory {
    pub number: u64,
    pub bytes: u64,
    pub flags: cl_mem_flags,
}

#[derive(Clone, Default)]
pub struct Kernel {
    pub number: u64,
    pub name: String,
    pub buffers: BTreeMap<cl_uint, Memory>,
}

/// Objects by handle. One that the program has released stays for a while, since events and queries still lead to it.
pub struct Registry<T> {
    entries: HashMap<Handle, (T, u32)>,
    made: u64,
    sweep_at: usize,
}

const FIRST_SWEEP: usize = 4096;

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Registry { entries: HashMap::new(), made: 0, sweep_at: FIRST_SWEEP }
    }
}

impl<T> Registry<T> {
    /// `describe` is given the object's number.
    pub fn add(&mut self, handle: Handle, describe: impl FnOnce(u64) -> T) {
        if self.entries.len() >= self.sweep_at {
            self.entries.retain(|_, (_, references)| *references > 0);
            self.sweep_at = FIRST_SWEEP + 2 * self.entries.len();
        }
        self.entries.insert(handle, (describe(self.made), 1));
        self.made += 1;
    }

    pub fn get(&self, handle: Handle) -> Option<&T> {
        self.entries.get(&handle).map(|(object, _)| object)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut T> {
        self.entries.get_mut(&handle).map(|(object, _)| object)
    }

    pub fn count_reference(&mut self, handle: Handle, change: i32) {
        if let Some((_, references)) = self.entries.get_mut(&handle) {
            *references = references.saturating_add_signed(change);
        }
    }
}
