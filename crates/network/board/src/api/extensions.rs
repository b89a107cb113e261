//! The vendor's extension functions, which programs find by name.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, Weak};

use kernway_calls::*;
use kernway_container::{Argument, ArgumentKind, ComputeUnit};

use super::info::Info;
use super::{put, text};
use crate::buffer::Buffer;
use crate::device::Context;
use crate::kernels::Kernel;
use crate::object::{Kind, Object};
use crate::{Result, lock, require, setting};

const XCL_COMPUTE_UNIT_NAME: cl_uint = 0x1320;
const XCL_COMPUTE_UNIT_INDEX: cl_uint = 0x1321;
const XCL_COMPUTE_UNIT_CONNECTIONS: cl_uint = 0x1322;
const XCL_COMPUTE_UNIT_BASE_ADDRESS: cl_uint = 0x1323;

/// Buffers by the file number that stands for them. The file itself is empty, and the program's to close.
static EXPORTED: Mutex<BTreeMap<c_int, Weak<Object<Buffer>>>> = Mutex::new(BTreeMap::new());

pub unsafe fn clGetExtensionFunctionAddress(name: *const c_char) -> Result<*mut c_void> {
    let dispatch = setting().dispatch;
    // SAFETY: the call's contract.
    Ok(match unsafe { text(name) }?.as_str() {
        "clIcdGetPlatformIDsKHR" => dispatch.clGetPlatformIDs.map_or(null_mut(), |function| function as _),
        "clGetPlatformInfo" => dispatch.clGetPlatformInfo.map_or(null_mut(), |function| function as _),
        "xclGetComputeUnitInfo" => xclGetComputeUnitInfo as _,
        "xclGetMemObjDeviceAddress" => xclGetMemObjDeviceAddress as _,
        "xclGetMemObjectFd" => xclGetMemObjectFd as _,
        "xclGetMemObjectFromFd" => xclGetMemObjectFromFd as _,
        _ => null_mut(),
    })
}

pub unsafe fn clGetExtensionFunctionAddressForPlatform(_: cl_platform_id, name: *const c_char) -> Result<*mut c_void> {
    // SAFETY: the same contract.
    unsafe { clGetExtensionFunctionAddress(name) }
}

fn code(call: impl FnOnce() -> Result) -> cl_int {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(call));
    outcome.unwrap_or(Err(CL_OUT_OF_RESOURCES)).err().unwrap_or(CL_SUCCESS)
}

unsafe extern "C" fn xclGetComputeUnitInfo(
    kernel: cl_kernel,
    index: cl_uint,
    name: cl_uint,
    room: usize,
    place: *mut c_void,
    size: *mut usize,
) -> cl_int {
    code(|| {
        let kernel = Kernel::find(kernel)?;
        let (number, unit) = kernel.units().nth(index as usize).ok_or(CL_INVALID_VALUE)?;
        let in_memory = |argument: &&Argument| matches!(argument.kind, ArgumentKind::Global | ArgumentKind::Constant);
        let buffers = kernel.description().arguments.iter().filter(in_memory);
        let info = match name {
            XCL_COMPUTE_UNIT_NAME => Info::text(&unit.name),
            XCL_COMPUTE_UNIT_INDEX => Info::count(number),
            XCL_COMPUTE_UNIT_CONNECTIONS => Info::list(buffers.map(|argument| kernel.bank(unit, argument))),
            XCL_COMPUTE_UNIT_BASE_ADDRESS => Info::of(ComputeUnit::base_address(number)),
            _ => return Err(CL_INVALID_VALUE),
        };
        // SAFETY: the contract of every query.
        unsafe { info.reply(room, place, size) }
    })
}

unsafe extern "C" fn xclGetMemObjDeviceAddress(
    buffer: cl_mem,
    _: cl_device_id,
    room: usize,
    place: *mut c_void,
) -> cl_int {
    code(|| {
        let buffer = Buffer::find(buffer)?;
        // SAFETY: the place has `room` bytes.
        unsafe { Info::of(buffer.memory.card_address(buffer.range.start) as usize).reply(room, place, null_mut()) }
    })
}

unsafe extern "C" fn xclGetMemObjectFd(buffer: cl_mem, place: *mut c_int) -> cl_int {
    code(|| {
        let buffer = Buffer::find(buffer)?;
        require(!place.is_null(), CL_INVALID_VALUE)?;
        let number = File::open("/dev/null").map_err(|_| CL_OUT_OF_RESOURCES)?.into_raw_fd();
        lock(&EXPORTED).insert(number, Arc::downgrade(&buffer));
        // SAFETY: the program gave the place for this.
        unsafe { put(place, number) };
        Ok(())
    })
}

unsafe extern "C" fn xclGetMemObjectFromFd(
    context: cl_context,
    _: cl_device_id,
    flags: cl_mem_flags,
    number: c_int,
    place: *mut cl_mem,
) -> cl_int {
    code(|| {
        require(!place.is_null(), CL_INVALID_VALUE)?;
        let exported = lock(&EXPORTED).get(&number).and_then(Weak::upgrade).ok_or(CL_INVALID_VALUE)?;
        let mut buffer = Buffer::part(&exported, flags, 0, exported.range.len())?;
        buffer.context = Context::find(context)?;
        // SAFETY: the program gave the place for this.
        unsafe { put(place, buffer.register().hand_out()) };
        Ok(())
    })
}
