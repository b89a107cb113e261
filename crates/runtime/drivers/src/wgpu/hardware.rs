//! What wgpu does not offer, taken from the API beneath it.
#![allow(unsafe_code)]

use wgpu::{Adapter, Instance, InstanceFlags};

/// `None` if there is no loader, or no driver.
#[cfg(not(target_vendor = "apple"))]
pub fn instance() -> Option<Instance> {
    use wgpu::hal::{self, vulkan};

    let settings = hal::InstanceDescriptor {
        name: "kernway",
        flags: InstanceFlags::empty().with_env(),
        memory_budget_thresholds: Default::default(),
        backend_options: Default::default(),
        telemetry: None,
        display: None,
    };
    // If windows may be wanted, Mesa looks for a display, and prints errors where there is none.
    let windows = [ash::khr::wayland_surface::NAME, ash::khr::xcb_surface::NAME, ash::khr::xlib_surface::NAME];
    let without_windows: Box<vulkan::CreateInstanceCallback> =
        Box::new(move |arguments| arguments.extensions.retain(|name| !windows.contains(name)));
    // SAFETY: the system's drivers are trusted to start up soundly, and no surface is ever made.
    let raw = unsafe { vulkan::Instance::init_with_callback(&settings, Some(without_windows)) }.ok()?;
    // SAFETY: the instance was just made.
    Some(unsafe { Instance::from_hal::<hal::api::Vulkan>(raw) })
}

#[cfg(target_vendor = "apple")]
pub fn instance() -> Option<Instance> {
    let flags = InstanceFlags::empty().with_env();
    Some(Instance::new(wgpu::InstanceDescriptor { flags, ..wgpu::InstanceDescriptor::new_without_display_handle() }))
}

/// The bytes of its memory, and how many multiprocessors it has.
#[cfg(not(target_vendor = "apple"))]
pub fn size(adapter: &Adapter) -> (Option<u64>, Option<u32>) {
    use ash::{amd, nv, vk};

    // SAFETY: nothing is destroyed through it.
    let Some(raw) = (unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }) else { return (None, None) };
    let (instance, device) = (raw.shared_instance().raw_instance(), raw.raw_physical_device());
    // SAFETY: the device is this instance's.
    let memory = unsafe { instance.get_physical_device_memory_properties(device) };
    let heaps =
        memory.memory_heaps_as_slice().iter().filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));

    let has = |extension| raw.physical_device_capabilities().supports_extension(extension);
    let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
    let mut radeon = vk::PhysicalDeviceShaderCorePropertiesAMD::default();
    let mut properties = vk::PhysicalDeviceProperties2::default();
    if has(nv::shader_sm_builtins::NAME) {
        properties = properties.push_next(&mut nvidia);
    } else if has(amd::shader_core_properties::NAME) {
        properties = properties.push_next(&mut radeon);
    }
    if raw.shared_instance().instance_api_version() >= vk::API_VERSION_1_1 {
        // SAFETY: the instance has this function, and the device has the extension that is asked about.
        unsafe { instance.get_physical_device_properties2(device, &mut properties) };
    }
    let units =
        radeon.shader_engine_count * radeon.shader_arrays_per_engine_count * radeon.compute_units_per_shader_array;
    let memory_bytes = match adapter.get_info().device_type {
        // Old versions of llvmpipe claim 2 GiB, whatever the machine has.
        wgpu::DeviceType::Cpu => Some(crate::cpu::memory_limit()),
        _ => heaps.map(|heap| heap.size).max(),
    };
    (memory_bytes, Some(nvidia.shader_sm_count.max(units)).filter(|count| *count > 0))
}

#[cfg(target_vendor = "apple")]
pub fn size(adapter: &Adapter) -> (Option<u64>, Option<u32>) {
    use objc2_metal::MTLDevice;

    // SAFETY: nothing is destroyed through it.
    let raw = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() };
    (raw.map(|raw| raw.raw_device().recommendedMaxWorkingSetSize()), None)
}
