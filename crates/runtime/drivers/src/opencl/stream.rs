//! Runs recordings on one in-order command queue.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

use kernway_device::{Error, HostBuffers, Result};

use super::api::{self, Functions, Owned, Status};
use super::executable::Loaded;
use crate::gpu::check_limit;
use crate::gpu::fault::{fault, waits_for_each_kernel};
use crate::gpu::layout::{CHECK_BYTES, Call, Layout, Place, Room, Rules, Word};
use crate::gpu::library::Handle;
use crate::gpu::queue::Stream;

/// What kernels assume of every buffer.
const MIN_ALIGNMENT: usize = 64;

pub struct OpenClStream {
    queue: Owned,
    /// Keeping times slows every launch down, so only timed runs use this one.
    timed_queue: Owned,
    api: &'static Functions,
    loaded: Arc<Loaded>,
}

pub struct Recording {
    /// A kernel object for each of the layout's calls, with its arguments set.
    kernels: Vec<Owned>,
}

impl Stream for OpenClStream {
    type Workspace = Vec<Owned>;
    type Recording = Recording;

    fn rules(&self) -> Rules {
        let context = &self.loaded.context;
        Rules { alignment: context.alignment.max(MIN_ALIGNMENT), max_block_bytes: context.max_buffer_bytes }
    }

    fn counts(&self) -> (usize, usize) {
        (self.loaded.kernels.len(), self.loaded.weights.len())
    }

    fn allocate(&self, room: &Room) -> Result<Vec<Owned>> {
        let context = &self.loaded.context;
        let needed = room.blocks.iter().fold(0u64, |sum, bytes| sum.saturating_add(*bytes as u64));
        let available = context.info.memory_bytes.saturating_sub(self.loaded.weight_bytes);
        if needed > available {
            return Err(Error::OutOfMemory { what: "a run with these inputs on the device", needed, available });
        }
        room.blocks.iter().map(|bytes| context.allocate(*bytes)).collect()
    }

    fn prepare(&self, layout: &Layout, blocks: &Vec<Owned>) -> Result<Recording> {
        let kernels = layout.calls.iter().map(|call| self.bind(call, &layout.places, blocks)).collect::<Result<_>>()?;
        Ok(Recording { kernels })
    }

    fn run(
        &self,
        layout: &Layout,
        recording: &Recording,
        blocks: &mut Vec<Owned>,
        host: Option<HostBuffers<'_, '_>>,
    ) -> Result<()> {
        let timed = host.as_ref().is_some_and(|host| host.times.is_some());
        let queue = if timed { self.timed_queue.handle } else { self.queue.handle };
        let _turn = self.loaded.context.turn();
        let enqueued = self.enqueue(queue, layout, recording, blocks, host);
        let ended = self.wait(queue, &layout.calls);
        // A fault also fails whatever is enqueued after it, so it comes first, unless its kernel is known already.
        if !matches!(enqueued, Err(Error::Fault(_))) {
            ended?;
        }
        enqueued
    }
}

impl OpenClStream {
    pub fn new(loaded: Arc<Loaded>) -> Result<OpenClStream> {
        let (context, api) = (&loaded.context, loaded.context.api);
        let open = |properties| {
            // SAFETY: the device is the context's.
            let queue = Owned::create(api.clReleaseCommandQueue, |status| unsafe {
                (api.clCreateCommandQueue)(context.context.handle, context.device, properties, status)
            });
            queue.map_err(|status| context.failure("create a command queue", status))
        };
        Ok(OpenClStream { queue: open(0)?, timed_queue: open(api::QUEUE_PROFILING_ENABLE)?, api, loaded })
    }

    /// Places go as a block and an offset. NVIDIA's driver loses writes to sub-buffers that overlap, as an arena's do.
    fn bind(&self, call: &Call, places: &[Place], blocks: &[Owned]) -> Result<Owned> {
        let (context, kernel) = (&self.loaded.context, &self.loaded.kernels[call.kernel]);
        check_limit(
            &kernel.name,
            call.shared_bytes,
            context.info.shared_bytes,
            "bytes of local memory",
            &context.name,
        )?;
        let refuse = |status| self.refusal(call, status);
        // SAFETY: the program is built, and the name is a C string.
        let object = Owned::create(self.api.clReleaseKernel, |status| unsafe {
            (self.api.clCreateKernel)(kernel.program.handle, kernel.symbol.as_ptr(), status)
        });
        let object = object.map_err(refuse)?;
        let mut indices = 0..;
        let mut set = |bytes, value: *const u8| {
            // SAFETY: `value` has that many bytes, which are copied, or is null for local memory.
            match unsafe { (self.api.clSetKernelArg)(object.handle, indices.next().unwrap_or(0), bytes, value.cast()) }
            {
                api::SUCCESS => Ok(()),
                status => Err(refuse(status)),
            }
        };
        for word in &call.words {
            let (buffer, number) = match *word {
                Word::Place(place) => (Some(&blocks[places[place].block]), places[place].offset as i64),
                Word::Weight(weight) => (Some(&self.loaded.weights[weight]), 0),
                Word::Value(value) => (None, value),
            };
            if let Some(buffer) = buffer {
                set(size_of::<Handle>(), ptr::from_ref(&buffer.handle).cast())?;
            }
            set(size_of::<i64>(), ptr::from_ref(&number).cast())?;
        }
        // Local memory cannot be empty.
        set(call.shared_bytes.max(size_of::<u64>()), ptr::null())?;
        Ok(object)
    }

    /// The host's buffers are in use until the queue is waited for.
    fn enqueue(
        &self,
        queue: Handle,
        layout: &Layout,
        recording: &Recording,
        blocks: &[Owned],
        host: Option<HostBuffers<'_, '_>>,
    ) -> Result<()> {
        let Some(host) = host else { return self.launch_all(queue, layout, recording, None) };
        let [inputs, checks, outputs] = layout.exchanged(&layout.places);
        let (no_waits, no_event) = (ptr::null(), ptr::null_mut());
        let check = |action, status| match status {
            api::SUCCESS => Ok(()),
            _ => Err(self.loaded.context.failure(action, status)),
        };
        let write = |place: &Place, bytes: &[u8]| {
            // SAFETY: the bytes are static, or borrowed until `run` has waited.
            check("copy the inputs", unsafe {
                (self.api.clEnqueueWriteBuffer)(
                    queue,
                    blocks[place.block].handle,
                    0,
                    place.offset,
                    bytes.len(),
                    bytes.as_ptr(),
                    0,
                    no_waits,
                    no_event,
                )
            })
        };
        let read = |place: &Place, to: *mut u8, bytes| {
            // SAFETY: `to` has that many bytes, which are borrowed until `run` has waited.
            check("copy the outputs", unsafe {
                (self.api.clEnqueueReadBuffer)(
                    queue,
                    blocks[place.block].handle,
                    0,
                    place.offset,
                    bytes,
                    to,
                    0,
                    no_waits,
                    no_event,
                )
            })
        };

        for place in inputs {
            let input = place.matching(host.inputs.next())?;
            if !input.is_empty() {
                write(place, input)?;
            }
        }
        static CLEARED: [u8; CHECK_BYTES] = [0; CHECK_BYTES];
        checks.iter().try_for_each(|place| write(place, &CLEARED))?;
        self.launch_all(queue, layout, recording, host.times)?;
        for (place, record) in checks.iter().zip(host.checks) {
            read(place, record.as_mut_ptr().cast(), CHECK_BYTES)?;
        }
        for place in outputs {
            let output = place.matching(host.outputs.next())?;
            if !output.is_empty() {
                read(place, output.as_mut_ptr(), output.len())?;
            }
        }
        Ok(())
    }

    fn launch_all(
        &self,
        queue: Handle,
        layout: &Layout,
        recording: &Recording,
        mut times: Option<&mut [Duration]>,
    ) -> Result<()> {
        for (call, object) in layout.calls.iter().zip(&recording.kernels) {
            let local = self.loaded.kernels[call.kernel].threads;
            let global = local * call.blocks as usize;
            // SAFETY: the kernel is trusted to stay within its buffers, which the queue's workspace keeps alive.
            let launch = |event| unsafe {
                (self.api.clEnqueueNDRangeKernel)(
                    queue,
                    object.handle,
                    1,
                    ptr::null(),
                    &global,
                    &local,
                    0,
                    ptr::null(),
                    event,
                )
            };
            if let Some(time) = times.as_mut().and_then(|times| times.get_mut(call.step)) {
                let event = Owned::create(self.api.clReleaseEvent, |status| {
                    let mut event = Handle::default();
                    *status = launch(&raw mut event);
                    event
                });
                let event = event.map_err(|status| self.refusal(call, status))?;
                self.wait(queue, slice::from_ref(call))?;
                *time = self.duration(&event)?;
                continue;
            }
            match launch(ptr::null_mut()) {
                api::SUCCESS if waits_for_each_kernel() => self.wait(queue, slice::from_ref(call))?,
                api::SUCCESS => {}
                status => return Err(self.refusal(call, status)),
            }
        }
        Ok(())
    }

    fn duration(&self, event: &Owned) -> Result<Duration> {
        let nanoseconds = |what| {
            let mut value = 0;
            // SAFETY: it writes eight bytes.
            let status =
                unsafe { (self.api.clGetEventProfilingInfo)(event.handle, what, 8, &mut value, ptr::null_mut()) };
            api::check("time a kernel", status).map(|()| value)
        };
        let (start, end) = (nanoseconds(api::PROFILING_COMMAND_START)?, nanoseconds(api::PROFILING_COMMAND_END)?);
        Ok(Duration::from_nanos(end.saturating_sub(start)))
    }

    /// Waits for the queue, and lays any fault on `launched`.
    fn wait(&self, queue: Handle, launched: &[Call]) -> Result<()> {
        let context = &self.loaded.context;
        // SAFETY: the queue is alive.
        match unsafe { (self.api.clFinish)(queue) } {
            api::SUCCESS => Ok(()),
            status @ api::MEM_OBJECT_ALLOCATION_FAILURE => Err(context.failure("run the model", status)),
            status => {
                let names = launched.iter().map(|call| self.loaded.kernels[call.kernel].name.as_str());
                Err(fault(&context.name, &api::explain(status), names))
            }
        }
    }

    fn refusal(&self, call: &Call, status: Status) -> Error {
        let (context, kernel) = (&self.loaded.context, &self.loaded.kernels[call.kernel]);
        if matches!(status, api::MEM_OBJECT_ALLOCATION_FAILURE | api::OUT_OF_HOST_MEMORY) {
            return context.failure("launch a kernel", status);
        }
        Error::Refused(format!(
            "cannot launch kernel {:?}, with {} threads and {} bytes of local memory in a block, on {device}: {}; \
             compile the model again with --device {device}",
            kernel.name,
            kernel.threads,
            call.shared_bytes,
            api::explain(status),
            device = context.name
        ))
    }
}
