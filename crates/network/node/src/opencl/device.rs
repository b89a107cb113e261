//! The platforms and devices of the node's own drivers.
#![allow(unsafe_code)]

use std::ops::RangeInclusive;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use kernway_calls::*;
use kernway_wire::opencl::objects::{Answer, DeviceDescription, DeviceIndex, Fields, Info, PlatformDescription};

use super::native::{Raw, Result, check, list, lock, query_each};

const CORE_PARAMETERS: RangeInclusive<u32> = CL_DEVICE_TYPE..=0x1075;
/// What is asked only of a device with the extension.
const EXTENSION_PARAMETERS: &[(&str, RangeInclusive<u32>)] = &[
    ("cl_khr_command_buffer", 0x12A9..=0x12AA),
    ("cl_khr_spir", 0x40E0..=0x40E0),
    ("cl_khr_pci_bus_info", 0x410F..=0x410F),
    ("cl_khr_spirv_queries", 0x12B9..=0x12BB),
    ("cl_ext_cxx_for_opencl", 0x4230..=0x4230),
    ("cl_ext_float_atomics", 0x4231..=0x4233),
    ("cl_nv_device_attribute_query", 0x4000..=0x400A),
    ("cl_amd_device_attribute_query", 0x4030..=0x404E),
    ("cl_intel_required_subgroup_size", 0x4108..=0x4108),
    ("cl_intel_device_attribute_query", 0x4250..=0x4256),
];

pub struct Devices {
    cl: &'static Native,
    /// Each one's info, and how many of the devices are its own.
    platforms: Vec<(Info, usize)>,
    devices: Mutex<Vec<Option<Arc<Device>>>>,
}

pub struct Device {
    cl: &'static Native,
    pub raw: Raw,
    pub platform: Raw,
    /// The platform's. A loader jumps past the end of an older driver's table, so newer calls must not be tried.
    pub version: (u32, u32),
    pub parent: Option<Arc<Device>>,
    pub info: Info,
}

impl Devices {
    pub fn find(cl: &'static Native, filter: Option<&str>) -> Devices {
        let (mut platforms, mut devices) = (Vec::new(), Vec::new());
        // SAFETY: `list` passes an array with the room that it states.
        let found = list(null_mut(), |room, found, count| unsafe { cl.clGetPlatformIDs(room, found, count) });
        let mut passed_over = Vec::new();
        for platform in found.unwrap_or_default() {
            // SAFETY: the platform is the driver's, and `query_each` passes the room that it states.
            let info = query_each(CL_PLATFORM_PROFILE..=CL_PLATFORM_EXTENSIONS, |name, room, value, size| unsafe {
                cl.clGetPlatformInfo(platform, name, room, value, size)
            });
            let name = info.text(CL_PLATFORM_NAME).to_lowercase();
            if name == "kernway" {
                continue;
            }
            if filter.is_some_and(|filter| !name.contains(&filter.to_lowercase())) {
                passed_over.push(info.text(CL_PLATFORM_NAME).to_string());
                continue;
            }
            // SAFETY: as above.
            let found = list(null_mut(), |room, found, count| unsafe {
                cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, room, found, count)
            });
            let (found, version) = (found.unwrap_or_default(), info.version(CL_PLATFORM_VERSION));
            devices.extend(found.iter().map(|&raw| Some(Device::new(cl, Raw(raw), Raw(platform), version, None))));
            platforms.push((info, found.len()));
        }
        if let Some(filter) = filter.filter(|_| platforms.is_empty()) {
            tracing::warn!("no OpenCL platform's name contains {filter:?}, so none is offered; found {passed_over:?}");
        }
        Devices { cl, platforms, devices: Mutex::new(devices) }
    }

    pub fn describe(&self) -> Vec<PlatformDescription> {
        let devices = lock(&self.devices);
        let mut all = (0..).zip(devices.iter()).filter_map(|(index, device)| Some(device.as_ref()?.describe(index)));
        let describe = |(info, count): &(Info, usize)| PlatformDescription {
            info: info.clone(),
            devices: all.by_ref().take(*count).collect(),
        };
        self.platforms.iter().map(describe).collect()
    }

    pub fn get(&self, index: DeviceIndex) -> Result<Arc<Device>> {
        lock(&self.devices).get(index as usize).cloned().flatten().ok_or(CL_INVALID_DEVICE)
    }

    pub fn release(&self, index: DeviceIndex) {
        let mut devices = lock(&self.devices);
        devices.get_mut(index as usize).map(|place| place.take_if(|device| device.parent.is_some()));
    }

    pub fn partition(&self, index: DeviceIndex, properties: &[i64], room: u32) -> Result<Answer> {
        let parent = self.get(index)?;
        if parent.version < (1, 2) {
            return Err(CL_INVALID_VALUE);
        }
        // Two zeros end any list, whatever came before them.
        let properties: Vec<_> = properties.iter().map(|&property| property as isize).chain([0, 0]).collect();
        let mut count = 0;
        // SAFETY: the device is alive, and the properties end.
        check(unsafe { self.cl.clCreateSubDevices(parent.raw.0, properties.as_ptr(), 0, null_mut(), &mut count) })?;
        if room == 0 {
            return Ok(Answer::Devices { count, devices: Vec::new() });
        }
        if room < count {
            return Err(CL_INVALID_VALUE);
        }
        let mut parts = vec![null_mut(); count as usize];
        // SAFETY: as above, and `parts` has room for `count`.
        check(unsafe {
            self.cl.clCreateSubDevices(parent.raw.0, properties.as_ptr(), count, parts.as_mut_ptr(), null_mut())
        })?;
        let add = |raw| {
            let part = Device::new(self.cl, Raw(raw), parent.platform, parent.version, Some(parent.clone()));
            let mut devices = lock(&self.devices);
            devices.push(Some(part.clone()));
            part.describe(devices.len() as DeviceIndex - 1)
        };
        Ok(Answer::Devices { count, devices: parts.into_iter().map(add).collect() })
    }
}

impl Device {
    fn new(cl: &'static Native, raw: Raw, platform: Raw, version: (u32, u32), parent: Option<Arc<Self>>) -> Arc<Self> {
        // SAFETY: the device is the driver's, and `query_each` passes the room that it states.
        let ask = |name, room, value, size| unsafe { cl.clGetDeviceInfo(raw.0, name, room, value, size) };
        let mut info = query_each(CORE_PARAMETERS, ask);
        for (extension, names) in EXTENSION_PARAMETERS {
            if info.lists(CL_DEVICE_EXTENSIONS, extension) {
                info.append(&mut query_each(names.clone(), ask));
            }
        }
        // These are addresses in this process.
        info.retain(|name, _| ![CL_DEVICE_PLATFORM, CL_DEVICE_PARENT_DEVICE].contains(name));
        Arc::new(Device { cl, raw, platform, version, parent, info })
    }

    fn describe(&self, index: DeviceIndex) -> DeviceDescription {
        DeviceDescription { index, info: self.info.clone() }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.parent.is_some() {
            // SAFETY: this holds the sub-device's one reference.
            unsafe { self.cl.clReleaseDevice(self.raw.0) };
        }
    }
}

pub fn handles(devices: &[Arc<Device>]) -> Vec<cl_device_id> {
    devices.iter().map(|device| device.raw.0).collect()
}
