//! This machine's GPUs, by the names that `--device` takes.

use anyhow::Result;
use indicatif::DecimalBytes;
use kernway::Device;
use kernway_base::GpuLevel;
use kernway_drivers::cpu::Cpu;
use kernway_drivers::cuda::{self, Cuda, Info};
use kernway_drivers::opencl::{self, OpenCl};

/// One driver's devices, or why it has none.
pub type Listing = Result<Vec<(Device, Info)>>;

pub fn cuda_devices() -> Listing {
    Ok((0..).map(Device::Cuda).zip(cuda::list()?).collect())
}

pub fn opencl_devices() -> Listing {
    Ok((0..).map(Device::OpenCl).zip(opencl::list()?).collect())
}

/// A missing driver is no error here: `doctor` explains it.
pub fn all() -> Vec<(Device, Info)> {
    [cuda_devices(), opencl_devices()].into_iter().flatten().flatten().collect()
}

pub fn runs_here(level: GpuLevel) -> bool {
    let devices = if level == GpuLevel::OpenCl { opencl_devices() } else { cuda_devices() };
    devices.is_ok_and(|devices| devices.iter().any(|(device, _)| targets(device).contains(&level.to_string())))
}

/// What runs on it, fastest first: nothing, if it cannot be opened.
pub fn targets(device: &Device) -> Vec<String> {
    open(device).map(|driver| driver.targets()).unwrap_or_default()
}

/// `None` for the CPU, and for a device that is not there.
pub fn describe(device: &Device) -> Option<Info> {
    match *device {
        Device::Cuda(index) => cuda::list().ok()?.into_iter().nth(index),
        Device::OpenCl(index) => opencl::list().ok()?.into_iter().nth(index),
        _ => None,
    }
}

pub fn open(device: &Device) -> Result<Box<dyn kernway_device::Device>> {
    Ok(match *device {
        Device::Cuda(index) => Box::new(Cuda::open(index)?),
        Device::OpenCl(index) => Box::new(OpenCl::open(index)?),
        _ => Box::new(Cpu::new(None)?),
    })
}

pub fn summary(Info { name, level, shared_bytes, processors, memory_bytes, .. }: &Info) -> String {
    let (shared, memory) = (shared_bytes >> 10, DecimalBytes(*memory_bytes));
    format!("{name}: {level}, {processors} processors, {shared} KiB of shared memory a block, {memory} of memory")
}
