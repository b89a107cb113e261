//! Queues, events, markers and barriers.

use std::ptr::{null, null_mut};

use kernway_calls::*;

use super::info::{Info, query};
use super::{counted, list, pairs, put};
use crate::device::{Context, Device};
use crate::object::{Handle, Kind};
use crate::schedule::{Event, Queue, Work};
use crate::{Result, require};

pub fn clCreateCommandQueue(
    context: cl_context,
    device: cl_device_id,
    properties: cl_command_queue_properties,
    _: *mut cl_int,
) -> Result<cl_command_queue> {
    let queue = Queue::new(Context::find(context)?, Device::find(device)?);
    queue.set_properties(properties)?;
    Ok(queue.register().hand_out())
}

pub unsafe fn clCreateCommandQueueWithProperties(
    context: cl_context,
    device: cl_device_id,
    properties: *const cl_queue_properties,
    error: *mut cl_int,
) -> Result<cl_command_queue> {
    // SAFETY: the call's contract.
    match unsafe { pairs(properties) }[..] {
        [] => clCreateCommandQueue(context, device, 0, error),
        [[name, bits]] if name == u64::from(CL_QUEUE_PROPERTIES) => clCreateCommandQueue(context, device, bits, error),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub unsafe fn clSetCommandQueueProperty(
    queue: cl_command_queue,
    properties: cl_command_queue_properties,
    enable: cl_bool,
    old: *mut cl_command_queue_properties,
) -> Result {
    let queue = Queue::find(queue)?;
    let before = queue.properties();
    // SAFETY: the call's contract.
    unsafe { put(old, before) };
    if properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
        queue.finish()?;
    }
    queue.set_properties(if enable == CL_FALSE { before & !properties } else { before | properties })
}

counted!(Queue, clRetainCommandQueue, clReleaseCommandQueue);

query!(clGetCommandQueueInfo(queue: cl_command_queue, name: cl_uint) => queue_info(&Queue::find(queue)?, name));

fn queue_info(queue: &Handle<Queue>, name: cl_uint) -> Result<Info> {
    Ok(match name {
        CL_QUEUE_CONTEXT => Info::of(queue.context.address()),
        CL_QUEUE_DEVICE => Info::of(queue.device.address()),
        CL_QUEUE_REFERENCE_COUNT => Info::of(queue.references()),
        CL_QUEUE_PROPERTIES => Info::of(queue.properties()),
        _ => return Err(CL_INVALID_VALUE),
    })
}

/// The vendor's flush waits, and some programs read their results after it.
pub fn clFlush(queue: cl_command_queue) -> Result {
    clFinish(queue)
}

pub fn clFinish(queue: cl_command_queue) -> Result {
    Queue::find(queue)?.finish()
}

/// The arguments that every command has.
pub(super) struct Order {
    pub queue: Handle<Queue>,
    after: Vec<Handle<Event>>,
    event: *mut cl_event,
}

impl Order {
    /// # Safety
    /// `waits` is null or holds `count` handles, and `event` is null or stays writable.
    pub unsafe fn new(
        queue: cl_command_queue,
        count: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) -> Result<Self> {
        let queue = Queue::find(queue)?;
        // SAFETY: the caller's promise.
        let after = if count == 0 { Ok(Vec::new()) } else { unsafe { find_events(count, waits) } };
        Ok(Self { queue, after: after.map_err(|_| CL_INVALID_EVENT_WAIT_LIST)?, event })
    }

    pub fn place(self, kind: cl_command_type, blocking: cl_bool, work: Work) -> Result {
        let event = self.queue.enqueue(kind, &self.after, work);
        if blocking != CL_FALSE {
            wait(&event)?;
        }
        if !self.event.is_null() {
            // SAFETY: promised to `new`.
            unsafe { put(self.event, event.hand_out()) };
        }
        Ok(())
    }
}

/// # Safety
/// `events` is null or holds `count` handles.
unsafe fn find_events(count: cl_uint, events: *const cl_event) -> Result<Vec<Handle<Event>>> {
    // SAFETY: the caller's promise.
    unsafe { list(count, events) }?.iter().map(|&event| Event::find(event)).collect()
}

fn wait(event: &Event) -> Result {
    if event.wait() == CL_COMPLETE {
        return Ok(());
    }
    if let Some((queue, _)) = &event.place {
        // The program now knows, so the queue may go on.
        let _ = queue.report_failure();
    }
    Err(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
}

pub unsafe fn clWaitForEvents(count: cl_uint, events: *const cl_event) -> Result {
    // SAFETY: the call's contract.
    let outcomes: Vec<_> = unsafe { find_events(count, events) }?.iter().map(|event| wait(event)).collect();
    outcomes.into_iter().collect()
}

pub unsafe fn clEnqueueMarkerWithWaitList(
    queue: cl_command_queue,
    count: cl_uint,
    waits: *const cl_event,
    event: *mut cl_event,
) -> Result {
    // SAFETY: the call's contract.
    unsafe { Order::new(queue, count, waits, event) }?.place(CL_COMMAND_MARKER, CL_FALSE, Work::transfer(|| Ok(())))
}

pub unsafe fn clEnqueueBarrierWithWaitList(
    queue: cl_command_queue,
    count: cl_uint,
    waits: *const cl_event,
    event: *mut cl_event,
) -> Result {
    // SAFETY: the call's contract.
    unsafe { Order::new(queue, count, waits, event) }?.place(CL_COMMAND_BARRIER, CL_FALSE, Work::transfer(|| Ok(())))
}

pub unsafe fn clEnqueueMarker(queue: cl_command_queue, event: *mut cl_event) -> Result {
    // SAFETY: the call's contract.
    unsafe { clEnqueueMarkerWithWaitList(queue, 0, null(), event) }
}

pub fn clEnqueueBarrier(queue: cl_command_queue) -> Result {
    // SAFETY: there are no events.
    unsafe { clEnqueueBarrierWithWaitList(queue, 0, null(), null_mut()) }
}

pub unsafe fn clEnqueueWaitForEvents(queue: cl_command_queue, count: cl_uint, waits: *const cl_event) -> Result {
    // SAFETY: the call's contract.
    unsafe { clEnqueueBarrierWithWaitList(queue, count, waits, null_mut()) }
}

pub fn clCreateUserEvent(context: cl_context, _: *mut cl_int) -> Result<cl_event> {
    Ok(Event::new(Context::find(context)?, None, CL_COMMAND_USER).register().hand_out())
}

pub fn clSetUserEventStatus(event: cl_event, status: cl_int) -> Result {
    let event = Event::find(event)?;
    require(event.place.is_none(), CL_INVALID_EVENT)?;
    require(status <= CL_COMPLETE, CL_INVALID_VALUE)?;
    event.advance(status)
}

pub unsafe fn clSetEventCallback(
    event: cl_event,
    status: cl_int,
    callback: EventCallback,
    data: *mut c_void,
) -> Result {
    let (event, data) = (Event::find(event)?, data as usize);
    let callback = callback.filter(|_| (CL_COMPLETE..=CL_SUBMITTED).contains(&status)).ok_or(CL_INVALID_VALUE)?;
    let kept = event.clone();
    // SAFETY: the program gave the function and its data for this.
    event.call_back(status, Box::new(move |status| unsafe { callback(kept.raw(), status, data as _) }));
    Ok(())
}

counted!(Event, clRetainEvent, clReleaseEvent);

query!(clGetEventInfo(event: cl_event, name: cl_uint) => event_info(&Event::find(event)?, name));

fn event_info(event: &Handle<Event>, name: cl_uint) -> Result<Info> {
    Ok(match name {
        CL_EVENT_COMMAND_QUEUE => Info::of(event.place.as_ref().map_or(0, |(queue, _)| queue.address())),
        CL_EVENT_CONTEXT => Info::of(event.context.address()),
        CL_EVENT_COMMAND_TYPE => Info::of(event.command),
        CL_EVENT_COMMAND_EXECUTION_STATUS => Info::of(event.status()),
        CL_EVENT_REFERENCE_COUNT => Info::of(event.references()),
        CL_EVENT_COMPUTE_UNIT_KERNWAY => Info::text(&event.compute_unit().ok_or(CL_INVALID_VALUE)?),
        _ => return Err(CL_INVALID_VALUE),
    })
}

query!(clGetEventProfilingInfo(event: cl_event, name: cl_uint) => event_time(&Event::find(event)?, name));

fn event_time(event: &Handle<Event>, name: cl_uint) -> Result<Info> {
    require((CL_PROFILING_COMMAND_QUEUED..=CL_PROFILING_COMMAND_END).contains(&name), CL_INVALID_VALUE)?;
    let times = event.times().ok_or(CL_PROFILING_INFO_NOT_AVAILABLE)?;
    Ok(Info::of(times[(name - CL_PROFILING_COMMAND_QUEUED) as usize]))
}
