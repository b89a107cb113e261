//! What stands for the driver of Vulkan and Metal devices in a build without the feature `wgpu`.

use std::path::Path;

use kernway_device::{Device, DeviceId, Error, GpuInfo, Result};

pub fn list() -> Result<Vec<GpuInfo>> {
    absent()
}

pub fn describe(_: DeviceId) -> Result<GpuInfo> {
    absent()
}

pub fn open(_: DeviceId) -> Result<Box<dyn Device>> {
    absent()
}

pub fn find_mps() -> Result<&'static Path> {
    absent()
}

fn absent<T>() -> Result<T> {
    let refusal = "this build of Kernway cannot use Vulkan or Metal; use one with the cargo feature `wgpu`";
    Err(Error::Unavailable(refusal.into()))
}
