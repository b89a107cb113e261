//! Describing a command that the layer below has accepted: its kind, its name and its bytes.

use std::collections::BTreeSet;
use std::fmt::Display;

use kernway_base::{TraceEvent, TraceKind};
use kernway_calls::*;

use crate::detail;
use crate::objects::{Memory, Objects, Queue};
use crate::query::Handle;

pub fn plain(kind: TraceKind, name: &str, bytes: u64) -> TraceEvent {
    TraceEvent { kind, name: name.to_owned(), bytes, ..TraceEvent::default() }
}

pub fn add_detail(event: &mut TraceEvent, name: &str, value: impl Display) {
    event.details.push((name.to_owned(), value.to_string()));
}

impl Objects {
    pub fn transfer(&self, kind: TraceKind, name: &str, memory: Handle, bytes: u64) -> TraceEvent {
        let mut event = plain(kind, name, bytes);
        if let Some(memory) = self.memories.get(memory) {
            add_detail(&mut event, detail::BUFFER, memory.number);
        }
        event
    }

    pub fn map(&mut self, name: &str, memory: Handle, pointer: usize, flags: cl_map_flags, bytes: u64) -> TraceEvent {
        let written = if flags == CL_MAP_READ { 0 } else { bytes };
        self.mappings.entry((memory, pointer)).or_default().push(written);
        match flags & CL_MAP_WRITE_INVALIDATE_REGION {
            0 => self.transfer(TraceKind::Read, name, memory, bytes),
            _ => self.transfer(TraceKind::Other, name, memory, 0),
        }
    }

    pub fn unmap(&mut self, memory: Handle, pointer: usize) -> TraceEvent {
        let mut open = self.mappings.remove(&(memory, pointer)).unwrap_or_default();
        let bytes = open.pop().unwrap_or(0);
        if !open.is_empty() {
            self.mappings.insert((memory, pointer), open);
        }
        self.transfer(if bytes > 0 { TraceKind::Write } else { TraceKind::Other }, "unmap", memory, bytes)
    }

    pub fn migration(&self, queue: &Queue, handles: &[cl_mem], flags: cl_mem_migration_flags) -> TraceEvent {
        let memories: BTreeSet<_> = handles.iter().filter_map(|handle| self.memories.get(*handle as _)).collect();
        let bytes = memories.iter().map(|memory| memory.bytes).sum();
        let is_from_host =
            queue.context_devices == 1 || memories.iter().all(|memory| memory.flags & CL_MEM_USE_HOST_PTR != 0);
        let mut event = if flags & CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED != 0 {
            plain(TraceKind::Other, "migrate without content", 0)
        } else if flags & CL_MIGRATE_MEM_OBJECT_HOST != 0 {
            plain(TraceKind::Read, "migrate to host", bytes)
        } else if is_from_host {
            plain(TraceKind::Write, "migrate to device", bytes)
        } else {
            // The driver records the move, if one is needed.
            plain(TraceKind::Other, "migrate between devices", 0)
        };
        let numbers: Vec<_> = memories.iter().map(|memory| memory.number.to_string()).collect();
        add_detail(&mut event, detail::BUFFER, numbers.join(" "));
        event
    }

    /// With no `local` size, the driver chose one.
    pub fn launch(&self, kernel: Handle, global: &[usize], local: &[usize]) -> TraceEvent {
        let Some(kernel) = self.kernels.get(kernel) else { return plain(TraceKind::Kernel, "a kernel", 0) };
        let buffers: BTreeSet<&Memory> = kernel.buffers.values().collect();
        let bytes_without = |flag: cl_mem_flags| -> u64 {
            buffers.iter().filter(|buffer| buffer.flags & flag == 0).map(|buffer| buffer.bytes).sum()
        };
        let mut event = plain(TraceKind::Kernel, &kernel.name, bytes_without(0));
        add_detail(&mut event, detail::KERNEL, kernel.number);
        for (name, sizes) in [(detail::GLOBAL_SIZE, global), (detail::LOCAL_SIZE, local)] {
            if !sizes.is_empty() {
                let [x, y, z] = [0, 1, 2].map(|axis| sizes.get(axis).unwrap_or(&1));
                add_detail(&mut event, name, format_args!("{x}:{y}:{z}"));
            }
        }
        add_detail(&mut event, detail::READABLE_BYTES, bytes_without(CL_MEM_WRITE_ONLY));
        add_detail(&mut event, detail::WRITABLE_BYTES, bytes_without(CL_MEM_READ_ONLY));
        event
    }
}
