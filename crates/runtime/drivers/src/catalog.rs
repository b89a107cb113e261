//! This machine's devices by name, whichever driver has them.

use std::path::Path;

use kernway_base::{GpuLevel, Library};
use kernway_device::{CpuInfo, Description, Device, DeviceId, GpuInfo, Hardware, Kind, Result};

use crate::cpu::{self, Cpu};
use crate::cuda::{self, Cuda};
use crate::hip;
use crate::opencl::{self, OpenCl};
use crate::wgpu;

/// One driver's devices, in the order of their numbers. It fails if that driver is missing.
pub fn list(kind: Kind) -> Result<Vec<Description>> {
    let (gpus, id): (_, fn(usize) -> DeviceId) = match kind {
        Kind::Cpu => return Ok(vec![describe_cpu()?]),
        Kind::Cuda => (cuda::list()?, DeviceId::Cuda),
        Kind::Hip => {
            return Ok(hip::list()?
                .into_iter()
                .map(|(index, info)| describe_gpu(DeviceId::Hip(index), info))
                .collect());
        }
        Kind::OpenCl => (opencl::list()?, DeviceId::OpenCl),
        Kind::Wgpu => (wgpu::list()?, DeviceId::Wgpu),
    };
    Ok(gpus.into_iter().enumerate().map(|(index, info)| describe_gpu(id(index), info)).collect())
}

pub fn describe(id: DeviceId) -> Result<Description> {
    let info = match id {
        DeviceId::Cpu => return describe_cpu(),
        // Opening makes a context, which is slow; it is left to explain a device that is not listed.
        DeviceId::Cuda(index) => match cuda::list()?.into_iter().nth(index) {
            Some(info) => info,
            None => Cuda::open(index)?.info().clone(),
        },
        DeviceId::Hip(index) => hip::open(index)?.info().clone(),
        DeviceId::OpenCl(index) => OpenCl::open(index)?.info().clone(),
        DeviceId::Wgpu(_) | DeviceId::Vulkan(_) | DeviceId::Metal(_) => wgpu::describe(id)?,
    };
    Ok(describe_gpu(id, info))
}

/// The device, and how many of the host's threads work on a run there. Only the CPU heeds `threads`.
pub fn open(id: DeviceId, threads: Option<usize>) -> Result<(Box<dyn Device>, usize)> {
    Ok(match id {
        DeviceId::Cpu => {
            let cpu = Cpu::new(threads)?.with_libraries(&cpu::Installed);
            let threads = cpu.threads();
            (Box::new(cpu), threads)
        }
        DeviceId::Cuda(index) => (Box::new(Cuda::open(index)?), 1),
        DeviceId::Hip(index) => (Box::new(hip::open(index)?), 1),
        DeviceId::OpenCl(index) => (Box::new(OpenCl::open(index)?), 1),
        DeviceId::Wgpu(_) | DeviceId::Vulkan(_) | DeviceId::Metal(_) => (wgpu::open(id)?, 1),
    })
}

/// Opens a library, and says which file it is. The error says where it was sought and how to get it.
pub fn find_library(library: Library) -> Result<&'static Path> {
    match library {
        Library::Cublas | Library::Cudnn | Library::Rocblas | Library::Miopen => cuda::find_library(library),
        Library::Blas | Library::Xnnpack => cpu::find_library(library),
        Library::Mps => wgpu::find_mps(),
    }
}

fn describe_cpu() -> Result<Description> {
    let info = CpuInfo {
        name: cpu::cpu_name(),
        level: cpu::host_level()?,
        caches: cpu::host_caches(),
        threads: cpu::default_threads(),
        memory_bytes: cpu::memory_limit(),
    };
    Ok(Description { id: DeviceId::Cpu, targets: cpu::targets(info.level), hardware: Hardware::Cpu(info) })
}

fn describe_gpu(id: DeviceId, info: GpuInfo) -> Description {
    let targets = match info.level {
        GpuLevel::Cuda(capability) => cuda::targets(capability),
        GpuLevel::OpenCl | GpuLevel::Wgpu | GpuLevel::Hip(_) => vec![info.level.to_string()],
    };
    Description { id, targets, hardware: Hardware::Gpu(info) }
}
