//! The calls that the inner layer looks into.
//!
//! Each passes its arguments on first, and reads behind a pointer only once the layer below has accepted it.

use std::ptr;

use kernway_base::TraceKind::{Copy, Other, Read, Write};
use kernway_calls::*;

use super::{Commands, volume};
use crate::log::now_ns;
use crate::objects::Kernel;
use crate::pending::Reach;
use crate::query::{Handle, list};
use crate::work;

type Sizes = *const usize;

/// Commands: the arguments between the queue and the wait list, the one that makes it block, and its description.
macro_rules! commands {
    ($($name:ident($($argument:ident: $type:ty),*) $(blocks if $blocking:ident)?
        => |$this:pat_param, $queue:pat_param| $describe:expr;)*) => {
        $(unsafe fn $name(
            &self, queue: cl_command_queue, $($argument: $type,)* waits: cl_uint, wait_list: *const cl_event,
            event: *mut cl_event,
        ) -> cl_int {
            // SAFETY: the same contract.
            unsafe {
                let call = |event| self.below.0.$name(queue, $($argument,)* waits, wait_list, event);
                let $this = self;
                self.enqueue(queue, false $(|| $blocking != CL_FALSE)?, event, call, |$queue, _| $describe)
            }
        })*
    };
}

/// Calls that make a memory object, each with the argument that holds its flags.
macro_rules! memories {
    ($($name:ident($($argument:ident: $type:ty),*) with $flags:ident;)*) => {
        $(unsafe fn $name(&self, $($argument: $type,)* error: *mut cl_int) -> cl_mem {
            let start_ns = now_ns();
            // SAFETY: the same contract.
            let memory = unsafe { self.below.0.$name($($argument,)* error) };
            self.add_memory(memory, $flags, start_ns);
            memory
        })*
    };
}

/// Calls that change a count of references. That is noted first, since a released handle can be given out again.
macro_rules! references {
    ($($name:ident => $registry:ident += $change:literal $(, collect $reach:ident)?;)*) => {
        $(unsafe fn $name(&self, object: *mut c_void) -> cl_int {
            self.objects().$registry.count_reference(object as _, $change);
            $(self.collect(Reach::$reach);)?
            // SAFETY: the same contract.
            unsafe { self.below.0.$name(object) }
        })*
    };
}

impl Calls for Commands {
    fn below(&self) -> Option<&dyn Calls> {
        Some(self.below.0)
    }

    commands! {
        clEnqueueReadBuffer(buffer: cl_mem, blocking: cl_bool, offset: usize, size: usize, to: *mut c_void)
            blocks if blocking => |this, _| this.transfer(Read, "read buffer", buffer, size as u64);
        clEnqueueWriteBuffer(buffer: cl_mem, blocking: cl_bool, offset: usize, size: usize, from: *const c_void)
            blocks if blocking => |this, _| this.transfer(Write, "write buffer", buffer, size as u64);
        clEnqueueCopyBuffer(from: cl_mem, to: cl_mem, from_offset: usize, to_offset: usize, size: usize)
            => |this, _| this.transfer(Copy, "copy buffer", to, size as u64);
        clEnqueueFillBuffer(buffer: cl_mem, pattern: *const c_void, pattern_size: usize, offset: usize, size: usize)
            => |this, _| this.transfer(Other, "fill buffer", buffer, size as u64);
        clEnqueueReadBufferRect(buffer: cl_mem, blocking: cl_bool, origin: Sizes, host_origin: Sizes, region: Sizes,
            row: usize, slice: usize, host_row: usize, host_slice: usize, to: *mut c_void)
            blocks if blocking => |this, _| this.transfer(Read, "read rectangle", buffer, volume(region));
        clEnqueueWriteBufferRect(buffer: cl_mem, blocking: cl_bool, origin: Sizes, host_origin: Sizes, region: Sizes,
            row: usize, slice: usize, host_row: usize, host_slice: usize, from: *const c_void)
            blocks if blocking => |this, _| this.transfer(Write, "write rectangle", buffer, volume(region));
        clEnqueueCopyBufferRect(from: cl_mem, to: cl_mem, from_origin: Sizes, to_origin: Sizes, region: Sizes,
            from_row: usize, from_slice: usize, to_row: usize, to_slice: usize)
            => |this, _| this.transfer(Copy, "copy rectangle", to, volume(region));
        clEnqueueReadImage(image: cl_mem, blocking: cl_bool, origin: Sizes, region: Sizes, row: usize, slice: usize,
            to: *mut c_void)
            blocks if blocking => |this, _| this.transfer(Read, "read image", image, this.image_bytes(image, region));
        clEnqueueWriteImage(image: cl_mem, blocking: cl_bool, origin: Sizes, region: Sizes, row: usize, slice: usize,
            from: *const c_void)
            blocks if blocking => |this, _| this.transfer(Write, "write image", image, this.image_bytes(image, region));
        clEnqueueCopyImage(from: cl_mem, to: cl_mem, from_origin: Sizes, to_origin: Sizes, region: Sizes)
            => |this, _| this.transfer(Copy, "copy image", to, this.image_bytes(to, region));
        clEnqueueCopyImageToBuffer(from: cl_mem, to: cl_mem, origin: Sizes, region: Sizes, offset: usize)
            => |this, _| this.transfer(Copy, "copy image to buffer", to, this.image_bytes(from, region));
        clEnqueueCopyBufferToImage(from: cl_mem, to: cl_mem, offset: usize, origin: Sizes, region: Sizes)
            => |this, _| this.transfer(Copy, "copy buffer to image", to, this.image_bytes(to, region));
        clEnqueueFillImage(image: cl_mem, color: *const c_void, origin: Sizes, region: Sizes)
            => |this, _| this.transfer(Other, "fill image", image, this.image_bytes(image, region));
        clEnqueueUnmapMemObject(memory: cl_mem, pointer: *mut c_void)
            => |this, _| this.objects().unmap(memory as _, pointer as _);
        clEnqueueMigrateMemObjects(count: cl_uint, memories: *const cl_mem, flags: cl_mem_migration_flags)
            => |this, queue| this.objects().migration(queue, list(memories, count as _), flags);
        clEnqueueNDRangeKernel(kernel: cl_kernel, axes: cl_uint, offset: Sizes, global: Sizes, local: Sizes)
            => |this, _| this.objects().launch(kernel as _, list(global, axes as _), list(local, axes as _));
        clEnqueueTask(kernel: cl_kernel) => |this, _| this.objects().launch(kernel as _, &[1], &[1]);
        clEnqueueMarkerWithWaitList() => |_this, _| work::plain(Other, "marker", 0);
        clEnqueueBarrierWithWaitList() => |_this, _| work::plain(Other, "barrier", 0);
    }

    memories! {
        clCreateBuffer(context: cl_context, flags: cl_mem_flags, size: usize, host: *mut c_void) with flags;
        clCreateBufferWithProperties(context: cl_context, properties: *const cl_mem_properties, flags: cl_mem_flags,
            size: usize, host: *mut c_void) with flags;
        clCreateSubBuffer(parent: cl_mem, flags: cl_mem_flags, kind: cl_buffer_create_type, region: *const c_void)
            with flags;
        clCreateImage(context: cl_context, flags: cl_mem_flags, format: *const cl_image_format,
            shape: *const cl_image_desc, host: *mut c_void) with flags;
        clCreateImageWithProperties(context: cl_context, properties: *const cl_mem_properties, flags: cl_mem_flags,
            format: *const cl_image_format, shape: *const cl_image_desc, host: *mut c_void) with flags;
        clCreateImage2D(context: cl_context, flags: cl_mem_flags, format: *const cl_image_format, width: usize,
            height: usize, row: usize, host: *mut c_void) with flags;
        clCreateImage3D(context: cl_context, flags: cl_mem_flags, format: *const cl_image_format, width: usize,
            height: usize, depth: usize, row: usize, slice: usize, host: *mut c_void) with flags;
    }

    // The events that the tracer holds must not keep alive what the program lets go.
    references! {
        clRetainContext => contexts += 1;
        clReleaseContext => contexts += -1, collect Oldest;
        clRetainCommandQueue => queues += 1;
        clReleaseCommandQueue => queues += -1, collect Oldest;
        clRetainMemObject => memories += 1;
        clReleaseMemObject => memories += -1;
        clRetainKernel => kernels += 1;
        clReleaseKernel => kernels += -1;
    }

    unsafe fn clEnqueueMapBuffer(
        &self,
        queue: cl_command_queue,
        buffer: cl_mem,
        blocking: cl_bool,
        flags: cl_map_flags,
        offset: usize,
        size: usize,
        waits: cl_uint,
        wait_list: *const cl_event,
        event: *mut cl_event,
        error: *mut cl_int,
    ) -> *mut c_void {
        let below = self.below.0;
        // SAFETY: the same contract.
        unsafe {
            let call = |event| {
                below.clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, size, waits, wait_list, event, error)
            };
            self.enqueue(queue, blocking != CL_FALSE, event, call, |_, pointer| {
                self.objects().map("map buffer", buffer as _, *pointer as _, flags, size as u64)
            })
        }
    }

    unsafe fn clEnqueueMapImage(
        &self,
        queue: cl_command_queue,
        image: cl_mem,
        blocking: cl_bool,
        flags: cl_map_flags,
        origin: Sizes,
        region: Sizes,
        row: *mut usize,
        slice: *mut usize,
        waits: cl_uint,
        list: *const cl_event,
        event: *mut cl_event,
        error: *mut cl_int,
    ) -> *mut c_void {
        let below = self.below.0;
        // SAFETY: the same contract.
        unsafe {
            let call = |event| {
                below.clEnqueueMapImage(
                    queue, image, blocking, flags, origin, region, row, slice, waits, list, event, error,
                )
            };
            self.enqueue(queue, blocking != CL_FALSE, event, call, |_, pointer| {
                let bytes = self.image_bytes(image, region);
                self.objects().map("map image", image as _, *pointer as _, flags, bytes)
            })
        }
    }

    unsafe fn clCreateKernel(&self, program: cl_program, name: *const c_char, error: *mut cl_int) -> cl_kernel {
        // SAFETY: the same contract.
        let kernel = unsafe { self.below.0.clCreateKernel(program, name, error) };
        if !kernel.is_null() {
            self.add_kernel(kernel);
        }
        kernel
    }

    unsafe fn clCreateKernelsInProgram(
        &self,
        program: cl_program,
        room: cl_uint,
        kernels: *mut cl_kernel,
        count: *mut cl_uint,
    ) -> cl_int {
        let mut unwanted = 0;
        let count = if count.is_null() { &raw mut unwanted } else { count };
        // SAFETY: the same contract, under which success fills `count` places.
        unsafe {
            let code = self.below.0.clCreateKernelsInProgram(program, room, kernels, count);
            if code == CL_SUCCESS {
                list(kernels, *count as _).iter().for_each(|kernel| self.add_kernel(*kernel));
            }
            code
        }
    }

    unsafe fn clCloneKernel(&self, source: cl_kernel, error: *mut cl_int) -> cl_kernel {
        // SAFETY: the same contract.
        let clone = unsafe { self.below.0.clCloneKernel(source, error) };
        let kernels = &mut self.objects().kernels;
        if let Some(source) = kernels.get(source as _).filter(|_| !clone.is_null()).cloned() {
            kernels.add(clone as _, |number| Kernel { number, ..source });
        }
        clone
    }

    unsafe fn clSetKernelArg(&self, kernel: cl_kernel, index: cl_uint, size: usize, value: *const c_void) -> cl_int {
        // SAFETY: the same contract.
        let code = unsafe { self.below.0.clSetKernelArg(kernel, index, size, value) };
        if code == CL_SUCCESS {
            let value = value.cast::<Handle>();
            // SAFETY: an accepted value has `size` bytes, unless it is null or one of a reduction's placeholders.
            let handle = (size == size_of::<Handle>() && value.addr() > 2).then(|| unsafe { value.read_unaligned() });
            let mut objects = self.objects();
            let buffer = handle.and_then(|handle| objects.memories.get(handle)).copied();
            match (objects.kernels.get_mut(kernel as _), buffer) {
                (Some(kernel), Some(buffer)) => _ = kernel.buffers.insert(index, buffer),
                (Some(kernel), None) => _ = kernel.buffers.remove(&index),
                (None, _) => {}
            }
        }
        code
    }

    unsafe fn clCreateCommandQueue(
        &self,
        context: cl_context,
        device: cl_device_id,
        flags: cl_command_queue_properties,
        error: *mut cl_int,
    ) -> cl_command_queue {
        // SAFETY: the same contract.
        let queue =
            unsafe { self.below.0.clCreateCommandQueue(context, device, flags | CL_QUEUE_PROFILING_ENABLE, error) };
        self.add_queue(queue, flags & CL_QUEUE_PROFILING_ENABLE == 0, Vec::new());
        queue
    }

    unsafe fn clCreateCommandQueueWithProperties(
        &self,
        context: cl_context,
        device: cl_device_id,
        properties: *const cl_queue_properties,
        error: *mut cl_int,
    ) -> cl_command_queue {
        // SAFETY: the list is null, or pairs up to a zero.
        let given = unsafe {
            let end = (0..).step_by(2).find(|at| properties.is_null() || *properties.add(*at) == 0).unwrap_or(0);
            list(properties, end + 1).to_vec()
        };
        let mut pairs = given.as_chunks::<2>().0.to_vec();
        let flags_at = pairs.iter().position(|[name, _]| *name == CL_QUEUE_PROPERTIES.into()).unwrap_or_else(|| {
            pairs.push([CL_QUEUE_PROPERTIES.into(), 0]);
            pairs.len() - 1
        });
        let hides_flag = pairs[flags_at][1] & CL_QUEUE_PROFILING_ENABLE == 0;
        pairs[flags_at][1] |= CL_QUEUE_PROFILING_ENABLE;
        pairs.push([0, 0]);
        // SAFETY: the same contract, with a list that ends in zero.
        let queue =
            unsafe { self.below.0.clCreateCommandQueueWithProperties(context, device, pairs.as_ptr().cast(), error) };
        self.add_queue(queue, hides_flag, given);
        queue
    }

    unsafe fn clGetCommandQueueInfo(
        &self,
        queue: cl_command_queue,
        name: cl_command_queue_info,
        room: usize,
        value: *mut c_void,
        size: *mut usize,
    ) -> cl_int {
        let below = self.below.0;
        // SAFETY: the same contract, under which `value` is null or has `room` bytes, and `size` is null or writable.
        unsafe {
            match (name, self.queue(queue as _).filter(|queue| queue.hides_flag)) {
                (CL_QUEUE_PROPERTIES, Some(_)) if !value.is_null() => {
                    let code = below.clGetCommandQueueInfo(queue, name, room, value, size);
                    if code == CL_SUCCESS {
                        let flags = value.cast::<cl_command_queue_properties>();
                        flags.write_unaligned(flags.read_unaligned() & !CL_QUEUE_PROFILING_ENABLE);
                    }
                    code
                }
                (CL_QUEUE_PROPERTIES_ARRAY, Some(known)) => {
                    let bytes = size_of_val(&known.properties[..]);
                    match below.clGetCommandQueueInfo(queue, name, 0, ptr::null_mut(), &mut 0) {
                        CL_SUCCESS if value.is_null() => {}
                        CL_SUCCESS if room >= bytes => value.copy_from(known.properties.as_ptr().cast(), bytes),
                        CL_SUCCESS => return CL_INVALID_VALUE,
                        code => return code,
                    }
                    if let Some(size) = size.as_mut() {
                        *size = bytes;
                    }
                    CL_SUCCESS
                }
                _ => below.clGetCommandQueueInfo(queue, name, room, value, size),
            }
        }
    }

    unsafe fn clGetEventProfilingInfo(
        &self,
        event: cl_event,
        name: cl_profiling_info,
        room: usize,
        value: *mut c_void,
        size: *mut usize,
    ) -> cl_int {
        let queue = self.below.number(<dyn Calls>::clGetEventInfo, event as _, CL_EVENT_COMMAND_QUEUE);
        if queue.and_then(|queue| self.queue(queue)).is_some_and(|queue| queue.hides_times) {
            return CL_PROFILING_INFO_NOT_AVAILABLE;
        }
        // SAFETY: the same contract.
        unsafe { self.below.0.clGetEventProfilingInfo(event, name, room, value, size) }
    }

    unsafe fn clGetEventInfo(
        &self,
        event: cl_event,
        name: cl_event_info,
        room: usize,
        value: *mut c_void,
        size: *mut usize,
    ) -> cl_int {
        // SAFETY: the same contract, under which success fills `value`, here with a 32-bit number.
        unsafe {
            let code = self.below.0.clGetEventInfo(event, name, room, value, size);
            match name {
                _ if code != CL_SUCCESS || value.is_null() => {}
                CL_EVENT_COMMAND_EXECUTION_STATUS => self.collect(Reach::Oldest),
                CL_EVENT_REFERENCE_COUNT if self.pending.holds(event as _) => {
                    let count = value.cast::<cl_uint>();
                    count.write_unaligned(count.read_unaligned().saturating_sub(1));
                }
                _ => {}
            }
            code
        }
    }

    unsafe fn clWaitForEvents(&self, count: cl_uint, events: *const cl_event) -> cl_int {
        // SAFETY: the same contract.
        let code = unsafe { self.below.0.clWaitForEvents(count, events) };
        self.collect(Reach::Oldest);
        code
    }

    unsafe fn clFinish(&self, queue: cl_command_queue) -> cl_int {
        // SAFETY: the same contract.
        let code = unsafe { self.below.0.clFinish(queue) };
        self.collect(Reach::Oldest);
        code
    }
}
