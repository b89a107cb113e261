//! Native command queues and events.
#![allow(unsafe_code)]

use std::ptr::{null, null_mut};
use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::objects::Fields;

use super::context::Context;
use super::device::Device;
use super::native::{Raw, Result, check, create};

pub struct Queue {
    pub raw: Raw,
    pub context: Arc<Context>,
    pub is_in_order: bool,
    pub profiles: bool,
    /// Whether a mapping is the device's own memory, and not a copy.
    pub maps_in_place: bool,
}

pub struct Event {
    cl: &'static Native,
    raw: Raw,
}

/// The last three arguments of an enqueueing call.
pub type Tail = (cl_uint, *const cl_event, *mut cl_event);

impl Queue {
    /// Commands come after all that they wait for, so a queue in order can stand in for one that is not.
    pub fn new(context: Arc<Context>, device: &Device, out_of_order: bool, profiles: bool) -> Result<Queue> {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let order = flag(out_of_order, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
        let order = order & device.info.number(CL_DEVICE_QUEUE_PROPERTIES);
        let properties = order | flag(profiles, CL_QUEUE_PROFILING_ENABLE);
        // SAFETY: the context and the device are alive.
        let raw =
            create(|error| unsafe { context.cl.clCreateCommandQueue(context.raw.0, device.raw.0, properties, error) })?;
        let maps_in_place = device.info.number(CL_DEVICE_HOST_UNIFIED_MEMORY) != 0;
        Ok(Queue { raw, context, is_in_order: order == 0, profiles, maps_in_place })
    }

    pub fn flush(&self) {
        // SAFETY: the queue is alive.
        unsafe { self.context.cl.clFlush(self.raw.0) };
    }

    /// Makes an enqueueing call, given the driver, the queue and the call's last arguments.
    pub fn enqueue(
        &self,
        waits: &[Event],
        call: impl FnOnce(&Native, cl_command_queue, Tail) -> cl_int,
    ) -> Result<Event> {
        let waits: Vec<cl_event> = waits.iter().map(|event| event.raw.0).collect();
        let (cl, mut event) = (self.context.cl, null_mut());
        let list = if waits.is_empty() { null() } else { waits.as_ptr() };
        check(call(cl, self.raw.0, (waits.len() as cl_uint, list, &mut event)))?;
        if event.is_null() { Err(CL_OUT_OF_RESOURCES) } else { Ok(Event { cl, raw: Raw(event) }) }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: this holds one reference.
        unsafe { self.context.cl.clReleaseCommandQueue(self.raw.0) };
    }
}

impl Event {
    /// `None` until the command has ended.
    pub fn outcome(&self) -> Option<Result<()>> {
        let (mut status, name) = (CL_QUEUED, CL_EVENT_COMMAND_EXECUTION_STATUS);
        // SAFETY: the event is alive, and `status` has the size stated.
        let code = unsafe {
            self.cl.clGetEventInfo(self.raw.0, name, size_of_val(&status), (&raw mut status).cast(), null_mut())
        };
        (code != CL_SUCCESS || status <= CL_COMPLETE).then(|| check(code).and(check(status)))
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is alive.
        let waited = check(unsafe { self.cl.clWaitForEvents(1, &self.raw.0) });
        self.outcome().unwrap_or(Ok(())).and(waited)
    }

    /// When a command that is complete was queued, started and ended.
    pub fn times(&self) -> Option<[u64; 3]> {
        let mut times = [0; 3];
        let names = [CL_PROFILING_COMMAND_QUEUED, CL_PROFILING_COMMAND_START, CL_PROFILING_COMMAND_END];
        for (name, time) in names.into_iter().zip(&mut times) {
            let time: *mut cl_ulong = time;
            // SAFETY: the event is alive, and `time` has the size stated.
            check(unsafe { self.cl.clGetEventProfilingInfo(self.raw.0, name, 8, time.cast(), null_mut()) }).ok()?;
        }
        // Some drivers leave at 0 the times of a command that does nothing.
        (!times.contains(&0)).then_some(times)
    }

    /// Has the driver call `ring` when the command has ended, which some drivers do many milliseconds late.
    pub fn on_end<F: Fn() + Sync>(&self, ring: &'static F) {
        unsafe extern "C" fn call<F: Fn()>(_: cl_event, _: cl_int, ring: *mut c_void) {
            // SAFETY: this is the static reference given below.
            unsafe { (*ring.cast::<F>())() }
        }
        // SAFETY: the event is alive, and the callback's data lives for ever.
        unsafe { self.cl.clSetEventCallback(self.raw.0, CL_COMPLETE, Some(call::<F>), std::ptr::from_ref(ring) as _) };
    }
}

impl Clone for Event {
    fn clone(&self) -> Event {
        // SAFETY: the event is alive.
        unsafe { self.cl.clRetainEvent(self.raw.0) };
        Event { cl: self.cl, raw: self.raw }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this holds one reference.
        unsafe { self.cl.clReleaseEvent(self.raw.0) };
    }
}
