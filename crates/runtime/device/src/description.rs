//! What devices are called, and what they are. Nodes send these to their clients: add variants last.

use std::fmt;

use kernway_base::{CpuCaches, CpuLevel, Gfx, GpuLevel};
use serde::{Deserialize, Serialize};

/// One for each driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    Cpu,
    Cuda,
    OpenCl,
    Wgpu,
    Hip,
}

impl Kind {
    pub const ALL: [Kind; 5] = [Kind::Cpu, Kind::Cuda, Kind::OpenCl, Kind::Wgpu, Kind::Hip];
}

/// One of a machine's devices. It prints as the name that `--device` takes there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DeviceId {
    Cpu,
    Cuda(usize),
    OpenCl(usize),
    Wgpu(usize),
    /// This and the next count only the adapters of one API.
    Vulkan(usize),
    Metal(usize),
    Hip(usize),
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            DeviceId::Cpu => f.pad("cpu"),
            DeviceId::Cuda(index) => f.pad(&format!("cuda:{index}")),
            DeviceId::OpenCl(index) => f.pad(&format!("opencl:{index}")),
            DeviceId::Wgpu(index) => f.pad(&format!("wgpu:{index}")),
            DeviceId::Vulkan(index) => f.pad(&format!("vulkan:{index}")),
            DeviceId::Metal(index) => f.pad(&format!("metal:{index}")),
            DeviceId::Hip(index) => f.pad(&format!("hip:{index}")),
        }
    }
}

/// All that is needed to compile for a device, and to show it to a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub id: DeviceId,
    /// As [`Device::targets`](crate::Device::targets) gives them.
    pub targets: Vec<String>,
    pub hardware: Hardware,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hardware {
    Cpu(CpuInfo),
    Gpu(GpuInfo),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuInfo {
    pub name: String,
    pub level: CpuLevel,
    pub caches: CpuCaches,
    /// How many work on a run by default.
    pub threads: usize,
    pub memory_bytes: u64,
}

/// A GPU, and the limits that kernels are sized from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuInfo {
    pub name: String,
    #[serde(with = "SerdeGpuLevel")]
    pub level: GpuLevel,
    /// In one block.
    pub max_threads: u32,
    /// The most shared memory that one block can ask for.
    pub shared_bytes: usize,
    /// Multiprocessors, or compute units.
    pub processors: u32,
    pub memory_bytes: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "GpuLevel")]
enum SerdeGpuLevel {
    Cuda(u32),
    OpenCl,
    Wgpu,
    Hip(Gfx),
}
