//! Command queues, and the commands that only order others.

use kernway_calls::*;

use super::arguments::{self, Events, array, objects, require};
use super::query::Query;
use crate::core::command::Command;
use crate::core::context::Context;
use crate::core::device::Device;
use crate::core::event::Event;
use crate::core::queue::Queue;
use crate::core::{Result, handle};

const ON_HOST: cl_command_queue_properties = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE;

pub fn clCreateCommandQueue(
    context: cl_context,
    device: cl_device_id,
    bits: cl_command_queue_properties,
) -> Result<cl_command_queue> {
    create(context, device, |_| require(bits & !ON_HOST == 0, CL_INVALID_VALUE).map(|()| (bits, Vec::new())))
}

pub unsafe fn clCreateCommandQueueWithProperties(
    context: cl_context,
    device: cl_device_id,
    properties: *const cl_queue_properties,
) -> Result<cl_command_queue> {
    const PRIORITY: cl_uint = 0x1096;
    const THROTTLE: cl_uint = 0x1097;
    create(context, device, |device| {
        // SAFETY: the caller's list.
        let (properties, mut bits) = (unsafe { arguments::properties(properties, CL_INVALID_VALUE) }?, 0);
        // These are hints, which promise nothing.
        let hint =
            |extension, level| require(device.has_extension(extension) && matches!(level, 1 | 2 | 4), CL_INVALID_VALUE);
        for &[name, value] in properties.as_chunks().0 {
            match cl_uint::try_from(name) {
                Ok(CL_QUEUE_PROPERTIES) => bits = value,
                Ok(CL_QUEUE_SIZE) => return Err(CL_INVALID_QUEUE_PROPERTIES),
                Ok(PRIORITY) => hint("cl_khr_priority_hints", value)?,
                Ok(THROTTLE) => hint("cl_khr_throttle_hints", value)?,
                _ => return Err(CL_INVALID_VALUE),
            }
        }
        require(bits & !(ON_HOST | CL_QUEUE_ON_DEVICE | CL_QUEUE_ON_DEVICE_DEFAULT) == 0, CL_INVALID_VALUE)?;
        Ok((bits, properties))
    })
}

fn create(
    context: cl_context,
    device: cl_device_id,
    properties: impl FnOnce(&Device) -> Result<(cl_command_queue_properties, Vec<cl_queue_properties>)>,
) -> Result<cl_command_queue> {
    let (context, device) = (handle::get::<Context>(context)?, handle::get::<Device>(device)?);
    context.site_of(&device)?;
    let (bits, list) = properties(&device)?;
    require(bits & !(device.limits.queue_properties & ON_HOST) == 0, CL_INVALID_QUEUE_PROPERTIES)?;
    let queue = Queue::new(context, device, bits)?;
    queue.property_list.get_or_init(|| list);
    Ok(handle::give(queue))
}

pub fn clRetainCommandQueue(queue: cl_command_queue) -> Result<()> {
    handle::retain::<Queue>(queue)
}

pub fn clReleaseCommandQueue(queue: cl_command_queue) -> Result<()> {
    clFlush(queue)?;
    handle::release::<Queue>(queue).map(drop)
}

pub fn clGetCommandQueueInfo(queue: cl_command_queue, name: cl_command_queue_info, query: Query) -> Result<()> {
    let queue = handle::get::<Queue>(queue)?;
    match name {
        CL_QUEUE_CONTEXT => query.object(&queue.context),
        CL_QUEUE_DEVICE => query.object(&queue.device),
        CL_QUEUE_REFERENCE_COUNT => query.references(&queue),
        CL_QUEUE_PROPERTIES => query.one(queue.properties),
        CL_QUEUE_PROPERTIES_ARRAY => query.list(queue.property_list.get().map_or(&[], Vec::as_slice)),
        CL_QUEUE_DEVICE_DEFAULT => query.optional::<Queue>(None),
        CL_QUEUE_SIZE => Err(CL_INVALID_COMMAND_QUEUE),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn clFlush(queue: cl_command_queue) -> Result<()> {
    handle::get::<Queue>(queue).map(|queue| queue.flush())
}

pub fn clFinish(queue: cl_command_queue) -> Result<()> {
    handle::get::<Queue>(queue)?.finish()
}

pub fn clEnqueueMarkerWithWaitList(queue: cl_command_queue, events: Events) -> Result<()> {
    events.enqueue(&handle::get(queue)?, CL_COMMAND_MARKER, Command::Marker, CL_FALSE)
}

pub fn clEnqueueBarrierWithWaitList(queue: cl_command_queue, events: Events) -> Result<()> {
    events.enqueue(&handle::get(queue)?, CL_COMMAND_BARRIER, Command::Barrier, CL_FALSE)
}

pub unsafe fn clEnqueueMarker(queue: cl_command_queue, event: *mut cl_event) -> Result<()> {
    handle::get::<Queue>(queue)?;
    require(!event.is_null(), CL_INVALID_VALUE)?;
    // SAFETY: the caller's place for the event.
    clEnqueueMarkerWithWaitList(queue, unsafe { Events::new(0, std::ptr::null(), event) })
}

pub fn clEnqueueBarrier(queue: cl_command_queue) -> Result<()> {
    handle::get::<Queue>(queue)?.enqueue(CL_COMMAND_BARRIER, Command::Barrier, &[], false).map(drop)
}

pub unsafe fn clEnqueueWaitForEvents(queue: cl_command_queue, count: cl_uint, list: *const cl_event) -> Result<()> {
    handle::get::<Queue>(queue)?;
    require(count > 0, CL_INVALID_VALUE)?;
    // SAFETY: the caller's array.
    unsafe {
        objects::<Event>(array(list, count, CL_INVALID_VALUE)?)?;
        clEnqueueBarrierWithWaitList(queue, Events::new(count, list, std::ptr::null_mut()))
    }
}
