//! What only NVIDIA's driver has, as `cuda.h` declares it from CUDA 12.0 on.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::LazyLock;

use kernway_base::GpuLevel;
use kernway_device::{Error, Result};

use super::api::{self, Dispatch, Driver, Maker, NO_DEVICE, SUCCESS, Status, Terms};
use crate::gpu::library::{self, Handle, function_table};

const DEVICE_MAX_THREADS_PER_BLOCK: i32 = 1;
const DEVICE_MULTIPROCESSOR_COUNT: i32 = 16;
const DEVICE_COMPUTE_CAPABILITY_MAJOR: i32 = 75;
const DEVICE_COMPUTE_CAPABILITY_MINOR: i32 = 76;
const DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: i32 = 97;
pub const FUNCTION_MAX_DYNAMIC_SHARED_SIZE_BYTES: i32 = 8;
const POINTER_DEVICE_ORDINAL: i32 = 9;
const LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

const TERMS: Terms = Terms {
    family: "cuda",
    monitor: "nvidia-smi",
    remedy_for_no_device: "check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
    limits: [DEVICE_MAX_THREADS_PER_BLOCK, DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, DEVICE_MULTIPROCESSOR_COUNT],
};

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
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32) -> Status;
    fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Status;
    fn cuCtxPushCurrent_v2(context: Handle) -> Status;
    fn cuCtxPopCurrent_v2(context: *mut Handle) -> Status;
    fn cuPointerGetAttribute(value: *mut i32, attribute: i32, address: u64) -> Status;
    fn cuFuncSetAttribute(function: Handle, attribute: i32, value: i32) -> Status;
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

pub struct Nvidia {
    pub api: Functions,
    /// The latest CUDA that it supports: 12030 is 12.3.
    pub version: i32,
}

pub fn driver() -> Result<&'static Driver> {
    static DRIVER: LazyLock<Result<Driver, String>> = LazyLock::new(|| start("libcuda.so.1"));
    DRIVER.as_ref().map_err(|message| Error::Unavailable(message.clone()))
}

fn start(file: &str) -> Result<Driver, String> {
    let library = library::open(file).map_err(|cause| {
        format!("NVIDIA's driver is not installed ({cause}); install it, or in a container pass `--gpus all`")
    })?;
    let found = Functions::find(library).and_then(|own| Ok((own, api::Functions::find(library)?)));
    let (own, api) = found.map_err(|function| {
        format!("NVIDIA's driver is too old: {file} lacks {function}; install release 525 (CUDA 12.0) or later")
    })?;
    let (mut version, mut count) = (0, 0);
    // SAFETY: each call writes one integer. After a failed start, the others fail too and write nothing.
    let status = unsafe {
        let status = (own.cuInit)(0);
        (own.cuDriverGetVersion)(&mut version);
        (api.cuDeviceGetCount)(&mut count);
        status
    };
    let driver = Driver { api, maker: Box::new(Nvidia { api: own, version }), devices: count.max(0) as usize };
    match status {
        SUCCESS | NO_DEVICE => Ok(driver),
        _ => Err(format!(
            "NVIDIA's driver does not start: {}; check that `nvidia-smi` works, and reboot after a driver update",
            driver.explain(status)
        )),
    }
}

impl Nvidia {
    /// The number of the device whose memory has this address.
    pub fn device_at(&self, address: u64) -> Option<i32> {
        let mut ordinal = 0;
        // SAFETY: it writes one integer, and only looks the address up.
        (unsafe { (self.api.cuPointerGetAttribute)(&mut ordinal, POINTER_DEVICE_ORDINAL, address) } == SUCCESS)
            .then_some(ordinal)
    }

    fn cuda_release(&self) -> String {
        format!("{}.{}", self.version / 1000, self.version % 1000 / 10)
    }
}

impl Maker for Nvidia {
    fn terms(&self) -> &'static Terms {
        &TERMS
    }

    fn explain(&self, status: Status) -> String {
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

    fn level(&self, _: i32, _: &str, attribute: &dyn Fn(i32) -> Result<u32>) -> Result<GpuLevel> {
        Ok(GpuLevel::Cuda(
            attribute(DEVICE_COMPUTE_CAPABILITY_MAJOR)? * 10 + attribute(DEVICE_COMPUTE_CAPABILITY_MINOR)?,
        ))
    }

    /// The primary context, which other CUDA libraries in the process share.
    fn retain(&self, device: i32) -> Result<Handle, Status> {
        let mut context = Handle::default();
        // SAFETY: it writes one handle.
        let status = unsafe { (self.api.cuDevicePrimaryCtxRetain)(&mut context, device) };
        if status == SUCCESS { Ok(context) } else { Err(status) }
    }

    fn release(&self, device: i32) {
        // SAFETY: it was retained once, and all that was made in it has held it alive until now.
        unsafe { (self.api.cuDevicePrimaryCtxRelease_v2)(device) };
    }

    /// The driver keeps a stack of contexts, so there is nothing to remember.
    fn enter(&self, context: Handle) -> Result<Handle, Status> {
        // SAFETY: the context is retained.
        let status = unsafe { (self.api.cuCtxPushCurrent_v2)(context) };
        if status == SUCCESS { Ok(Handle::default()) } else { Err(status) }
    }

    fn leave(&self, _: Handle) {
        // SAFETY: it undoes this thread's push.
        unsafe { (self.api.cuCtxPopCurrent_v2)(&mut Handle::default()) };
    }

    unsafe fn launch(&self, dispatch: &Dispatch<'_>) -> Status {
        let mut early = LaunchAttribute { id: LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION, padding: 0, value: [0; 16] };
        early.value[0] = 1;
        let config = LaunchConfig {
            grid: dispatch.blocks,
            block: dispatch.threads,
            shared_bytes: dispatch.shared_bytes,
            stream: dispatch.stream,
            attributes: &early,
            attribute_count: dispatch.starts_early.into(),
        };
        // SAFETY: as the caller promises.
        unsafe { (self.api.cuLaunchKernelEx)(&config, dispatch.function, dispatch.parameters.as_ptr(), ptr::null()) }
    }

    fn remedy_for_code(&self, level: GpuLevel) -> String {
        format!(
            "the driver supports CUDA up to {}, which may be too old for this code: \
             update it, or compile for {level} with a toolkit that is no newer",
            self.cuda_release()
        )
    }

    fn fitting_release(&self) -> String {
        format!("CUDA {} or earlier", self.cuda_release())
    }

    fn nvidia(&self) -> Option<&Nvidia> {
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_missing_or_old_driver_is_reported_with_its_remedy() {
        let missing = super::start("libkernway-absent.so").err().unwrap();
        assert!(missing.contains("not installed (libkernway-absent.so") && missing.contains("install it"), "{missing}");
        let old = super::start("libc.so.6").err().unwrap();
        assert!(old.contains("too old: libc.so.6 lacks cuInit; install release 525"), "{old}");
    }
}
