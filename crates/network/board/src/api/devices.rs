//! The platform, devices and contexts.

use std::ptr::null_mut;

use kernway_calls::*;

use super::info::{Info, query};
use super::{counted, give, list, pairs};
use crate::device::{CARDS, Context, Device, PLATFORM, Platform};
use crate::kernels::MAX_GROUP;
use crate::object::{Handle, Kind};
use crate::{Result, require, setting};

const CL_DEVICE_PCIE_BDF: cl_uint = 0x1120;
const CL_DEVICE_NODMA: cl_uint = 0x1122;
const CL_DEVICE_KDMA_COUNT: cl_uint = 0x1123;

/// One bank of a data-centre card. Memory is taken from the system only as it is written.
pub(super) const MAX_BUFFER_BYTES: usize = 16 << 30;

pub unsafe fn clGetPlatformIDs(room: cl_uint, platforms: *mut cl_platform_id, count: *mut cl_uint) -> Result {
    // SAFETY: the call's contract.
    unsafe { give([PLATFORM.raw()].into_iter(), room, platforms, count) }
}

fn check_platform(platform: cl_platform_id) -> Result {
    if platform.is_null() { Ok(()) } else { Platform::find(platform).map(drop) }
}

query!(clGetPlatformInfo(platform: cl_platform_id, name: cl_uint) => check_platform(platform).and(platform_info(name)));

fn platform_info(name: cl_uint) -> Result<Info> {
    Ok(Info::text(match name {
        CL_PLATFORM_NAME | CL_PLATFORM_VENDOR => "Xilinx",
        CL_PLATFORM_PROFILE => "EMBEDDED_PROFILE",
        CL_PLATFORM_VERSION => "OpenCL 1.2 Kernway emulation",
        CL_PLATFORM_EXTENSIONS => "cl_khr_icd",
        CL_PLATFORM_ICD_SUFFIX_KHR => "XILINX",
        _ => return Err(CL_INVALID_VALUE),
    }))
}

pub fn clUnloadCompiler() -> Result {
    Ok(())
}

pub fn clUnloadPlatformCompiler(platform: cl_platform_id) -> Result {
    check_platform(platform)
}

fn check_type(kind: cl_device_type) -> Result {
    let ours = CL_DEVICE_TYPE_ACCELERATOR | CL_DEVICE_TYPE_DEFAULT;
    let others = CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_CUSTOM;
    require(kind & (ours | others) != 0, CL_INVALID_DEVICE_TYPE)?;
    require(kind & ours != 0, CL_DEVICE_NOT_FOUND)
}

pub unsafe fn clGetDeviceIDs(
    platform: cl_platform_id,
    kind: cl_device_type,
    room: cl_uint,
    devices: *mut cl_device_id,
    count: *mut cl_uint,
) -> Result {
    check_platform(platform)?;
    // SAFETY: the call's contract.
    unsafe {
        super::put(count, 0);
        check_type(kind)?;
        give(CARDS.iter().map(|card| card.raw()), room, devices, count)
    }
}

query!(clGetDeviceInfo(device: cl_device_id, name: cl_uint) => device_info(&Device::find(device)?, name));

fn device_info(device: &Handle<Device>, name: cl_uint) -> Result<Info> {
    let units = device.units.as_ref();
    Ok(match name {
        CL_DEVICE_NAME => Info::text(&setting().name),
        CL_DEVICE_HOST_UNIFIED_MEMORY => Info::count(setting().is_embedded().into()),
        CL_DEVICE_PCIE_BDF => Info::text(&format!("0000:{:02x}:00.0", device.card)),
        CL_DEVICE_PLATFORM => Info::of(PLATFORM.address()),
        CL_DEVICE_MAX_COMPUTE_UNITS => Info::count(device.unit_count().max(1)),
        CL_DEVICE_PARTITION_MAX_SUB_DEVICES => Info::count(units.map_or(device.unit_count(), |_| 0)),
        CL_DEVICE_PARTITION_PROPERTIES => Info::of(units.map_or(CL_DEVICE_PARTITION_EQUALLY, |_| 0)),
        CL_DEVICE_PARTITION_TYPE => match units {
            Some(units) => Info::list([CL_DEVICE_PARTITION_EQUALLY, units.len() as isize, 0]),
            None => Info::of(0_isize),
        },
        CL_DEVICE_PARENT_DEVICE => Info::of(units.map_or(0, |_| CARDS[device.card].address())),
        CL_DEVICE_REFERENCE_COUNT => Info::of(units.map_or(1, |_| device.references())),
        _ => card_info(name)?,
    })
}

/// What is the same for every board.
fn card_info(name: cl_uint) -> Result<Info> {
    Ok(match name {
        CL_DEVICE_TYPE => Info::of(CL_DEVICE_TYPE_ACCELERATOR),
        CL_DEVICE_VENDOR => Info::text("Xilinx"),
        CL_DEVICE_VENDOR_ID => Info::count(0x10ee),
        CL_DEVICE_PROFILE => platform_info(CL_PLATFORM_PROFILE)?,
        CL_DEVICE_VERSION => platform_info(CL_PLATFORM_VERSION)?,
        CL_DRIVER_VERSION => Info::text(env!("CARGO_PKG_VERSION")),
        CL_DEVICE_OPENCL_C_VERSION => Info::text("OpenCL C 1.2 "),
        CL_DEVICE_EXTENSIONS | CL_DEVICE_BUILT_IN_KERNELS => Info::text(""),
        CL_DEVICE_MAX_CLOCK_FREQUENCY => Info::count(300),
        CL_DEVICE_ADDRESS_BITS | CL_DEVICE_GLOBAL_MEM_CACHELINE_SIZE | CL_DEVICE_MAX_CONSTANT_ARGS => Info::count(64),
        CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS => Info::count(3),
        CL_DEVICE_MAX_WORK_ITEM_SIZES => Info::list([MAX_GROUP; 3]),
        CL_DEVICE_MAX_WORK_GROUP_SIZE => Info::of(MAX_GROUP),
        CL_DEVICE_MAX_PARAMETER_SIZE => Info::of(2048_usize),
        CL_DEVICE_MAX_MEM_ALLOC_SIZE | CL_DEVICE_GLOBAL_MEM_SIZE => Info::of(MAX_BUFFER_BYTES),
        CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE | CL_DEVICE_LOCAL_MEM_SIZE | CL_DEVICE_PRINTF_BUFFER_SIZE => {
            Info::of(1_u64 << 20)
        }
        CL_DEVICE_MEM_BASE_ADDR_ALIGN => Info::count(4096 * 8),
        CL_DEVICE_MIN_DATA_TYPE_ALIGN_SIZE => Info::count(128),
        CL_DEVICE_LOCAL_MEM_TYPE => Info::of(CL_LOCAL),
        CL_DEVICE_PROFILING_TIMER_RESOLUTION => Info::of(1_usize),
        CL_DEVICE_SINGLE_FP_CONFIG => Info::of(CL_FP_ROUND_TO_NEAREST | CL_FP_INF_NAN),
        CL_DEVICE_EXECUTION_CAPABILITIES => Info::of(CL_EXEC_KERNEL),
        CL_DEVICE_QUEUE_ON_HOST_PROPERTIES => {
            Info::of(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE)
        }
        CL_DEVICE_AVAILABLE
        | CL_DEVICE_ENDIAN_LITTLE
        | CL_DEVICE_PREFERRED_INTEROP_USER_SYNC
        | CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR..=CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_CHAR..=CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT => Info::count(1),
        CL_DEVICE_COMPILER_AVAILABLE
        | CL_DEVICE_LINKER_AVAILABLE
        | CL_DEVICE_ERROR_CORRECTION_SUPPORT
        | CL_DEVICE_GLOBAL_MEM_CACHE_TYPE
        | CL_DEVICE_IMAGE_SUPPORT
        | CL_DEVICE_MAX_READ_IMAGE_ARGS
        | CL_DEVICE_MAX_WRITE_IMAGE_ARGS
        | CL_DEVICE_MAX_SAMPLERS
        | CL_DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE
        | CL_DEVICE_PREFERRED_VECTOR_WIDTH_HALF
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_DOUBLE
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_HALF
        | CL_DEVICE_NODMA
        | CL_DEVICE_KDMA_COUNT => Info::count(0),
        CL_DEVICE_GLOBAL_MEM_CACHE_SIZE
        | CL_DEVICE_DOUBLE_FP_CONFIG
        | CL_DEVICE_PARTITION_AFFINITY_DOMAIN
        | CL_DEVICE_IMAGE2D_MAX_WIDTH..=CL_DEVICE_IMAGE3D_MAX_DEPTH
        | CL_DEVICE_IMAGE_MAX_BUFFER_SIZE
        | CL_DEVICE_IMAGE_MAX_ARRAY_SIZE => Info::of(0_u64),
        _ => return Err(CL_INVALID_VALUE),
    })
}

pub unsafe fn clCreateSubDevices(
    device: cl_device_id,
    properties: *const cl_device_partition_property,
    room: cl_uint,
    devices: *mut cl_device_id,
    count: *mut cl_uint,
) -> Result {
    let device = Device::find(device)?;
    // SAFETY: the call's contract, by which a way to partition is followed by at least one number.
    unsafe {
        require(properties.as_ref() == Some(&CL_DEVICE_PARTITION_EQUALLY), CL_INVALID_VALUE)?;
        let parts = device.partition(*properties.add(1) as usize)?;
        require(devices.is_null() || room as usize >= parts.len(), CL_INVALID_VALUE)?;
        give(parts.iter().map(|part| part.hand_out()), room, devices, count)
    }
}

pub fn clRetainDevice(device: cl_device_id) -> Result {
    if Device::find(device)?.units.is_none() { Ok(()) } else { Device::retain(device) }
}

pub fn clReleaseDevice(device: cl_device_id) -> Result {
    if Device::find(device)?.units.is_none() { Ok(()) } else { Device::release(device) }
}

/// # Safety
/// `devices` is null or holds `count` handles.
pub(super) unsafe fn find_devices(count: cl_uint, devices: *const cl_device_id) -> Result<Vec<Handle<Device>>> {
    // SAFETY: the caller's promise.
    unsafe { list(count, devices) }?.iter().map(|&device| Device::find(device)).collect()
}

pub unsafe fn clCreateContext(
    properties: *const cl_context_properties,
    count: cl_uint,
    devices: *const cl_device_id,
    _: ContextCallback,
    _: *mut c_void,
    _: *mut cl_int,
) -> Result<cl_context> {
    // SAFETY: the call's contract.
    let (pairs, devices) = unsafe { (pairs(properties), find_devices(count, devices)?) };
    for &[name, value] in &pairs {
        require(name == CL_CONTEXT_PLATFORM || name == CL_CONTEXT_INTEROP_USER_SYNC, CL_INVALID_PROPERTY)?;
        check_platform(if name == CL_CONTEXT_PLATFORM { value as _ } else { null_mut() })?;
    }
    let properties = pairs.into_iter().flatten().chain((!properties.is_null()).then_some(0)).collect();
    Ok(Context { devices, properties }.register().hand_out())
}

pub unsafe fn clCreateContextFromType(
    properties: *const cl_context_properties,
    kind: cl_device_type,
    callback: ContextCallback,
    data: *mut c_void,
    error: *mut cl_int,
) -> Result<cl_context> {
    check_type(kind)?;
    let cards: Vec<_> = CARDS.iter().map(|card| card.raw()).collect();
    let count = if kind == CL_DEVICE_TYPE_DEFAULT { 1 } else { cards.len() as cl_uint };
    // SAFETY: the call's contract.
    unsafe { clCreateContext(properties, count, cards.as_ptr(), callback, data, error) }
}

counted!(Context, clRetainContext, clReleaseContext);

query!(clGetContextInfo(context: cl_context, name: cl_uint) => context_info(&Context::find(context)?, name));

fn context_info(context: &Handle<Context>, name: cl_uint) -> Result<Info> {
    Ok(match name {
        CL_CONTEXT_REFERENCE_COUNT => Info::of(context.references()),
        CL_CONTEXT_NUM_DEVICES => Info::count(context.devices.len()),
        CL_CONTEXT_DEVICES => Info::list(context.devices.iter().map(|device| device.address())),
        CL_CONTEXT_PROPERTIES => Info::list(context.properties.iter().copied()),
        _ => return Err(CL_INVALID_VALUE),
    })
}
