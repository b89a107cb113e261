//! Devices: their names, and what they are.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use kernway_base::Isa;
use kernway_device::{Description, DeviceId, Hardware, Kind};

use crate::names::unknown;
use crate::{Error, ErrorKind, Node, Result, Target};

/// Where a module runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// `cpu`: this machine's processor.
    #[default]
    Cpu,
    /// `cuda:0` and so on: an NVIDIA GPU.
    Cuda(usize),
    /// `opencl:0` and so on: an OpenCL device, counted across all platforms.
    OpenCl(usize),
    /// `wgpu:0` and so on: a Vulkan or Metal adapter, with GPUs before those that run on the processor.
    Wgpu(usize),
    /// `vulkan:0` and so on: such an adapter, if it is Vulkan's.
    Vulkan(usize),
    /// `metal:0` and so on: such an adapter, if it is Metal's.
    Metal(usize),
    /// `hip:0` and so on: an AMD GPU, through ROCm.
    Hip(usize),
    /// `HOST:PORT/cuda:0` and so on: a device of another machine. [`Node::device`] makes one too.
    Remote(RemoteDevice),
}

/// A device behind a [`Node`].
///
/// It connects when it is first used, and again after the link is lost. Equal values share that connection, which
/// closes with the last of them, their sessions and their tensors.
#[derive(Clone, Debug)]
pub struct RemoteDevice {
    node: Box<Node>,
    pub(crate) inner: kernway_remote::RemoteDevice,
}

/// The devices that one driver runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// `cpu`
    Cpu,
    /// `cuda`
    Cuda,
    /// `opencl`
    OpenCl,
    /// `wgpu`: Vulkan and Metal
    Wgpu,
    /// `hip`
    Hip,
}

/// What a device is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The device itself.
    pub device: Device,
    /// The maker's name for the hardware.
    pub description: String,
    /// The targets whose code runs on it, fastest first.
    pub targets: Vec<Target>,
    /// The size of its memory.
    pub memory_bytes: u64,
    /// What code for it is sized from.
    pub limits: Limits,
    /// For a node's device, the clients that use it plus the runs in progress on it.
    pub load: Option<u64>,
}

/// The sizes that code for a device is planned with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limits {
    /// Of a processor.
    #[non_exhaustive]
    Cpu {
        /// How many work on a run by default.
        threads: usize,
        /// One core's first data cache.
        l1_bytes: usize,
        /// One core's second cache.
        l2_bytes: usize,
    },
    /// Of any other device.
    #[non_exhaustive]
    Gpu {
        /// Multiprocessors, or compute units.
        processors: usize,
        /// The most threads in one block.
        block_threads: usize,
        /// The most shared memory in one block.
        shared_bytes: usize,
    },
}

impl Device {
    /// Which driver runs it.
    pub fn kind(&self) -> DeviceKind {
        match self.id() {
            DeviceId::Cpu => DeviceKind::Cpu,
            DeviceId::Cuda(_) => DeviceKind::Cuda,
            DeviceId::OpenCl(_) => DeviceKind::OpenCl,
            DeviceId::Hip(_) => DeviceKind::Hip,
            DeviceId::Wgpu(_) | DeviceId::Vulkan(_) | DeviceId::Metal(_) => DeviceKind::Wgpu,
        }
    }

    /// Asks what it is. It fails if the device is not there.
    pub fn info(&self) -> Result<DeviceInfo> {
        let (description, load) = self.describe()?;
        Ok(DeviceInfo::new(self.clone(), description, load))
    }

    pub(crate) fn describe(&self) -> Result<(Description, Option<u64>)> {
        if let Device::Remote(remote) = self {
            let offer = remote.inner.describe().map_err(Error::from_remote)?;
            return Ok((offer.description, Some(offer.load)));
        }
        Ok((kernway_drivers::describe(self.id()).map_err(Error::from_device)?, None))
    }

    /// Its name on the machine that has it.
    pub(crate) fn id(&self) -> DeviceId {
        match *self {
            Device::Cpu => DeviceId::Cpu,
            Device::Cuda(index) => DeviceId::Cuda(index),
            Device::OpenCl(index) => DeviceId::OpenCl(index),
            Device::Wgpu(index) => DeviceId::Wgpu(index),
            Device::Vulkan(index) => DeviceId::Vulkan(index),
            Device::Metal(index) => DeviceId::Metal(index),
            Device::Hip(index) => DeviceId::Hip(index),
            Device::Remote(ref remote) => remote.inner.id(),
        }
    }

    pub(crate) fn local(id: DeviceId) -> Device {
        match id {
            DeviceId::Cpu => Device::Cpu,
            DeviceId::Cuda(index) => Device::Cuda(index),
            DeviceId::OpenCl(index) => Device::OpenCl(index),
            DeviceId::Wgpu(index) => Device::Wgpu(index),
            DeviceId::Vulkan(index) => Device::Vulkan(index),
            DeviceId::Metal(index) => Device::Metal(index),
            DeviceId::Hip(index) => Device::Hip(index),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Device::Remote(remote) => remote.inner.fmt(f),
            local => local.id().fmt(f),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Device> {
        const CHOICES: &str = "cpu, cuda:N, hip:N, opencl:N, wgpu:N, vulkan:N or metal:N, where N counts from 0, \
                               or one of these after HOST[:PORT]/";
        let (node, local) = name.split_once('/').map_or((None, name), |(node, local)| (Some(node), local));
        if node == Some("any") {
            let refusal = format!("{name:?} is not one device; a `Pool` chooses one, and any:PORT names a host");
            return Err(Error::new(ErrorKind::Unsupported, refusal));
        }
        let local = match local.split_once(':').map(|(kind, index)| (kind, index.parse())) {
            None if local == "cpu" => Device::Cpu,
            Some(("cuda", Ok(index))) => Device::Cuda(index),
            Some(("hip", Ok(index))) => Device::Hip(index),
            Some(("opencl", Ok(index))) => Device::OpenCl(index),
            Some(("wgpu", Ok(index))) => Device::Wgpu(index),
            Some(("vulkan", Ok(index))) => Device::Vulkan(index),
            Some(("metal", Ok(index))) => Device::Metal(index),
            _ => return Err(unknown("device", name, CHOICES)),
        };
        match node {
            Some(node) => Ok(node.parse::<Node>()?.device(&local)),
            None => Ok(local),
        }
    }
}

impl RemoteDevice {
    pub(crate) fn new(node: &Node, id: DeviceId) -> RemoteDevice {
        let inner = kernway_remote::RemoteDevice::new(&node.address, &node.options, id);
        RemoteDevice { node: Box::new(node.clone()), inner }
    }

    /// The machine that has it.
    pub fn node(&self) -> &Node {
        &self.node
    }
}

impl PartialEq for RemoteDevice {
    fn eq(&self, other: &RemoteDevice) -> bool {
        self.node == other.node && self.inner.id() == other.inner.id()
    }
}

impl Eq for RemoteDevice {}

impl Hash for RemoteDevice {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.to_string().hash(state);
    }
}

impl DeviceKind {
    /// Every kind that this version has a driver for.
    pub const ALL: &[DeviceKind] =
        &[DeviceKind::Cpu, DeviceKind::Cuda, DeviceKind::Hip, DeviceKind::OpenCl, DeviceKind::Wgpu];

    /// This machine's devices of this kind. It fails, with the remedy, if their driver is missing.
    pub fn devices(self) -> Result<Vec<DeviceInfo>> {
        let listed = kernway_drivers::list(self.resolve()).map_err(Error::from_device)?;
        Ok(listed.into_iter().map(|found| DeviceInfo::new(Device::local(found.id), found, None)).collect())
    }

    pub(crate) fn resolve(self) -> Kind {
        match self {
            DeviceKind::Cpu => Kind::Cpu,
            DeviceKind::Cuda => Kind::Cuda,
            DeviceKind::OpenCl => Kind::OpenCl,
            DeviceKind::Wgpu => Kind::Wgpu,
            DeviceKind::Hip => Kind::Hip,
        }
    }
}

impl DeviceInfo {
    pub(crate) fn new(device: Device, Description { targets, hardware, .. }: Description, load: Option<u64>) -> Self {
        let (description, memory_bytes, limits) = match hardware {
            Hardware::Cpu(cpu) => {
                let (l1_bytes, l2_bytes) = (cpu.caches.l1_bytes, cpu.caches.l2_bytes);
                (cpu.name, cpu.memory_bytes, Limits::Cpu { threads: cpu.threads, l1_bytes, l2_bytes })
            }
            Hardware::Gpu(gpu) => {
                let (processors, block_threads) = (gpu.processors as usize, gpu.max_threads as usize);
                (gpu.name, gpu.memory_bytes, Limits::Gpu { processors, block_threads, shared_bytes: gpu.shared_bytes })
            }
        };
        let targets = targets.iter().filter_map(|name| Isa::parse(name)).map(Target::of_isa).collect();
        DeviceInfo { device, description, targets, memory_bytes, limits, load }
    }
}
