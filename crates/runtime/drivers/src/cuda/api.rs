//! The part of NVIDIA's driver API that is used, as `cuda.h` declares it from CUDA 12.0 on.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::LazyLock;

use kernway_device::{Error, Result};

use crate::gpu::library::{self, Handle, function_table};

pub type Status = i32;
pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
const NO_DEVICE: Status = 100;
pub const INVALID_IMAGE: Status = 200;
pub const NO_BINARY_FOR_GPU: Status = 209;
pub const INVALID_PTX: Status = 218;
pub const UNSUPPORTED_PTX: Status = 222;
pub const INVALID_SOURCE: Status = 300;

pub const DEVICE_MAX_THREADS_PER_BLOCK: i32 = 1;
pub const DEVICE_MULTIPROCESSOR_COUNT: i32 = 16;
pub const DEVICE_COMPUTE_CAPABILITY_MAJOR: i32 = 75;
pub const DEVICE_COMPUTE_CAPABILITY_MINOR: i32 = 76;
pub const DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: i32 = 97;
pub const FUNCTION_MAX_THREADS_PER_BLOCK: i32 = 0;
pub const FUNCTION_SHARED_SIZE_BYTES: i32 = 1;
pub const FUNCTION_MAX_DYNAMIC_SHARED_SIZE_BYTES: i32 = 8;
pub const STREAM_NON_BLOCKING: u32 = 1;
pub const CAPTURE_MODE_THREAD_LOCAL: i32 = 1;
pub const LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

#[repr(C, align(8))]
pub struct LaunchAttribute {
    pub id: u32,
    pub padding: u32,
    /// A union, of which only the `int` at its start is used.
    pub value: [i32; 16],
}

/// `CUtensorMap`.
#[derive(Default)]
#[repr(C, align(128))]
pub struct EncodedMap(pub [u64; 16]);

function_table!(Functions {
    fn cuInit(flags: u32) -> Status;
    fn cuDriverGetVersion(version: *mut i32) -> Status;
    fn cuGetErrorName(status: Status, name: *mut *const c_char) -> Status;
    fn cuGetErrorString(status: Status, text: *mut *const c_char) -> Status;
    fn cuDeviceGetCount(count: *mut i32) -> Status;
    fn cuDeviceGet(device: *mut i32, ordinal: i32) -> Status;
    fn cuDeviceGetName(name: *mut u8, capacity: i32, device: i32) -> Status;
    fn cuDeviceGetAttribute(value: *mut i32, attribute: i32, device: i32) -> Status;
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: i32) -> Status;
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32) -> Status;
    fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Status;
    fn cuCtxPushCurrent_v2(context: Handle) -> Status;
    fn cuCtxPopCurrent_v2(context: *mut Handle) -> Status;
    fn cuModuleLoadData(module: *mut Handle, image: *const u8) -> Status;
    fn cuModuleUnload(module: Handle) -> Status;
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> Status;
    fn cuFuncGetAttribute(value: *mut i32, attribute: i32, function: Handle) -> Status;
    fn cuFuncSetAttribute(function: Handle, attribute: i32, value: i32) -> Status;
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) -> Status;
    fn cuMemAlloc_v2(address: *mut Handle, bytes: usize) -> Status;
    fn cuMemFree_v2(address: Handle) -> Status;
    fn cuMemHostAlloc(address: *mut Handle, bytes: usize, flags: u32) -> Status;
    fn cuMemFreeHost(address: Handle) -> Status;
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: Handle) -> Status;
    fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: Handle) -> Status;
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle) -> Status;
    fn cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: Handle) -> Status;
    fn cuStreamCreate(stream: *mut Handle, flags: u32) -> Status;
    fn cuStreamDestroy_v2(stream: Handle) -> Status;
    fn cuStreamSynchronize(stream: Handle) -> Status;
    fn cuStreamBeginCapture_v2(stream: Handle, mode: i32) -> Status;
    fn cuStreamEndCapture(stream: Handle, graph: *mut Handle) -> Status;
    fn cuGraphDestroy(graph: Handle) -> Status;
    fn cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64) -> Status;
    fn cuGraphExecDestroy(executable: Handle) -> Status;
    fn cuGraphLaunch(executable: Handle, stream: Handle) -> Status;
    fn cuEventCreate(event: *mut Handle, flags: u32) -> Status;
    fn cuEventDestroy_v2(event: Handle) -> Status;
    fn cuEventRecord(event: Handle, stream: Handle) -> Status;
    fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle) -> Status;
    fn cuLaunchHostFunc(stream: Handle, function: extern "C" fn(usize), data: usize) -> Status;
    fn cuLaunchKernelEx(
        config: *const LaunchConfig, function: Handle, parameters: *const *const c_void, extra: *const *const c_void,
    ) -> Status;
    fn cuTensorMapEncodeTiled(
        map: *mut EncodedMap, element: i32, rank: u32, address: u64, extents: *const u64, strides: *const u64,
        tile: *const u32, steps: *const u32, interleave: i32, swizzle: i32, promotion: i32, fill: i32,
    ) -> Status;
    fn cuTensorMapEncodeIm2col(
        map: *mut EncodedMap, element: i32, rank: u32, address: u64, extents: *const u64, strides: *const u64,
        lower_corner: *const i32, upper_corner: *const i32, channels: u32, pixels: u32, steps: *const u32,
        interleave: i32, swizzle: i32, promotion: i32, fill: i32,
    ) -> Status;
});

/// The driver, started.
pub struct Driver {
    pub api: Functions,
    /// The latest CUDA that it supports: 12030 is 12.3.
    pub version: i32,
    pub devices: usize,
}

impl Driver {
    pub fn get() -> Result<&'static Driver> {
        static DRIVER: LazyLock<Result<Driver, String>> = LazyLock::new(|| Driver::start("libcuda.so.1"));
        DRIVER.as_ref().map_err(|message| Error::Unavailable(message.clone()))
    }

    fn start(file: &str) -> Result<Driver, String> {
        let library = library::open(file).map_err(|cause| {
            format!("NVIDIA's driver is not installed ({cause}); install it, or in a container pass `--gpus all`")
        })?;
        let api = Functions::find(library).map_err(|function| {
            format!("NVIDIA's driver is too old: {file} lacks {function}; install release 525 (CUDA 12.0) or later")
        })?;
        let (mut version, mut count) = (0, 0);
        // SAFETY: each call writes one integer. After a failed start, the others fail too and write nothing.
        let status = unsafe {
            let status = (api.cuInit)(0);
            (api.cuDriverGetVersion)(&mut version);
            (api.cuDeviceGetCount)(&mut count);
            status
        };
        let driver = Driver { api, version, devices: count.max(0) as usize };
        match status {
            SUCCESS | NO_DEVICE => Ok(driver),
            _ => Err(format!(
                "NVIDIA's driver does not start: {}; check that `nvidia-smi` works, and reboot after a driver update",
                driver.explain(status)
            )),
        }
    }

    pub fn check(&self, action: &'static str, status: Status) -> Result<()> {
        match status {
            SUCCESS => Ok(()),
            _ => Err(Error::System { action, cause: std::io::Error::other(self.explain(status)) }),
        }
    }

    pub fn explain(&self, status: Status) -> String {
        let ask = |function: unsafe extern "C" fn(Status, *mut *const c_char) -> Status| {
            let mut text = ptr::null();
            // SAFETY: the driver stores a static C string, or null for a status that it does not know.
            unsafe {
                function(status, &mut text);
                (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
            }
        };
        match (ask(self.api.cuGetErrorString), ask(self.api.cuGetErrorName)) {
            (Some(text), Some(name)) => format!("{text} ({name})"),
            _ => format!("CUDA error {status}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Driver;

    #[test]
    fn a_missing_or_old_driver_is_reported_with_its_remedy() {
        let missing = Driver::start("libkernway-absent.so").err().unwrap();
        assert!(missing.contains("not installed (libkernway-absent.so") && missing.contains("install it"), "{missing}");
        let old = Driver::start("libc.so.6").err().unwrap();
        assert!(old.contains("too old: libc.so.6 lacks cuInit; install release 525"), "{old}");
    }
}
