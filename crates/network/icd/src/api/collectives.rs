//! dOpenCL's extension `cl_wwu_collective`: broadcast and reduce.
//!
//! Both are made of ordinary copies and launches, so their data moves between nodes as any other does, and a trace
//! shows it.

use std::collections::HashSet;
use std::ptr;

use kernway_calls::*;

use super::arguments::{Events, array, require};
use super::extensions::run;
use super::rectangle::overlap;
use super::transfer::bytes_of;
use crate::core::command::Command;
use crate::core::kernel::Kernel;
use crate::core::memory::Memory;
use crate::core::queue::Queue;
use crate::core::{Result, handle};
use crate::stack;

const CL_COMMAND_BROADCAST_BUFFER_WWU: cl_command_type = 0x1300;
const CL_COMMAND_REDUCE_BUFFER_WWU: cl_command_type = 0x1301;

type Release = unsafe fn(&(dyn Calls + 'static), *mut c_void) -> cl_int;

/// A reference to an object that the program never sees.
struct Own(*mut c_void, Release);

impl Own {
    fn new(release: Release, make: impl FnOnce(*mut cl_int) -> *mut c_void) -> Result<Own> {
        let mut code = CL_SUCCESS;
        let object = make(&mut code);
        require(code == CL_SUCCESS, code).map(|()| Own(object, release))
    }

    fn event(enqueue: impl FnOnce(*mut cl_event) -> cl_int) -> Result<Own> {
        let mut event = ptr::null_mut();
        check(enqueue(&mut event)).map(|()| Own(event, <dyn Calls>::clReleaseEvent))
    }

    /// A non-null `content` has `size` bytes.
    unsafe fn buffer(queue: &Queue, size: usize, content: *const c_void) -> Result<Own> {
        let (context, flags) = (handle::peek(&queue.context), if content.is_null() { 0 } else { CL_MEM_COPY_HOST_PTR });
        // SAFETY: the caller's promise.
        let make = |error| unsafe { stack().clCreateBuffer(context, flags, size, content.cast_mut(), error) };
        Own::new(<dyn Calls>::clReleaseMemObject, make)
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        // SAFETY: the call takes only a handle.
        unsafe { self.1(stack(), self.0) };
    }
}

fn check(code: cl_int) -> Result<()> {
    require(code == CL_SUCCESS, code)
}

fn as_list(events: &[cl_event]) -> (cl_uint, *const cl_event) {
    (events.len() as cl_uint, if events.is_empty() { ptr::null() } else { events.as_ptr() })
}

/// A buffer and an offset in it.
type Place = (cl_mem, usize);

fn copy(queue: cl_command_queue, from: Place, to: Place, size: usize, after: &[cl_event]) -> Result<Own> {
    let (waits, list) = as_list(after);
    // SAFETY: the wait list has its true length.
    Own::event(|event| unsafe {
        stack().clEnqueueCopyBuffer(queue, from.0, to.0, from.1, to.1, size, waits, list, event)
    })
}

/// Gives the program one event, of type `kind`, for all of `parts`.
unsafe fn conclude(queue: cl_command_queue, kind: cl_command_type, parts: &[Own], event: *mut cl_event) -> Result<()> {
    if event.is_null() {
        return Ok(());
    }
    let parts: Vec<_> = parts.iter().map(|part| part.0).collect();
    let (waits, list) = as_list(&parts);
    // SAFETY: the wait list has its true length, and the place for the event is the caller's.
    unsafe { Events::new(waits, list, event) }.enqueue(&handle::get(queue)?, kind, Command::Marker, CL_FALSE)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clEnqueueBroadcastBufferWWU(
    queues: *const cl_command_queue,
    source: cl_mem,
    count: cl_uint,
    targets: *const cl_mem,
    source_offset: usize,
    offsets: *const usize,
    size: usize,
    waits: cl_uint,
    wait_list: *const cl_event,
    event: *mut cl_event,
) -> cl_int {
    // SAFETY: the caller's arrays, and its place for the event.
    unsafe {
        run("clEnqueueBroadcastBufferWWU", &[], || {
            let after = array(wait_list, waits, CL_INVALID_EVENT_WAIT_LIST)?;
            broadcast((source, source_offset), &read_targets(count, queues, targets, offsets)?, size, after, event)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clEnqueueWriteBuffersWWU(
    queues: *const cl_command_queue,
    count: cl_uint,
    targets: *const cl_mem,
    offsets: *const usize,
    size: usize,
    source: *const c_void,
    waits: cl_uint,
    wait_list: *const cl_event,
    event: *mut cl_event,
) -> cl_int {
    // SAFETY: the caller's arrays and bytes, and its place for the event.
    unsafe {
        run("clEnqueueWriteBuffersWWU", &[], || {
            let after = array(wait_list, waits, CL_INVALID_EVENT_WAIT_LIST)?;
            let targets = read_targets(count, queues, targets, offsets)?;
            let (queue, (first, offset)) = (handle::get::<Queue>(targets[0].0)?, targets[0].1);
            require(!source.is_null() && size > 0, CL_INVALID_VALUE)?;
            bytes_of(&queue, first, offset, size)?;
            broadcast((Own::buffer(&queue, size, source)?.0, 0), &targets, size, after, event)
        })
    }
}

/// There is at least one.
unsafe fn read_targets(
    count: cl_uint,
    queues: *const cl_command_queue,
    buffers: *const cl_mem,
    offsets: *const usize,
) -> Result<Vec<(cl_command_queue, Place)>> {
    require(count > 0, CL_INVALID_VALUE)?;
    // SAFETY: the caller's arrays.
    let (queues, buffers, offsets) = unsafe {
        let offsets = array(offsets, count, CL_INVALID_VALUE).unwrap_or_default();
        (array(queues, count, CL_INVALID_VALUE)?, array(buffers, count, CL_INVALID_VALUE)?, offsets)
    };
    Ok((0..queues.len()).map(|at| (queues[at], (buffers[at], offsets.get(at).copied().unwrap_or(0)))).collect())
}

unsafe fn broadcast(
    source: Place,
    targets: &[(cl_command_queue, Place)],
    size: usize,
    after: &[cl_event],
    event: *mut cl_event,
) -> Result<()> {
    // A call that is refused must copy nothing, so all are checked first.
    let mut seen = HashSet::new();
    for &(queue, (buffer, offset)) in targets {
        let queue = handle::get::<Queue>(queue)?;
        let (from, to) = (bytes_of(&queue, source.0, source.1, size)?, bytes_of(&queue, buffer, offset, size)?);
        require(size > 0 && seen.insert(buffer), CL_INVALID_VALUE)?;
        require(!overlap(&from, &to), CL_MEM_COPY_OVERLAP)?;
    }
    let copies = targets.iter().map(|&(queue, target)| copy(queue, source, target, size, after));
    // SAFETY: the caller's place for the event.
    unsafe { conclude(targets[0].0, CL_COMMAND_BROADCAST_BUFFER_WWU, &copies.collect::<Result<Vec<_>>>()?, event) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clEnqueueReduceBufferWWU(
    queue: cl_command_queue,
    count: cl_uint,
    sources: *const cl_mem,
    target: cl_mem,
    kernel: cl_kernel,
    axes: cl_uint,
    offset: *const usize,
    global: *const usize,
    local: *const usize,
    waits: cl_uint,
    wait_list: *const cl_event,
    event: *mut cl_event,
) -> cl_int {
    // SAFETY: the caller's arrays, and its place for the event.
    unsafe {
        run("clEnqueueReduceBufferWWU", &[], || {
            let (sources, own_queue) = (array(sources, count, CL_INVALID_VALUE)?, handle::get::<Queue>(queue)?);
            let size = common_size(&own_queue, sources, target)?;
            let [result_at, next_at] = handle::get::<Kernel>(kernel)?.operands().ok_or(CL_INVALID_KERNEL_ARGS)?;
            require((1..=3).contains(&axes), CL_INVALID_WORK_DIMENSION)?;

            // With a result and a kernel of our own, the target may be a source, and a refusal changes nothing.
            let result = Own::buffer(&own_queue, size, ptr::null())?;
            let fold = Own::new(<dyn Calls>::clReleaseKernel, |error| stack().clCloneKernel(kernel, error))?;
            let set = |at, buffer: &cl_mem| {
                check(stack().clSetKernelArg(fold.0, at, size_of::<cl_mem>(), ptr::from_ref(buffer).cast()))
            };
            set(result_at, &result.0)?;
            let after = array(wait_list, waits, CL_INVALID_EVENT_WAIT_LIST)?;
            let mut last = copy(queue, (sources[0], 0), (result.0, 0), size, after)?;
            for source in &sources[1..] {
                set(next_at, source)?;
                last = Own::event(|event| {
                    stack().clEnqueueNDRangeKernel(queue, fold.0, axes, offset, global, local, 1, &last.0, event)
                })?;
            }
            let stored = copy(queue, (result.0, 0), (target, 0), size, &[last.0])?;
            conclude(queue, CL_COMMAND_REDUCE_BUFFER_WWU, &[stored], event)
        })
    }
}

/// The size of each source, for which the target has room.
fn common_size(queue: &Queue, sources: &[cl_mem], target: cl_mem) -> Result<usize> {
    let size = handle::get::<Memory>(*sources.first().ok_or(CL_INVALID_VALUE)?)?.size;
    for &source in sources {
        require(bytes_of(queue, source, 0, size)?.memory.size == size, CL_INVALID_VALUE)?;
    }
    bytes_of(queue, target, 0, size).map(|_| size)
}
