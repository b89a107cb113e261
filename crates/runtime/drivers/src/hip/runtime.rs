//! Where HIP differs from NVIDIA's driver API, as `hip_runtime_api.h` declares it from ROCm 6.0 on.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::LazyLock;

use kernway_base::{Gfx, GpuLevel};
use kernway_device::{Error, Result};

use crate::cuda::api::{self, Dispatch, Driver, Maker, NO_DEVICE, SUCCESS, Status, Terms};
use crate::gpu::library::{Handle, function_table, text_of};
use crate::package::{Package, Toolkit};

const PACKAGE: Package = Package {
    title: "HIP, which drives AMD's GPUs",
    files: &["libamdhip64.so.7", "libamdhip64.so.6"],
    toolkit: Some(Toolkit::ROCM),
    wheel_folders: &[],
    variable: "KERNWAY_HIP",
    install: "ROCm 6.0 or later; AMD's package is hip-runtime-amd",
};

const DEVICE_MAX_THREADS_PER_BLOCK: i32 = 56;
const DEVICE_MULTIPROCESSOR_COUNT: i32 = 63;
const DEVICE_MAX_SHARED_MEMORY_PER_BLOCK: i32 = 74;

const TERMS: Terms = Terms {
    family: "hip",
    monitor: "rocm-smi",
    remedy_for_no_device: "check `rocminfo`, HIP_VISIBLE_DEVICES, and that this user may open /dev/kfd",
    limits: [DEVICE_MAX_THREADS_PER_BLOCK, DEVICE_MAX_SHARED_MEMORY_PER_BLOCK, DEVICE_MULTIPROCESSOR_COUNT],
};

/// `hipDeviceProp_tR0000`, the one layout that later releases keep.
#[repr(C, align(8))]
pub struct Properties {
    before: [u8; 396],
    /// `gcnArchName`, such as `gfx90a:sramecc+:xnack-`.
    processor: [u8; 256],
    after: [u8; 140],
}

const _: () = assert!(size_of::<Properties>() == 792);

// The name with `R0000` came with ROCm 6.0, so an older runtime is refused for the lack of it.
function_table!(Functions {
    fn hipGetDevicePropertiesR0000(properties: *mut Properties, device: i32) -> Status;
    fn hipRuntimeGetVersion(version: *mut i32) -> Status;
    fn hipGetErrorName(status: Status) -> *const c_char;
    fn hipGetErrorString(status: Status) -> *const c_char;
    fn hipGetDevice(device: *mut i32) -> Status;
    fn hipSetDevice(device: i32) -> Status;
    fn hipModuleLaunchKernel(
        function: Handle, blocks_x: u32, blocks_y: u32, blocks_z: u32, threads_x: u32, threads_y: u32, threads_z: u32,
        shared_bytes: u32, stream: Handle, parameters: *const *const c_void, extra: *const *const c_void,
    ) -> Status;
});

struct Amd {
    api: Functions,
    /// The major release of ROCm.
    release: i32,
}

pub(super) fn driver() -> Result<&'static Driver> {
    static DRIVER: LazyLock<Result<Driver, String>> = LazyLock::new(start);
    DRIVER.as_ref().map_err(|message| Error::Unavailable(message.clone()))
}

fn start() -> Result<Driver, String> {
    let find = |library| Ok((Functions::find(library)?, api::Functions::find_twins(library)?));
    let ((own, api), _) = PACKAGE.open_or("reach the GPU as opencl:N or vulkan:N", find)?;
    let (mut version, mut count) = (0, 0);
    // SAFETY: each call writes one integer. HIP starts itself at its first call.
    let status = unsafe {
        (own.hipRuntimeGetVersion)(&mut version);
        (api.cuDeviceGetCount)(&mut count)
    };
    let maker = Box::new(Amd { api: own, release: version / 10_000_000 });
    match status {
        SUCCESS | NO_DEVICE => Ok(Driver { api, maker, devices: count.max(0) as usize }),
        _ => Err(format!("HIP does not start: {}; {}", maker.explain(status), TERMS.remedy_for_no_device)),
    }
}

impl Maker for Amd {
    fn terms(&self) -> &'static Terms {
        &TERMS
    }

    fn explain(&self, status: Status) -> String {
        // SAFETY: both return a static C string for any status.
        let [text, name] = [self.api.hipGetErrorString, self.api.hipGetErrorName]
            .map(|ask| unsafe { CStr::from_ptr(ask(status)) }.to_string_lossy());
        format!("{text} ({name})")
    }

    fn level(&self, device: i32, name: &str, _: &dyn Fn(i32) -> Result<u32>) -> Result<GpuLevel> {
        let mut properties = Properties { before: [0; _], processor: [0; _], after: [0; _] };
        // SAFETY: it writes one such struct.
        let status = unsafe { (self.api.hipGetDevicePropertiesR0000)(&mut properties, device) };
        if status != SUCCESS {
            let cause = std::io::Error::other(self.explain(status));
            return Err(Error::System { action: "ask for the GPU's properties", cause });
        }
        // Our code runs with the features after the colon on or off.
        let processor = text_of(&properties.processor);
        let processor = processor.split(':').next().unwrap_or_default();
        Gfx::ALL.into_iter().find(|gfx| gfx.name() == processor).map(GpuLevel::Hip).ok_or_else(|| {
            Error::Unavailable(format!(
                "hip:{device} ({name}) is a {processor}, and Kernway makes HIP code only for {}; \
                 reach it as opencl:N or vulkan:N",
                Gfx::ALL.map(Gfx::name).join(", ")
            ))
        })
    }

    /// HIP has no contexts but its devices, so this is the device's number.
    fn retain(&self, device: i32) -> Result<Handle, Status> {
        Ok(Handle(device as usize))
    }

    fn enter(&self, context: Handle) -> Result<Handle, Status> {
        let mut before = 0;
        // SAFETY: the first writes one integer, and the second takes any.
        let statuses = unsafe { [(self.api.hipGetDevice)(&mut before), (self.api.hipSetDevice)(context.0 as i32)] };
        statuses.into_iter().find(|status| *status != SUCCESS).map_or(Ok(Handle(before as usize)), Err)
    }

    fn leave(&self, before: Handle) {
        // SAFETY: it takes any integer.
        unsafe { (self.api.hipSetDevice)(before.0 as i32) };
    }

    unsafe fn launch(&self, dispatch: &Dispatch<'_>) -> Status {
        let Dispatch { function, blocks: [x, y, z], threads, shared_bytes, stream, parameters, .. } = *dispatch;
        let (launch, [across, down, deep]) = (self.api.hipModuleLaunchKernel, threads);
        // SAFETY: as the caller promises.
        unsafe { launch(function, x, y, z, across, down, deep, shared_bytes, stream, parameters.as_ptr(), ptr::null()) }
    }

    fn remedy_for_code(&self, level: GpuLevel) -> String {
        format!("ROCm {} refuses Kernway's code for {level}: please report it, with AMD_LOG_LEVEL=3 set", self.release)
    }

    fn fitting_release(&self) -> String {
        format!("ROCm {}", self.release)
    }
}
