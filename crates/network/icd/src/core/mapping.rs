//! Mapping: a read into the object's bytes on the host, and a write from there when it is unmapped.

use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::commands::Part;

use super::command::Command;
use super::event::Event;
use super::memory::{Memory, View};
use super::queue::Queue;
use super::{Result, lock};

pub(super) struct Mapping {
    address: usize,
    part: Part,
    writable: bool,
}

impl Queue {
    /// Maps bytes or pixels. An image's mapping has the pitches of its shape.
    pub fn map(
        self: &Arc<Self>,
        view: View,
        flags: cl_map_flags,
        after: &[Arc<Event>],
        blocking: bool,
    ) -> Result<(*mut c_void, Arc<Event>)> {
        let (memory, part, host) = (view.memory.clone(), view.part, view.on_host()?);
        let pointer = host.pointer();
        let command_type = if memory.image.is_some() { CL_COMMAND_MAP_IMAGE } else { CL_COMMAND_MAP_BUFFER };
        let command = match flags & CL_MAP_WRITE_INVALIDATE_REGION {
            0 => Command::Refresh { view, host },
            _ => Command::Pass,
        };
        let event = self.enqueue(command_type, command, after, blocking)?;
        lock(&memory.mappings).push(Mapping { address: pointer as usize, part, writable: flags != CL_MAP_READ });
        Ok((pointer, event))
    }

    /// Fails with `CL_INVALID_VALUE` if `pointer` is not a mapping of `memory`.
    pub fn unmap(
        self: &Arc<Self>,
        memory: &Arc<Memory>,
        pointer: *mut c_void,
        after: &[Arc<Event>],
    ) -> Result<Arc<Event>> {
        let mut mappings = lock(&memory.mappings);
        let index = mappings.iter().rposition(|mapping| mapping.address == pointer as usize).ok_or(CL_INVALID_VALUE)?;
        let Mapping { part, writable, .. } = mappings.remove(index);
        drop(mappings);
        let to = View { memory: memory.clone(), part };
        let command = if writable { Command::Write { from: to.on_host()?, to } } else { Command::Pass };
        self.enqueue(CL_COMMAND_UNMAP_MEM_OBJECT, command, after, false)
    }

    /// Brings the objects to this queue's device, or with `CL_MIGRATE_MEM_OBJECT_HOST` into the program's memory.
    pub fn migrate(
        self: &Arc<Self>,
        memories: Vec<Arc<Memory>>,
        flags: cl_mem_migration_flags,
        after: &[Arc<Event>],
    ) -> Result<Arc<Event>> {
        const TYPE: cl_command_type = CL_COMMAND_MIGRATE_MEM_OBJECTS;
        if flags & CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED != 0 {
            let command =
                if flags & CL_MIGRATE_MEM_OBJECT_HOST == 0 { Command::Discard(memories) } else { Command::Pass };
            return self.enqueue(TYPE, command, after, false);
        }
        if flags & CL_MIGRATE_MEM_OBJECT_HOST == 0 {
            return self.enqueue(TYPE, Command::Migrate(memories), after, false);
        }
        let mut last = None;
        for memory in memories.iter().filter(|memory| memory.flags & CL_MEM_USE_HOST_PTR != 0) {
            let view = memory.whole();
            let command = Command::Refresh { host: view.on_host()?, view };
            last = Some(self.enqueue(TYPE, command, last.as_ref().map_or(after, std::slice::from_ref), false)?);
        }
        last.map_or_else(|| self.enqueue(TYPE, Command::Pass, after, false), Ok)
    }
}
