//! Buffers and sub-buffers.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use kernway_calls::*;

use crate::device::Context;
use crate::memory::Memory;
use crate::object::{Handle, Kind};
use crate::{Result, lock, require};

pub struct Buffer {
    pub context: Handle<Context>,
    pub flags: cl_mem_flags,
    pub memory: Arc<Memory>,
    /// Its part of `memory`; never empty.
    pub range: Range<usize>,
    pub parent: Option<Handle<Buffer>>,
    /// The program's memory under `CL_MEM_USE_HOST_PTR`.
    pub host_pointer: Option<usize>,
    /// Named by the program, or that of the first argument that it is set as.
    pub bank: OnceLock<usize>,
    pub mappings: Mutex<Vec<Mapping>>,
    pub destructors: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

pub struct Mapping {
    pub address: usize,
    pub range: Range<usize>,
    pub writable: bool,
}

impl Kind for Buffer {
    const INVALID: cl_int = CL_INVALID_MEM_OBJECT;
}

impl Buffer {
    pub fn new(context: Handle<Context>, flags: cl_mem_flags, memory: Arc<Memory>, range: Range<usize>) -> Self {
        let (bank, mappings, destructors) = Default::default();
        Self { context, flags, memory, range, parent: None, host_pointer: None, bank, mappings, destructors }
    }

    /// Where these bytes of the buffer lie in its memory.
    pub fn span(&self, offset: usize, size: usize) -> Result<Range<usize>> {
        require(size > 0 && offset.checked_add(size).is_some_and(|end| end <= self.range.len()), CL_INVALID_VALUE)?;
        Ok(self.range.start + offset..self.range.start + offset + size)
    }

    pub fn part(parent: &Handle<Self>, flags: cl_mem_flags, offset: usize, size: usize) -> Result<Self> {
        require(size > 0, CL_INVALID_BUFFER_SIZE)?;
        let flags = if flags == 0 { parent.flags } else { flags };
        let mut part = Self::new(parent.context.clone(), flags, parent.memory.clone(), parent.span(offset, size)?);
        part.parent = Some(parent.clone());
        part.host_pointer = parent.host_pointer.map(|pointer| pointer + offset);
        part.bank = parent.bank.clone();
        Ok(part)
    }

    pub fn end_mapping(&self, address: usize) -> Result<Mapping> {
        let mut mappings = lock(&self.mappings);
        let index = mappings.iter().rposition(|mapping| mapping.address == address).ok_or(CL_INVALID_VALUE)?;
        Ok(mappings.remove(index))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        lock(&self.destructors).drain(..).rev().for_each(|destructor| destructor());
    }
}
