//! The part of NVIDIA's driver API that is used, as `cuda.h` declares it from CUDA 12.0 on, and as HIP copies it.
//! The two give these constants the same values. What differs is a [`Maker`]'s.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};

use kernway_base::GpuLevel;
use kernway_device::{Error, Result};

use super::nvidia::Nvidia;
use crate::gpu::library::{Handle, function_table};

pub type Status = i32;
pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
pub const NO_DEVICE: Status = 100;
pub const INVALID_IMAGE: Status = 200;
pub const NO_BINARY_FOR_GPU: Status = 209;
pub const INVALID_PTX: Status = 218;
/// CUDA's only.
pub const UNSUPPORTED_PTX: Status = 222;
pub const INVALID_SOURCE: Status = 300;

pub const FUNCTION_MAX_THREADS_PER_BLOCK: i32 = 0;
pub const FUNCTION_SHARED_SIZE_BYTES: i32 = 1;
pub const STREAM_NON_BLOCKING: u32 = 1;
pub const CAPTURE_MODE_THREAD_LOCAL: i32 = 1;

function_table!(Functions {
    fn cuDeviceGetCount or hipGetDeviceCount(count: *mut i32) -> Status;
    fn cuDeviceGet or hipDeviceGet(device: *mut i32, ordinal: i32) -> Status;
    fn cuDeviceGetName or hipDeviceGetName(name: *mut u8, capacity: i32, device: i32) -> Status;
    fn cuDeviceGetAttribute or hipDeviceGetAttribute(value: *mut i32, attribute: i32, device: i32) -> Status;
    fn cuDeviceTotalMem_v2 or hipDeviceTotalMem(bytes: *mut usize, device: i32) -> Status;
    fn cuModuleLoadData or hipModuleLoadData(module: *mut Handle, image: *const u8) -> Status;
    fn cuModuleUnload or hipModuleUnload(module: Handle) -> Status;
    fn cuModuleGetFunction or hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> Status;
    fn cuFuncGetAttribute or hipFuncGetAttribute(value: *mut i32, attribute: i32, function: Handle) -> Status;
    fn cuMemGetInfo_v2 or hipMemGetInfo(free: *mut usize, total: *mut usize) -> Status;
    fn cuMemAlloc_v2 or hipMalloc(address: *mut Handle, bytes: usize) -> Status;
    fn cuMemFree_v2 or hipFree(address: Handle) -> Status;
    fn cuMemHostAlloc or hipHostMalloc(address: *mut Handle, bytes: usize, flags: u32) -> Status;
    fn cuMemFreeHost or hipHostFree(address: Handle) -> Status;
    fn cuMemcpyHtoDAsync_v2 or hipMemcpyHtoDAsync(to: u64, from: *const u8, bytes: usize, stream: Handle) -> Status;
    fn cuMemcpyDtoHAsync_v2 or hipMemcpyDtoHAsync(to: *mut u8, from: u64, bytes: usize, stream: Handle) -> Status;
    fn cuMemcpyDtoDAsync_v2 or hipMemcpyDtoDAsync(to: u64, from: u64, bytes: usize, stream: Handle) -> Status;
    fn cuMemsetD8Async or hipMemsetD8Async(address: u64, value: u8, bytes: usize, stream: Handle) -> Status;
    fn cuStreamCreate or hipStreamCreateWithFlags(stream: *mut Handle, flags: u32) -> Status;
    fn cuStreamDestroy_v2 or hipStreamDestroy(stream: Handle) -> Status;
    fn cuStreamSynchronize or hipStreamSynchronize(stream: Handle) -> Status;
    fn cuStreamBeginCapture_v2 or hipStreamBeginCapture(stream: Handle, mode: i32) -> Status;
    fn cuStreamEndCapture or hipStreamEndCapture(stream: Handle, graph: *mut Handle) -> Status;
    fn cuGraphDestroy or hipGraphDestroy(graph: Handle) -> Status;
    fn cuGraphInstantiateWithFlags or hipGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64) -> Status;
    fn cuGraphExecDestroy or hipGraphExecDestroy(executable: Handle) -> Status;
    fn cuGraphLaunch or hipGraphLaunch(executable: Handle, stream: Handle) -> Status;
    fn cuEventCreate or hipEventCreateWithFlags(event: *mut Handle, flags: u32) -> Status;
    fn cuEventDestroy_v2 or hipEventDestroy(event: Handle) -> Status;
    fn cuEventRecord or hipEventRecord(event: Handle, stream: Handle) -> Status;
    fn cuEventElapsedTime or hipEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle) -> Status;
    fn cuLaunchHostFunc or hipLaunchHostFunc(stream: Handle, function: extern "C" fn(usize), data: usize) -> Status;
});

/// A driver, started.
pub struct Driver {
    pub api: Functions,
    pub maker: Box<dyn Maker>,
    pub devices: usize,
}

/// What differs between NVIDIA's driver and AMD's. A `device` is the driver's number for it.
pub trait Maker: Send + Sync {
    fn terms(&self) -> &'static Terms;

    fn explain(&self, status: Status) -> String;

    /// What code for the device is compiled for. It is shown as `name`. `attribute` asks for one of its attributes.
    fn level(&self, device: i32, name: &str, attribute: &dyn Fn(i32) -> Result<u32>) -> Result<GpuLevel>;

    /// A context on the device, to be released once.
    fn retain(&self, device: i32) -> Result<Handle, Status>;

    fn release(&self, _device: i32) {}

    /// Makes `context` this thread's, and returns what [`Maker::leave`] needs to undo that.
    fn enter(&self, context: Handle) -> Result<Handle, Status>;

    fn leave(&self, before: Handle);

    /// # Safety
    /// The function is loaded, takes these parameters, and stays within its buffers.
    unsafe fn launch(&self, dispatch: &Dispatch<'_>) -> Status;

    /// What to do if the driver refuses code for `level`.
    fn remedy_for_code(&self, level: GpuLevel) -> String;

    /// The releases that a library may be built for.
    fn fitting_release(&self) -> String;

    /// For what only NVIDIA's GPUs have.
    fn nvidia(&self) -> Option<&Nvidia> {
        None
    }
}

/// What a maker calls things.
pub struct Terms {
    /// What comes before the colon in a device's name.
    pub family: &'static str,
    /// The command that lists the GPUs and their users.
    pub monitor: &'static str,
    pub remedy_for_no_device: &'static str,
    /// The attributes of a device that give a block's most threads and shared bytes, and the processors.
    pub limits: [i32; 3],
}

/// One launch of a kernel.
pub struct Dispatch<'a> {
    pub function: Handle,
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Handle,
    /// The address of each one's value, which the driver copies at once.
    pub parameters: &'a [*const c_void],
    pub starts_early: bool,
}

impl Driver {
    pub fn check(&self, action: &'static str, status: Status) -> Result<()> {
        if status == SUCCESS { Ok(()) } else { Err(self.failure(action, status)) }
    }

    pub fn failure(&self, action: &'static str, status: Status) -> Error {
        Error::System { action, cause: std::io::Error::other(self.explain(status)) }
    }

    pub fn explain(&self, status: Status) -> String {
        self.maker.explain(status)
    }
}
