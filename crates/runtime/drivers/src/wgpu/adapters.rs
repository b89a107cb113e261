//! This machine's adapters, and what each can do.

use std::sync::LazyLock;

use kernway_base::GpuLevel;
use kernway_device::{DeviceId, Error, Result};
use wgpu::{Adapter, Backend, Backends, DeviceType, Features};

use super::hardware;
use super::shader::Abilities;
use crate::gpu::{Info, no_such_device};

const VULKAN_REMEDY: &str = "install Vulkan's loader and your GPU's driver (Debian: libvulkan1, and nvidia-vulkan-icd or \
                             mesa-vulkan-drivers, which also runs on the processor)";
const METAL_REMEDY: &str = "Metal needs macOS; elsewhere use vulkan:0";

/// The shared memory through which the largest block of a template swaps values that no subgroup can.
const RELAY_BYTES: usize = 1024;
/// Metal lowers its limit for a kernel that needs many registers, but not below this.
const METAL_THREADS: u32 = 256;

const HALVES: Features = Features::SHADER_F16.union(Features::SHADER_I16);
/// Each is used if the adapter has it.
pub const FEATURES: Features = HALVES
    .union(Features::SHADER_INT64)
    .union(Features::SHADER_F64)
    .union(Features::SUBGROUP)
    .union(Features::TIMESTAMP_QUERY);

/// They stay open for good: drivers leave threads running.
static ADAPTERS: LazyLock<Vec<Adapter>> = LazyLock::new(|| {
    let Some(instance) = hardware::instance() else { return Vec::new() };
    let mut adapters = pollster::block_on(instance.enumerate_adapters(Backends::all()));
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::Cpu => 2,
        _ => 1,
    });
    adapters
});

pub fn all() -> Result<&'static [Adapter]> {
    if ADAPTERS.is_empty() {
        return Err(Error::Unavailable(format!("there is no Vulkan or Metal device; {}", remedy(None))));
    }
    Ok(&ADAPTERS)
}

/// The adapter, and its position among [`all`].
pub fn find(id: DeviceId) -> Result<(usize, &'static Adapter)> {
    let (family, backend, index) = match id {
        DeviceId::Wgpu(index) => ("wgpu", None, index),
        DeviceId::Vulkan(index) => ("vulkan", Some(Backend::Vulkan), index),
        DeviceId::Metal(index) => ("metal", Some(Backend::Metal), index),
        _ => return Err(Error::Misuse("wgpu was asked for another driver's device")),
    };
    let is_of_family =
        |(_, adapter): &(_, &Adapter)| backend.is_none_or(|backend| adapter.get_info().backend == backend);
    let found: Vec<_> = ADAPTERS.iter().enumerate().filter(is_of_family).collect();
    found.get(index).copied().ok_or_else(|| no_such_device(family, index, found.len(), remedy(backend)))
}

fn remedy(backend: Option<Backend>) -> &'static str {
    match (cfg!(target_vendor = "apple"), backend) {
        (true, Some(Backend::Vulkan)) => "on a Mac use metal:0",
        (true, _) => "a virtual machine may have no GPU",
        (false, Some(Backend::Metal)) => METAL_REMEDY,
        (false, _) => VULKAN_REMEDY,
    }
}

pub fn abilities(adapter: &Adapter) -> Abilities {
    let (features, info) = (adapter.features(), adapter.get_info());
    Abilities {
        subgroup: if features.contains(Features::SUBGROUP) { info.subgroup_min_size } else { 0 },
        has_f16: features.contains(HALVES),
        has_f64: features.contains(Features::SHADER_F64),
        stores_components: info.backend == Backend::Vulkan,
        is_processor: info.device_type == DeviceType::Cpu,
        cuts_loops: info.name.starts_with("llvmpipe"),
    }
}

pub fn info(adapter: &Adapter) -> Info {
    let (limits, info) = (adapter.limits(), adapter.get_info());
    let (api, most_threads) =
        if info.backend == Backend::Metal { ("Metal", METAL_THREADS) } else { ("Vulkan", u32::MAX) };
    let (memory_bytes, processors) = hardware::size(adapter);
    let typical_processors = match info.device_type {
        DeviceType::Cpu => crate::cpu::default_threads() as u32,
        DeviceType::DiscreteGpu => 32,
        _ => 16,
    };
    Info {
        name: format!("{} on {api}", info.name),
        level: GpuLevel::Wgpu,
        max_threads: limits
            .max_compute_invocations_per_workgroup
            .min(limits.max_compute_workgroup_size_x)
            .min(most_threads),
        shared_bytes: (limits.max_compute_workgroup_storage_size as usize).saturating_sub(RELAY_BYTES),
        processors: processors.unwrap_or(typical_processors),
        memory_bytes: memory_bytes.unwrap_or(limits.max_buffer_size),
    }
}
