//! Commands on the bytes of buffers, and unmapping and migration for any memory object.

use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::commands::Part;

use super::arguments::{Events, array, bytes, require};
use super::rectangle::overlap;
use crate::core::command::Command;
use crate::core::host::HostSpan;
use crate::core::memory::{Memory, View};
use crate::core::queue::Queue;
use crate::core::{Result, handle};

pub(super) fn memory_for(queue: &Queue, memory: cl_mem) -> Result<Arc<Memory>> {
    let memory = handle::get::<Memory>(memory)?;
    require(Arc::ptr_eq(&memory.context, &queue.context), CL_INVALID_CONTEXT)?;
    Ok(memory)
}

pub(super) fn buffer_for(queue: &Queue, buffer: cl_mem) -> Result<Arc<Memory>> {
    let buffer = memory_for(queue, buffer)?;
    require(buffer.image.is_none(), CL_INVALID_MEM_OBJECT)?;
    require(buffer.offset.is_multiple_of(queue.device.limits.alignment), CL_MISALIGNED_SUB_BUFFER_OFFSET)?;
    Ok(buffer)
}

pub(super) fn bytes_of(queue: &Queue, buffer: cl_mem, offset: usize, size: usize) -> Result<View> {
    let memory = buffer_for(queue, buffer)?;
    require(offset.checked_add(size).is_some_and(|end| end <= memory.size), CL_INVALID_VALUE)?;
    Ok(View { memory, part: Part::Bytes { offset, size } })
}

pub(super) fn host_may_read(view: View) -> Result<View> {
    require(view.memory.flags & (CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS) == 0, CL_INVALID_OPERATION)
        .map(|()| view)
}

pub(super) fn host_may_write(view: View) -> Result<View> {
    require(view.memory.flags & (CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS) == 0, CL_INVALID_OPERATION)
        .map(|()| view)
}

/// What moves no bytes still has its place in the queue, and its event.
fn unless_empty(size: usize, command: Command) -> Command {
    if size == 0 { Command::Pass } else { command }
}

pub unsafe fn clEnqueueReadBuffer(
    queue: cl_command_queue,
    buffer: cl_mem,
    blocking: cl_bool,
    offset: usize,
    size: usize,
    host: *mut c_void,
    events: Events,
) -> Result<()> {
    let queue = handle::get(queue)?;
    let from = host_may_read(bytes_of(&queue, buffer, offset, size)?)?;
    require(!host.is_null(), CL_INVALID_VALUE)?;
    // SAFETY: the caller's memory.
    let to = unsafe { HostSpan::bytes(host, size) };
    events.enqueue(&queue, CL_COMMAND_READ_BUFFER, unless_empty(size, Command::Read { from, to }), blocking)
}

pub unsafe fn clEnqueueWriteBuffer(
    queue: cl_command_queue,
    buffer: cl_mem,
    blocking: cl_bool,
    offset: usize,
    size: usize,
    host: *const c_void,
    events: Events,
) -> Result<()> {
    let queue = handle::get(queue)?;
    let to = host_may_write(bytes_of(&queue, buffer, offset, size)?)?;
    require(!host.is_null(), CL_INVALID_VALUE)?;
    // SAFETY: the caller's memory.
    let from = unsafe { HostSpan::bytes(host, size) };
    events.enqueue(&queue, CL_COMMAND_WRITE_BUFFER, unless_empty(size, Command::Write { to, from }), blocking)
}

pub fn clEnqueueCopyBuffer(
    queue: cl_command_queue,
    source: cl_mem,
    target: cl_mem,
    source_offset: usize,
    target_offset: usize,
    size: usize,
    events: Events,
) -> Result<()> {
    let queue = handle::get(queue)?;
    let (from, to) = (bytes_of(&queue, source, source_offset, size)?, bytes_of(&queue, target, target_offset, size)?);
    require(size > 0, CL_INVALID_VALUE)?;
    require(!overlap(&from, &to), CL_MEM_COPY_OVERLAP)?;
    events.enqueue(&queue, CL_COMMAND_COPY_BUFFER, Command::Copy { from, to }, CL_FALSE)
}

pub unsafe fn clEnqueueFillBuffer(
    queue: cl_command_queue,
    buffer: cl_mem,
    pattern: *const c_void,
    pattern_size: usize,
    offset: usize,
    size: usize,
    events: Events,
) -> Result<()> {
    let queue = handle::get(queue)?;
    let to = bytes_of(&queue, buffer, offset, size)?;
    require(pattern_size.is_power_of_two() && pattern_size <= 128, CL_INVALID_VALUE)?;
    require(offset.is_multiple_of(pattern_size) && size.is_multiple_of(pattern_size), CL_INVALID_VALUE)?;
    // SAFETY: the caller's pattern.
    let pattern = unsafe { bytes(pattern, pattern_size, CL_INVALID_VALUE) }?.to_vec();
    events.enqueue(&queue, CL_COMMAND_FILL_BUFFER, unless_empty(size, Command::Fill { to, pattern }), CL_FALSE)
}

pub fn clEnqueueMapBuffer(
    queue: cl_command_queue,
    buffer: cl_mem,
    blocking: cl_bool,
    flags: cl_map_flags,
    offset: usize,
    size: usize,
    events: Events,
) -> Result<*mut c_void> {
    let queue = handle::get(queue)?;
    let view = bytes_of(&queue, buffer, offset, size)?;
    require(size > 0, CL_INVALID_VALUE)?;
    map(&queue, view, blocking, flags, events)
}

pub(super) fn map(
    queue: &Arc<Queue>,
    mut view: View,
    blocking: cl_bool,
    flags: cl_map_flags,
    events: Events,
) -> Result<*mut c_void> {
    require(flags == CL_MAP_WRITE_INVALIDATE_REGION || flags & !(CL_MAP_READ | CL_MAP_WRITE) == 0, CL_INVALID_VALUE)?;
    if flags & CL_MAP_READ != 0 {
        view = host_may_read(view)?;
    }
    if flags & !CL_MAP_READ != 0 {
        view = host_may_write(view)?;
    }
    let (pointer, event) = queue.map(view, flags, &events.wait_list(&queue.context)?, blocking != CL_FALSE)?;
    events.give(event);
    Ok(pointer)
}

pub fn clEnqueueUnmapMemObject(
    queue: cl_command_queue,
    memory: cl_mem,
    mapped: *mut c_void,
    events: Events,
) -> Result<()> {
    let queue = handle::get::<Queue>(queue)?;
    let event = queue.unmap(&memory_for(&queue, memory)?, mapped, &events.wait_list(&queue.context)?)?;
    events.give(event);
    Ok(())
}

pub unsafe fn clEnqueueMigrateMemObjects(
    queue: cl_command_queue,
    count: cl_uint,
    memories: *const cl_mem,
    flags: cl_mem_migration_flags,
    events: Events,
) -> Result<()> {
    let queue = handle::get::<Queue>(queue)?;
    require(count > 0, CL_INVALID_VALUE)?;
    require(flags & !(CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED) == 0, CL_INVALID_VALUE)?;
    // SAFETY: the caller's array.
    let memories = unsafe { array(memories, count, CL_INVALID_VALUE) }?;
    let memories = memories.iter().map(|&memory| memory_for(&queue, memory)).collect::<Result<_>>()?;
    let event = queue.migrate(memories, flags, &events.wait_list(&queue.context)?)?;
    events.give(event);
    Ok(())
}
