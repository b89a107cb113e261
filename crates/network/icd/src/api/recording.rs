//! The extension `cl_khr_command_buffer`, in version 0.9.0. A command is checked by the call that would enqueue it.

use std::sync::Arc;

use kernway_calls::*;

use super::arguments::{self, Events, array, objects, put, require};
use super::extensions::run;
use super::query::Query;
use super::{image, launch, rectangle, transfer};
use crate::core::command::Command;
use crate::core::queue::Queue;
use crate::core::recording::{Recording, Stage};
use crate::core::{Result, handle};

type RecordingHandle = *mut c_void;

const QUEUES: cl_uint = 0x1294;
const NUM_QUEUES: cl_uint = 0x1295;
const REFERENCE_COUNT: cl_uint = 0x1296;
const STATE: cl_uint = 0x1297;
const PROPERTIES_ARRAY: cl_uint = 0x1298;
const CONTEXT: cl_uint = 0x1299;

unsafe extern "C" fn clCreateCommandBufferKHR(
    count: cl_uint,
    queues: *const cl_command_queue,
    properties: *const cl_properties,
    error: *mut cl_int,
) -> RecordingHandle {
    const FLAGS: cl_properties = 0x1293;
    const SIMULTANEOUS_USE: cl_properties = 1;
    // SAFETY: the caller's arrays and error argument.
    unsafe {
        run("clCreateCommandBufferKHR", &[error], || {
            require(count == 1, CL_INVALID_VALUE)?;
            let queue = handle::get::<Queue>(array(queues, count, CL_INVALID_VALUE)?[0])?;
            let properties = arguments::properties(properties, CL_INVALID_VALUE)?;
            let may_overlap = match properties[..] {
                [] | [0] | [FLAGS, 0, 0] => false,
                [FLAGS, SIMULTANEOUS_USE, 0] => true,
                _ => return Err(CL_INVALID_VALUE),
            };
            Ok(handle::give(Recording::new(queue, properties, may_overlap)))
        })
    }
}

extern "C" fn clRetainCommandBufferKHR(recording: RecordingHandle) -> cl_int {
    // SAFETY: there is no error argument.
    unsafe { run("clRetainCommandBufferKHR", &[], || handle::retain::<Recording>(recording)) }
}

extern "C" fn clReleaseCommandBufferKHR(recording: RecordingHandle) -> cl_int {
    // SAFETY: there is no error argument.
    unsafe { run("clReleaseCommandBufferKHR", &[], || handle::release::<Recording>(recording).map(drop)) }
}

extern "C" fn clFinalizeCommandBufferKHR(recording: RecordingHandle) -> cl_int {
    // SAFETY: there is no error argument.
    unsafe { run("clFinalizeCommandBufferKHR", &[], || handle::get::<Recording>(recording)?.finish()) }
}

unsafe extern "C" fn clEnqueueCommandBufferKHR(
    count: cl_uint,
    queues: *const cl_command_queue,
    recording: RecordingHandle,
    wait_count: cl_uint,
    wait_list: *const cl_event,
    event: *mut cl_event,
) -> cl_int {
    // SAFETY: the caller's arrays, and its place for the event.
    unsafe {
        run("clEnqueueCommandBufferKHR", &[], || {
            let recording = handle::get::<Recording>(recording)?;
            require(count <= 1, CL_INVALID_VALUE)?;
            let own = &recording.queue;
            let queue = objects::<Queue>(array(queues, count, CL_INVALID_VALUE)?)?.pop().unwrap_or_else(|| own.clone());
            require(Arc::ptr_eq(&queue.context, &own.context), CL_INVALID_CONTEXT)?;
            let is_alike = Arc::ptr_eq(&queue.device, &own.device) && queue.properties == own.properties;
            require(is_alike, CL_INCOMPATIBLE_COMMAND_QUEUE_KHR)?;
            let events = Events::new(wait_count, wait_list, event);
            let last = recording.run(&queue, &events.wait_list(&queue.context)?)?;
            events.give(last);
            Ok(())
        })
    }
}

unsafe extern "C" fn clGetCommandBufferInfoKHR(
    recording: RecordingHandle,
    name: cl_uint,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> cl_int {
    let answer = |recording: Arc<Recording>, query: Query| match name {
        QUEUES => query.object(&recording.queue),
        NUM_QUEUES => query.one::<cl_uint>(1),
        REFERENCE_COUNT => query.references(&recording),
        STATE => query.one::<cl_uint>(match recording.stage() {
            Stage::Recording => 0,
            Stage::Executable => 1,
            Stage::Pending => 2,
        }),
        PROPERTIES_ARRAY => query.list(&recording.properties),
        CONTEXT => query.object(&recording.queue.context),
        _ => Err(CL_INVALID_VALUE),
    };
    // SAFETY: the caller's places for the answer.
    unsafe { run("clGetCommandBufferInfoKHR", &[], || answer(handle::get(recording)?, Query::new(room, value, size))) }
}

fn barrier(queue: cl_command_queue, events: Events) -> Result<()> {
    events.enqueue(&handle::get(queue)?, CL_COMMAND_BARRIER, Command::Pass, CL_FALSE)
}

unsafe fn kernel(
    queue: cl_command_queue,
    properties: *const cl_properties,
    kernel: cl_kernel,
    dimensions: cl_uint,
    offset: *const usize,
    global: *const usize,
    local: *const usize,
    events: Events,
) -> Result<()> {
    // SAFETY: the same contract.
    unsafe {
        require(arguments::properties(properties, CL_INVALID_VALUE)?.len() <= 1, CL_INVALID_VALUE)?;
        launch::clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, events)
    }
}

macro_rules! commands {
    ($($name:ident = $enqueue:path: ($($argument:ident: $type:ty),*);)*) => {
        $(unsafe extern "C" fn $name(
            recording: RecordingHandle,
            queue: cl_command_queue,
            $($argument: $type,)*
            wait_count: cl_uint,
            wait_list: *const cl_uint,
            sync_point: *mut cl_uint,
            mutable_handle: *mut *mut c_void,
        ) -> cl_int {
            // SAFETY: the caller's arrays, and its place for the sync point.
            unsafe {
                run(stringify!($name), &[], || {
                    let recording = handle::get::<Recording>(recording)?;
                    require(queue.is_null(), CL_INVALID_COMMAND_QUEUE)?;
                    require(mutable_handle.is_null(), CL_INVALID_VALUE)?;
                    let waits = array(wait_list, wait_count, CL_INVALID_SYNC_POINT_WAIT_LIST_KHR)?;
                    let known = 1..=recording.last_sync_point();
                    require(waits.iter().all(|wait| known.contains(wait)), CL_INVALID_SYNC_POINT_WAIT_LIST_KHR)?;
                    $enqueue(handle::peek(&recording.queue), $($argument,)* Events::recorded_in(recording.clone()))?;
                    put(sync_point, recording.last_sync_point());
                    Ok(())
                })
            }
        })*

        fn command_address(name: &[u8]) -> Option<*mut c_void> {
            [$((stringify!($name), $name as *mut c_void)),*].iter().find(|known| known.0.as_bytes() == name).map(|known| known.1)
        }
    };
}

type Three = *const usize;

commands! {
    clCommandBarrierWithWaitListKHR = barrier: ();
    clCommandCopyBufferKHR = transfer::clEnqueueCopyBuffer:
        (source: cl_mem, target: cl_mem, source_offset: usize, target_offset: usize, size: usize);
    clCommandCopyBufferRectKHR = rectangle::clEnqueueCopyBufferRect:
        (source: cl_mem, target: cl_mem, source_origin: Three, target_origin: Three, region: Three,
        source_row_pitch: usize, source_slice_pitch: usize, target_row_pitch: usize, target_slice_pitch: usize);
    clCommandCopyBufferToImageKHR = image::clEnqueueCopyBufferToImage:
        (buffer: cl_mem, image: cl_mem, offset: usize, origin: Three, region: Three);
    clCommandCopyImageKHR = image::clEnqueueCopyImage:
        (source: cl_mem, target: cl_mem, source_origin: Three, target_origin: Three, region: Three);
    clCommandCopyImageToBufferKHR = image::clEnqueueCopyImageToBuffer:
        (image: cl_mem, buffer: cl_mem, origin: Three, region: Three, offset: usize);
    clCommandFillBufferKHR = transfer::clEnqueueFillBuffer:
        (buffer: cl_mem, pattern: *const c_void, pattern_size: usize, offset: usize, size: usize);
    clCommandFillImageKHR = image::clEnqueueFillImage:
        (image: cl_mem, colour: *const c_void, origin: Three, region: Three);
    clCommandNDRangeKernelKHR = kernel:
        (properties: *const cl_properties, function: cl_kernel, dimensions: cl_uint,
        offset: Three, global: Three, local: Three);
}

pub(super) fn address_of(name: &[u8]) -> Option<*mut c_void> {
    Some(match name {
        b"clCreateCommandBufferKHR" => clCreateCommandBufferKHR as _,
        b"clRetainCommandBufferKHR" => clRetainCommandBufferKHR as _,
        b"clReleaseCommandBufferKHR" => clReleaseCommandBufferKHR as _,
        b"clFinalizeCommandBufferKHR" => clFinalizeCommandBufferKHR as _,
        b"clEnqueueCommandBufferKHR" => clEnqueueCommandBufferKHR as _,
        b"clGetCommandBufferInfoKHR" => clGetCommandBufferInfoKHR as _,
        _ => return command_address(name),
    })
}
