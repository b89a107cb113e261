//! Devices and sub-devices.

use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::objects::Fields;

use super::arguments::{put, put_list, require};
use super::platform::check_platform;
use super::query::Query;
use crate::core::device::Device;
use crate::core::platform::platform;
use crate::core::{Result, clock, handle};

/// The default device is the first.
pub(super) fn of_type(all: impl FnOnce() -> Vec<Arc<Device>>, kind: cl_device_type) -> Result<Vec<Arc<Device>>> {
    const KINDS: cl_device_type =
        CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR | CL_DEVICE_TYPE_CUSTOM;
    require(kind & (KINDS | CL_DEVICE_TYPE_DEFAULT) != 0, CL_INVALID_DEVICE_TYPE)?;
    let suits = |(index, device): &(usize, Arc<Device>)| {
        device.limits.kind & kind & KINDS != 0 || *index == 0 && kind & CL_DEVICE_TYPE_DEFAULT != 0
    };
    Ok(all().into_iter().enumerate().filter(suits).map(|(_, device)| device).collect())
}

pub(super) unsafe fn list_devices(
    all: impl FnOnce() -> Vec<Arc<Device>>,
    kind: cl_device_type,
    room: cl_uint,
    devices: *mut cl_device_id,
    count: *mut cl_uint,
) -> Result<()> {
    require(if devices.is_null() { !count.is_null() } else { room > 0 }, CL_INVALID_VALUE)?;
    let found = of_type(all, kind)?;
    // SAFETY: the caller's array and count.
    unsafe { put_list(found.iter().map(handle::peek), room, devices, count) };
    require(!found.is_empty(), CL_DEVICE_NOT_FOUND)
}

pub unsafe fn clGetDeviceIDs(
    platform_id: cl_platform_id,
    kind: cl_device_type,
    room: cl_uint,
    devices: *mut cl_device_id,
    count: *mut cl_uint,
) -> Result<()> {
    check_platform(platform_id)?;
    // SAFETY: the same contract.
    unsafe { list_devices(|| platform().devices(), kind, room, devices, count) }
}

pub fn clGetDeviceInfo(device: cl_device_id, name: cl_device_info, query: Query) -> Result<()> {
    let device = handle::get::<Device>(device)?;
    match name {
        CL_DEVICE_PLATFORM => query.object(platform()),
        CL_DEVICE_PARENT_DEVICE => query.optional(device.parent.as_ref()),
        CL_DEVICE_REFERENCE_COUNT => query.references(&device),
        CL_DEVICE_AVAILABLE => query.flag(!device.node.is_lost() && device.info.number(name) != 0),
        _ => query.forward(&device.info, name),
    }
}

pub unsafe fn clCreateSubDevices(
    device: cl_device_id,
    properties: *const cl_device_partition_property,
    room: cl_uint,
    parts: *mut cl_device_id,
    count: *mut cl_uint,
) -> Result<()> {
    let device = handle::get::<Device>(device)?;
    require(!properties.is_null() && (parts.is_null() || room > 0), CL_INVALID_VALUE)?;
    // SAFETY: reading stops at the list's end.
    let read = |index| unsafe { properties.add(index).read() };
    let length = match read(0) {
        CL_DEVICE_PARTITION_EQUALLY | CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN => 2,
        CL_DEVICE_PARTITION_BY_COUNTS => (0..).take_while(|&index| read(index) != 0).count(),
        _ => return Err(CL_INVALID_VALUE),
    };
    let properties = (0..length).map(|index| read(index) as i64).collect();
    let (how_many, made) = device.partition(properties, if parts.is_null() { 0 } else { room })?;
    // SAFETY: the caller's array and count.
    unsafe {
        put_list(made.into_iter().map(handle::give), room, parts, count);
        put(count, how_many);
    }
    Ok(())
}

pub fn clRetainDevice(device: cl_device_id) -> Result<()> {
    handle::get::<Device>(device)?.parent.as_ref().map_or(Ok(()), |_| handle::retain::<Device>(device))
}

pub fn clReleaseDevice(device: cl_device_id) -> Result<()> {
    handle::get::<Device>(device)?.parent.as_ref().map_or(Ok(()), |_| handle::release::<Device>(device).map(drop))
}

/// Profiling times are on the host's clock, so that is every device's timer too.
pub unsafe fn clGetDeviceAndHostTimer(
    device: cl_device_id,
    on_device: *mut cl_ulong,
    on_host: *mut cl_ulong,
) -> Result<()> {
    handle::get::<Device>(device)?;
    require(!on_device.is_null() && !on_host.is_null(), CL_INVALID_VALUE)?;
    let now = clock::now_ns();
    // SAFETY: the caller's places.
    [on_device, on_host].into_iter().for_each(|place| unsafe { put(place, now) });
    Ok(())
}

pub unsafe fn clGetHostTimer(device: cl_device_id, on_host: *mut cl_ulong) -> Result<()> {
    // SAFETY: the same contract.
    unsafe { clGetDeviceAndHostTimer(device, on_host, on_host) }
}
