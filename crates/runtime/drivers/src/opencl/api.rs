//! The part of OpenCL 1.2 that is used, as `cl.h` declares it.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::sync::LazyLock;

use kernway_device::{Error, Result};

use crate::gpu::library::{self, Handle, function_table};

pub type Status = i32;
pub const SUCCESS: Status = 0;
pub const MEM_OBJECT_ALLOCATION_FAILURE: Status = -4;
const OUT_OF_RESOURCES: Status = -5;
pub const OUT_OF_HOST_MEMORY: Status = -6;

pub const PLATFORM_NAME: u32 = 0x902;
pub const DEVICE_TYPE_ALL: u64 = 0xffff_ffff;
pub const DEVICE_MAX_COMPUTE_UNITS: u32 = 0x1002;
pub const DEVICE_MAX_WORK_GROUP_SIZE: u32 = 0x1004;
pub const DEVICE_MAX_WORK_ITEM_SIZES: u32 = 0x1005;
pub const DEVICE_MAX_MEM_ALLOC_SIZE: u32 = 0x1010;
pub const DEVICE_MEM_BASE_ADDR_ALIGN: u32 = 0x1019;
pub const DEVICE_SINGLE_FP_CONFIG: u32 = 0x101b;
pub const DEVICE_GLOBAL_MEM_SIZE: u32 = 0x101f;
pub const DEVICE_LOCAL_MEM_SIZE: u32 = 0x1023;
pub const DEVICE_NAME: u32 = 0x102b;
pub const FP_CORRECTLY_ROUNDED_DIVIDE_SQRT: u64 = 1 << 7;
pub const CONTEXT_PLATFORM: usize = 0x1084;
pub const QUEUE_PROFILING_ENABLE: u64 = 1 << 1;
pub const MEM_READ_WRITE: u64 = 1;
pub const MEM_READ_ONLY: u64 = 1 << 2;
pub const MEM_COPY_HOST_PTR: u64 = 1 << 5;
pub const PROGRAM_BUILD_LOG: u32 = 0x1183;
pub const PROFILING_COMMAND_START: u32 = 0x1282;
pub const PROFILING_COMMAND_END: u32 = 0x1283;

function_table!(Functions {
    fn clGetPlatformIDs(capacity: u32, platforms: *mut Handle, count: *mut u32) -> Status;
    fn clGetPlatformInfo(platform: Handle, what: u32, capacity: usize, value: *mut u8, bytes: *mut usize) -> Status;
    fn clGetDeviceIDs(platform: Handle, kind: u64, capacity: u32, devices: *mut Handle, count: *mut u32) -> Status;
    fn clGetDeviceInfo(device: Handle, what: u32, capacity: usize, value: *mut u8, bytes: *mut usize) -> Status;
    fn clCreateContext(
        properties: *const usize, count: u32, devices: *const Handle, notify: Handle, data: Handle, status: *mut Status,
    ) -> Handle;
    fn clReleaseContext(context: Handle) -> Status;
    fn clCreateCommandQueue(context: Handle, device: Handle, properties: u64, status: *mut Status) -> Handle;
    fn clReleaseCommandQueue(queue: Handle) -> Status;
    fn clCreateBuffer(context: Handle, flags: u64, bytes: usize, host: *const u8, status: *mut Status) -> Handle;
    fn clReleaseMemObject(buffer: Handle) -> Status;
    fn clCreateProgramWithSource(
        context: Handle, count: u32, sources: *const *const u8, lengths: *const usize, status: *mut Status,
    ) -> Handle;
    fn clBuildProgram(
        program: Handle, count: u32, devices: *const Handle, options: *const c_char, notify: Handle, data: Handle,
    ) -> Status;
    fn clGetProgramBuildInfo(
        program: Handle, device: Handle, what: u32, capacity: usize, value: *mut u8, bytes: *mut usize,
    ) -> Status;
    fn clReleaseProgram(program: Handle) -> Status;
    fn clCreateKernel(program: Handle, name: *const c_char, status: *mut Status) -> Handle;
    fn clSetKernelArg(kernel: Handle, index: u32, bytes: usize, value: *const c_void) -> Status;
    fn clReleaseKernel(kernel: Handle) -> Status;
    fn clEnqueueWriteBuffer(
        queue: Handle, buffer: Handle, blocking: u32, offset: usize, bytes: usize, from: *const u8,
        waits: u32, wait_list: *const Handle, event: *mut Handle,
    ) -> Status;
    fn clEnqueueReadBuffer(
        queue: Handle, buffer: Handle, blocking: u32, offset: usize, bytes: usize, to: *mut u8,
        waits: u32, wait_list: *const Handle, event: *mut Handle,
    ) -> Status;
    fn clEnqueueCopyBuffer(
        queue: Handle, from: Handle, to: Handle, from_offset: usize, to_offset: usize, bytes: usize,
        waits: u32, wait_list: *const Handle, event: *mut Handle,
    ) -> Status;
    fn clEnqueueNDRangeKernel(
        queue: Handle, kernel: Handle, rank: u32, offset: *const usize, global: *const usize, local: *const usize,
        waits: u32, wait_list: *const Handle, event: *mut Handle,
    ) -> Status;
    fn clFinish(queue: Handle) -> Status;
    fn clWaitForEvents(count: u32, events: *const Handle) -> Status;
    fn clGetEventProfilingInfo(event: Handle, what: u32, capacity: usize, value: *mut u64, bytes: *mut usize) -> Status;
    fn clReleaseEvent(event: Handle) -> Status;
});

const LOADER: &str =
    if cfg!(target_os = "macos") { "/System/Library/Frameworks/OpenCL.framework/OpenCL" } else { "libOpenCL.so.1" };

impl Functions {
    pub fn get() -> Result<&'static Functions> {
        static API: LazyLock<Result<Functions, String>> = LazyLock::new(|| Functions::open(LOADER));
        API.as_ref().map_err(|message| Error::Unavailable(message.clone()))
    }

    fn open(file: &str) -> Result<Functions, String> {
        let library = library::open(file).map_err(|cause| {
            format!("OpenCL is not installed ({cause}); install ocl-icd-libopencl1 and your device's OpenCL driver")
        })?;
        Functions::find(library)
            .map_err(|function| format!("{file} lacks {function}; install a newer one, such as ocl-icd-libopencl1"))
    }
}

/// One reference to an OpenCL object. An object keeps alive those that it was made from.
pub struct Owned {
    pub handle: Handle,
    release: unsafe extern "C" fn(Handle) -> Status,
}

impl Owned {
    /// Owns the handle that `make` returns, unless it stores a failure.
    pub fn create(
        release: unsafe extern "C" fn(Handle) -> Status,
        make: impl FnOnce(&mut Status) -> Handle,
    ) -> Result<Owned, Status> {
        let mut status = SUCCESS;
        let handle = make(&mut status);
        if status == SUCCESS { Ok(Owned { handle, release }) } else { Err(status) }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: it gives up the one reference that this holds.
        unsafe { (self.release)(self.handle) };
    }
}

/// Calls a query for the size of its answer, and again for the answer. It takes a capacity, a buffer and a size to set.
pub fn query_bytes(query: impl Fn(usize, *mut u8, *mut usize) -> Status) -> Result<Vec<u8>> {
    let mut size = 0;
    check("query the OpenCL driver", query(0, std::ptr::null_mut(), &mut size))?;
    let mut bytes = vec![0; size];
    check("query the OpenCL driver", query(size, bytes.as_mut_ptr(), std::ptr::null_mut()))?;
    Ok(bytes)
}

pub fn check(action: &'static str, status: Status) -> Result<()> {
    if status == SUCCESS { Ok(()) } else { Err(failure(action, status)) }
}

pub fn failure(action: &'static str, status: Status) -> Error {
    Error::System { action, cause: std::io::Error::other(explain(status)) }
}

pub fn explain(status: Status) -> String {
    let meaning = match status {
        -2 => "the device is not available",
        -3 => "the driver has no compiler",
        MEM_OBJECT_ALLOCATION_FAILURE => "out of device memory",
        OUT_OF_RESOURCES => "out of resources on the device",
        OUT_OF_HOST_MEMORY => "out of host memory",
        -11 => "the build failed",
        -14 => "an earlier command failed",
        -36 => "the queue is no longer valid",
        -46 => "no kernel has that name",
        -52..=-49 => "the arguments do not match the kernel's parameters",
        -55 | -54 => "the work-group size is not allowed",
        _ => return format!("OpenCL error {status}"),
    };
    format!("{meaning} (OpenCL error {status})")
}

#[cfg(test)]
mod tests {
    use super::Functions;

    #[test]
    fn a_missing_or_old_loader_is_reported_with_its_package() {
        for file in ["libkernway-absent.so", "libc.so.6"] {
            let message = Functions::open(file).err().unwrap();
            assert!(message.contains(file) && message.contains("ocl-icd-libopencl1"), "{message}");
        }
    }
}
