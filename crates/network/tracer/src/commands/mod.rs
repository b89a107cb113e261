//! The inner layer: it follows the program's objects, and gives each command an event with profiling times.
#![allow(unsafe_code, non_snake_case)]

mod overrides;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::{process, ptr};

use kernway_base::{TraceEvent, TraceKind};
use kernway_calls::*;

use crate::format::{self, Record};
use crate::log::{self, locked};
use crate::objects::{Kernel, Memory, Objects, Queue};
use crate::pending::{Pending, Reach};
use crate::query::{Below, Handle, list};
use crate::{detail, work};

pub struct Commands {
    below: Below,
    objects: Mutex<Objects>,
    pending: Pending,
    process: u32,
}

static COMMANDS: OnceLock<Commands> = OnceLock::new();

extern "C" fn collect_at_exit() {
    // A forked child has copies of its parent's commands, but not the driver's threads.
    if let Some(commands) = COMMANDS.get().filter(|commands| commands.process == process::id()) {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| commands.collect(Reach::Everything)));
    }
}

impl Commands {
    pub fn over(driver: &'static dyn Calls) -> &'static Commands {
        COMMANDS.get_or_init(|| Commands {
            below: Below(driver),
            objects: Mutex::default(),
            pending: Pending::default(),
            process: process::id(),
        })
    }

    fn objects(&self) -> MutexGuard<'_, Objects> {
        locked(&self.objects)
    }

    fn collect(&self, reach: Reach) {
        self.pending.collect(self.below, reach);
    }

    fn queue(&self, queue: Handle) -> Option<Arc<Queue>> {
        self.objects().queues.get(queue).cloned()
    }

    /// Makes `call` with a place for an event, and follows the command if it gave one.
    ///
    /// # Safety
    /// `wanted` is null or writable.
    unsafe fn enqueue<R>(
        &self,
        queue: cl_command_queue,
        is_blocking: bool,
        wanted: *mut cl_event,
        call: impl FnOnce(*mut cl_event) -> R,
        describe: impl FnOnce(&Queue, &R) -> TraceEvent,
    ) -> R {
        let Some(queue) = self.queue(queue as _) else { return call(wanted) };
        let (queued_ns, mut event) = (log::now_ns(), ptr::null_mut());
        let result = call(&mut event);
        if !event.is_null() {
            // SAFETY: the caller's promise.
            if let Some(wanted) = unsafe { wanted.as_mut() } {
                *wanted = event;
                self.below.retain_event(event as _);
            }
            let (place, track) = (queue.device.clone(), format!("queue {}", queue.number));
            let mut command = TraceEvent { place, track, queued_ns, ..describe(&queue, &result) };
            work::add_detail(&mut command, detail::QUEUE, queue.number);
            work::add_detail(&mut command, detail::CONTEXT, queue.context);
            work::add_detail(&mut command, detail::DEVICES, queue.context_devices);
            self.pending.add(self.below, queue.number, event as _, command);
        }
        if is_blocking {
            self.collect(Reach::Oldest);
        }
        result
    }

    fn add_queue(&self, queue: cl_command_queue, hides_flag: bool, properties: Vec<cl_queue_properties>) {
        if queue.is_null() {
            return;
        }
        static AT_EXIT: OnceLock<i32> = OnceLock::new();
        // SAFETY: the handler is a plain function. Being registered this late, it runs before the driver's own.
        AT_EXIT.get_or_init(|| unsafe { libc::atexit(collect_at_exit) });

        let part = |name| self.below.number(<dyn Calls>::clGetCommandQueueInfo, queue as _, name).unwrap_or(0);
        let (device, context) = (self.below.device_label(part(CL_QUEUE_DEVICE)), part(CL_QUEUE_CONTEXT));
        let (context, context_devices) = self.describe_context(context);
        let hides_times = hides_flag && self.below.profiles_on_request(part(CL_QUEUE_DEVICE));
        let describe = |number| Queue { number, device, context, context_devices, hides_flag, hides_times, properties };
        self.objects().queues.add(queue as _, |number| Arc::new(describe(number)));
    }

    /// Its number, and how many devices it has.
    fn describe_context(&self, context: Handle) -> (u64, cl_uint) {
        let devices = self.below.number(<dyn Calls>::clGetContextInfo, context, CL_CONTEXT_NUM_DEVICES).unwrap_or(1);
        let contexts = &mut self.objects().contexts;
        if contexts.get(context).is_none() {
            contexts.add(context, |number| number);
        }
        (contexts.get(context).copied().unwrap_or(0), devices)
    }

    /// `made_with` are the flags of the call, which began at `start_ns`.
    fn add_memory(&self, memory: cl_mem, made_with: cl_mem_flags, start_ns: u64) {
        if memory.is_null() {
            return;
        }
        let (info, memory) = (<dyn Calls>::clGetMemObjectInfo, memory as Handle);
        let bytes = self.below.number::<usize>(info, memory, CL_MEM_SIZE).unwrap_or(0) as u64;
        let flags = self.below.number(info, memory, CL_MEM_FLAGS).unwrap_or(made_with);
        self.objects().memories.add(memory, |number| Memory { number, bytes, flags });
        if made_with & CL_MEM_COPY_HOST_PTR != 0 {
            let (context, devices) =
                self.describe_context(self.below.number(info, memory, CL_MEM_CONTEXT).unwrap_or(0));
            let mut copy = self.objects().transfer(TraceKind::Write, "copy at creation", memory, bytes);
            work::add_detail(&mut copy, detail::CONTEXT, context);
            work::add_detail(&mut copy, detail::DEVICES, devices);
            (copy.queued_ns, copy.submitted_ns, copy.start_ns, copy.end_ns) =
                (start_ns, start_ns, start_ns, log::now_ns());
            copy.track = format::thread_track(log::thread_number()) + " transfers";
            log::append(&Record::Work(copy));
        }
    }

    fn add_kernel(&self, kernel: cl_kernel) {
        if let Some(name) = self.below.text(<dyn Calls>::clGetKernelInfo, kernel as _, CL_KERNEL_FUNCTION_NAME) {
            self.objects().kernels.add(kernel as _, |number| Kernel { number, name, ..Kernel::default() });
        }
    }

    fn transfer(&self, kind: TraceKind, name: &str, memory: cl_mem, bytes: u64) -> TraceEvent {
        self.objects().transfer(kind, name, memory as _, bytes)
    }

    /// # Safety
    /// `region` is null, or leads to three sizes.
    unsafe fn image_bytes(&self, image: cl_mem, region: *const usize) -> u64 {
        let element = self.below.number::<usize>(<dyn Calls>::clGetImageInfo, image as _, CL_IMAGE_ELEMENT_SIZE);
        // SAFETY: the caller's promise.
        unsafe { volume(region) }.saturating_mul(element.unwrap_or(0) as u64)
    }
}

/// # Safety
/// `region` is null, or leads to three sizes.
unsafe fn volume(region: *const usize) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { list(region, 3) }.iter().fold(1, |volume: u64, extent| volume.saturating_mul(*extent as u64))
}
