//! Events.

use std::sync::Arc;

use kernway_calls::*;

use super::arguments::{Opaque, array, objects, require};
use super::query::Query;
use crate::core::event::Event;
use crate::core::{Result, handle};

pub fn clCreateUserEvent(context: cl_context) -> Result<cl_event> {
    Ok(handle::give(Event::user(handle::get(context)?)))
}

pub fn clSetUserEventStatus(event: cl_event, status: cl_int) -> Result<()> {
    let event = handle::get::<Event>(event)?;
    require(event.queue.is_none(), CL_INVALID_EVENT)?;
    require(status <= CL_COMPLETE, CL_INVALID_VALUE)?;
    event.set_user_status(status)
}

pub fn clRetainEvent(event: cl_event) -> Result<()> {
    handle::retain::<Event>(event)
}

pub fn clReleaseEvent(event: cl_event) -> Result<()> {
    handle::release::<Event>(event).map(drop)
}

pub unsafe fn clWaitForEvents(count: cl_uint, list: *const cl_event) -> Result<()> {
    require(count > 0, CL_INVALID_VALUE)?;
    // SAFETY: the caller's array.
    let events = objects::<Event>(unsafe { array(list, count, CL_INVALID_VALUE) }?)?;
    require(events.iter().all(|event| Arc::ptr_eq(&event.context, &events[0].context)), CL_INVALID_CONTEXT)?;
    let failed = events.iter().filter(|event| event.wait().is_err()).count();
    require(failed == 0, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
}

pub fn clGetEventInfo(event: cl_event, name: cl_event_info, query: Query) -> Result<()> {
    let event = handle::get::<Event>(event)?;
    match name {
        CL_EVENT_COMMAND_QUEUE => query.optional(event.queue.as_ref()),
        CL_EVENT_CONTEXT => query.object(&event.context),
        CL_EVENT_COMMAND_TYPE => query.one(event.command_type),
        CL_EVENT_COMMAND_EXECUTION_STATUS => query.one(event.status()),
        CL_EVENT_STATUS_UNSEEN_KERNWAY => query.one(event.unseen_status()),
        CL_EVENT_REFERENCE_COUNT => query.references(&event),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn clGetEventProfilingInfo(event: cl_event, name: cl_profiling_info, query: Query) -> Result<()> {
    let event = handle::get::<Event>(event)?;
    let [queued, submitted, started, ended] = event.profile().ok_or(CL_PROFILING_INFO_NOT_AVAILABLE)?;
    query.one(match name {
        CL_PROFILING_COMMAND_QUEUED => queued,
        CL_PROFILING_COMMAND_SUBMIT => submitted,
        CL_PROFILING_COMMAND_START => started,
        CL_PROFILING_COMMAND_END | CL_PROFILING_COMMAND_COMPLETE => ended,
        _ => return Err(CL_INVALID_VALUE),
    })
}

pub unsafe fn clSetEventCallback(
    event: cl_event,
    status: cl_int,
    callback: EventCallback,
    data: *mut c_void,
) -> Result<()> {
    let event = handle::get::<Event>(event)?;
    require(matches!(status, CL_SUBMITTED | CL_RUNNING | CL_COMPLETE), CL_INVALID_VALUE)?;
    let (callback, data) = (callback.ok_or(CL_INVALID_VALUE)?, Opaque::new(data));
    // The event lives while its callback runs.
    let own = Opaque::new(handle::peek(&event));
    // SAFETY: the program gave this function for these arguments.
    event.on_status(status, move |status| unsafe { callback(own.get(), status, data.get()) });
    Ok(())
}
