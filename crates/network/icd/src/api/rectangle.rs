//! Commands on rectangles of buffers.

use std::ops::Range;
use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::commands::Part;

use super::arguments::{Events, require, three};
use super::transfer::{buffer_for, host_may_read, host_may_write};
use crate::core::command::Command;
use crate::core::host::HostSpan;
use crate::core::memory::{Memory, View};
use crate::core::queue::Queue;
use crate::core::{Result, handle};

/// Gives the pitches with their defaults, and the bytes from the rectangle's first to past its last.
fn lay_out(origin: [usize; 3], region: [usize; 3], [row, slice]: [usize; 2]) -> Result<([usize; 2], Range<usize>)> {
    require(!region.contains(&0), CL_INVALID_VALUE)?;
    let row = if row == 0 { region[0] } else { row };
    let rows = row.checked_mul(region[1]).ok_or(CL_INVALID_VALUE)?;
    let slice = if slice == 0 { rows } else { slice };
    require(row >= region[0] && slice >= rows && slice.is_multiple_of(row), CL_INVALID_VALUE)?;
    let place = |[x, y, z]: [usize; 3]| x.checked_add(y.checked_mul(row)?)?.checked_add(z.checked_mul(slice)?);
    let bytes = || Some(place(origin)?..place(origin)?.checked_add(place([region[0], region[1] - 1, region[2] - 1])?)?);
    Ok(([row, slice], bytes().filter(|bytes| bytes.end <= isize::MAX as usize).ok_or(CL_INVALID_VALUE)?))
}

unsafe fn in_buffer(
    queue: &Queue,
    buffer: cl_mem,
    origin: *const usize,
    region: *const usize,
    pitches: [usize; 2],
) -> Result<View> {
    // SAFETY: the caller's arrays.
    let (memory, origin, region) = unsafe { (buffer_for(queue, buffer)?, three(origin)?, three(region)?) };
    let (pitches, bytes) = lay_out(origin, region, pitches)?;
    require(bytes.end <= memory.size, CL_INVALID_VALUE)?;
    Ok(View { memory, part: Part::Rectangle { origin, region, pitches } })
}

unsafe fn on_host(host: *const c_void, origin: *const usize, view: &View, pitches: [usize; 2]) -> Result<HostSpan> {
    require(!host.is_null(), CL_INVALID_VALUE)?;
    // SAFETY: the caller's array and memory.
    unsafe {
        let (pitches, bytes) = lay_out(three(origin)?, view.part.extent(), pitches)?;
        Ok(HostSpan::rows(host.wrapping_byte_add(bytes.start), view.part.extent(), pitches))
    }
}

pub unsafe fn clEnqueueReadBufferRect(
    queue: cl_command_queue,
    buffer: cl_mem,
    blocking: cl_bool,
    origin: *const usize,
    host_origin: *const usize,
    region: *const usize,
    row_pitch: usize,
    slice_pitch: usize,
    host_row_pitch: usize,
    host_slice_pitch: usize,
    host: *mut c_void,
    events: Events,
) -> Result<()> {
    let queue = handle::get(queue)?;
    // SAFETY: the caller's arrays and memory.
    unsafe {
        let from = host_may_read(in_buffer(&queue, buffer, origin, region, [row_pitch, slice_pitch])?)?;
        let to = on_host(host, host_origin, &from, [host_row_pitch, host_slice_pitch])?;
        events.enqueue(&queue, CL_COMMAND_READ_BUFFER_RECT, Command::Read { from, to }, blocking)
    }
}

pub unsafe fn clEnqueueWriteBufferRect(
    queue: cl_command_queue,
    buffer: cl_mem,
    blocking: cl_bool,
    origin: *const usize,
    host_origin: *const usize,
    region: *const usize,
    row_pitch: usize,
    slice_pitch: usize,
    host_row_pitch: usize,
    host_slice_pitch: usize,
    host: *const c_void,
    events: Events,
) -> Result<()> {
    let queue = handle::get(queue)?;
    // SAFETY: the caller's arrays and memory.
    unsafe {
        let to = host_may_write(in_buffer(&queue, buffer, origin, region, [row_pitch, slice_pitch])?)?;
        let from = on_host(host, host_origin, &to, [host_row_pitch, host_slice_pitch])?;
        events.enqueue(&queue, CL_COMMAND_WRITE_BUFFER_RECT, Command::Write { to, from }, blocking)
    }
}

pub unsafe fn clEnqueueCopyBufferRect(
    queue: cl_command_queue,
    source: cl_mem,
    target: cl_mem,
    source_origin: *const usize,
    target_origin: *const usize,
    region: *const usize,
    source_row_pitch: usize,
    source_slice_pitch: usize,
    target_row_pitch: usize,
    target_slice_pitch: usize,
    events: Events,
) -> Result<()> {
    let queue = handle::get(queue)?;
    // SAFETY: the caller's arrays.
    let from = unsafe { in_buffer(&queue, source, source_origin, region, [source_row_pitch, source_slice_pitch]) }?;
    // SAFETY: as above.
    let to = unsafe { in_buffer(&queue, target, target_origin, region, [target_row_pitch, target_slice_pitch]) }?;
    if let (Part::Rectangle { pitches: one, .. }, Part::Rectangle { pitches: other, .. }) = (from.part, to.part) {
        require(source != target || one[0] == other[0] || one[1] == other[1], CL_INVALID_VALUE)?;
    }
    require(!overlap(&from, &to), CL_MEM_COPY_OVERLAP)?;
    events.enqueue(&queue, CL_COMMAND_COPY_BUFFER_RECT, Command::Copy { from, to }, CL_FALSE)
}

/// Whether two views share a byte.
pub(super) fn overlap(one: &View, other: &View) -> bool {
    fn root(memory: &Arc<Memory>) -> (&Arc<Memory>, usize) {
        memory.parent.as_ref().map(root).map_or((memory, 0), |(root, start)| (root, start + memory.offset))
    }
    let rows = |view: &View| {
        let ([x, y, z], [row_pitch, slice_pitch]) = match view.part {
            Part::Bytes { offset, .. } => ([offset, 0, 0], [0, 0]),
            Part::Rectangle { origin, pitches, .. } => (origin, pitches),
            Part::Pixels { origin: [x, y, z], pixel_bytes, .. } => {
                ([x * pixel_bytes, y, z], view.memory.image.map_or([0; 2], |shape| shape.pitches()))
            }
        };
        let (first, [bytes, rows, slices]) = (root(&view.memory).1 + x, view.part.extent());
        let start = move |index| first + (y + index % rows) * row_pitch + (z + index / rows) * slice_pitch;
        (0..rows * slices).map(move |index| start(index)..start(index) + bytes).peekable()
    };
    if !Arc::ptr_eq(root(&one.memory).0, root(&other.memory).0) {
        return false;
    }
    // Each view's rows come in order.
    let mut others = rows(other);
    rows(one).any(|row| {
        while others.next_if(|other| other.end <= row.start).is_some() {}
        others.peek().is_some_and(|other| other.start < row.end)
    })
}
