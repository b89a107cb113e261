//! Programs, which come from containers and are ready without a build.

use std::sync::Arc;

use kernway_calls::*;

use super::devices::find_devices;
use super::info::{Info, query};
use super::{counted, list, put};
use crate::device::{Context, Device};
use crate::kernels::{Design, Program};
use crate::object::{Handle, Kind};
use crate::{Result, complain, require};

const CL_PROGRAM_TARGET_TYPE: cl_uint = 0x1110;
const CL_PROGRAM_TARGET_TYPE_SW_EMU: cl_uint = 2;

pub unsafe fn clCreateProgramWithBinary(
    context: cl_context,
    count: cl_uint,
    devices: *const cl_device_id,
    lengths: *const usize,
    binaries: *mut *const u8,
    statuses: *mut cl_int,
    _: *mut cl_int,
) -> Result<cl_program> {
    let context = Context::find(context)?;
    // SAFETY: the call's contract.
    unsafe {
        let devices = find_devices(count, devices)?;
        let file = |(&start, &length): (&*const u8, &usize)| {
            require(length > 0 && !start.is_null(), CL_INVALID_VALUE)
                .map(|()| std::slice::from_raw_parts(start, length))
        };
        let files: Result<Vec<_>> = list(count, binaries)?.iter().zip(list(count, lengths)?).map(file).collect();
        let designs = files.and_then(|files| load(&devices, &files));
        if !statuses.is_null() {
            std::slice::from_raw_parts_mut(statuses, devices.len())
                .fill(*designs.as_ref().err().unwrap_or(&CL_SUCCESS));
        }
        Ok(Program { context, devices, designs: designs? }.register().hand_out())
    }
}

fn load(devices: &[Handle<Device>], files: &[&[u8]]) -> Result<Vec<Arc<Design>>> {
    if files.iter().any(|file| *file != files[0]) {
        return Err(complain(CL_INVALID_BINARY, "a program holds one container; make a program for each"));
    }
    devices.iter().map(|device| device.load(files[0])).collect()
}

pub fn clCreateProgramWithSource(
    _: cl_context,
    _: cl_uint,
    _: *mut *const c_char,
    _: *const usize,
    _: *mut cl_int,
) -> Result<cl_program> {
    let message = "a board takes containers, not sources\n  \
        load an .xclbin with clCreateProgramWithBinary, or run this program under `kernway exec`";
    Err(complain(CL_INVALID_OPERATION, message))
}

pub unsafe fn clBuildProgram(
    program: cl_program,
    _: cl_uint,
    _: *const cl_device_id,
    _: *const c_char,
    callback: ObjectCallback,
    data: *mut c_void,
) -> Result {
    Program::find(program)?;
    if let Some(callback) = callback {
        // SAFETY: the program gave the function and its data for this.
        unsafe { callback(program, data) };
    }
    Ok(())
}

counted!(Program, clRetainProgram, clReleaseProgram);

pub unsafe fn clGetProgramInfo(
    program: cl_program,
    name: cl_uint,
    room: usize,
    place: *mut c_void,
    size: *mut usize,
) -> Result {
    let program = Program::find(program)?;
    if name != CL_PROGRAM_BINARIES {
        // SAFETY: the call's contract.
        return unsafe { program_info(&program, name)?.reply(room, place, size) };
    }
    let (count, file) = (program.devices.len(), program.file());
    require(place.is_null() || room >= count * size_of::<usize>(), CL_INVALID_VALUE)?;
    // SAFETY: for this query the place holds, for each device, null or room for its binary.
    unsafe {
        put(size, count * size_of::<usize>());
        let targets = list(count as cl_uint, place.cast::<*mut u8>()).unwrap_or_default();
        targets
            .iter()
            .filter(|target| !target.is_null())
            .for_each(|target| target.copy_from(file.as_ptr(), file.len()));
    }
    Ok(())
}

fn program_info(program: &Handle<Program>, name: cl_uint) -> Result<Info> {
    let kernels = &program.container().kernels;
    Ok(match name {
        CL_PROGRAM_REFERENCE_COUNT => Info::of(program.references()),
        CL_PROGRAM_CONTEXT => Info::of(program.context.address()),
        CL_PROGRAM_NUM_DEVICES => Info::count(program.devices.len()),
        CL_PROGRAM_DEVICES => Info::list(program.devices.iter().map(|device| device.address())),
        CL_PROGRAM_SOURCE => Info::text(""),
        CL_PROGRAM_BINARY_SIZES => Info::list(program.devices.iter().map(|_| program.file().len())),
        CL_PROGRAM_NUM_KERNELS => Info::of(kernels.len()),
        CL_PROGRAM_KERNEL_NAMES => Info::text(&Vec::from_iter(kernels.iter().map(|kernel| &*kernel.name)).join(";")),
        _ => return Err(CL_INVALID_VALUE),
    })
}

query!(clGetProgramBuildInfo(program: cl_program, _device: cl_device_id, name: cl_uint) =>
    Program::find(program).and(build_info(name)));

fn build_info(name: cl_uint) -> Result<Info> {
    Ok(match name {
        CL_PROGRAM_BUILD_STATUS => Info::of(CL_BUILD_SUCCESS),
        CL_PROGRAM_BUILD_OPTIONS | CL_PROGRAM_BUILD_LOG => Info::text(""),
        CL_PROGRAM_BINARY_TYPE => Info::of(CL_PROGRAM_BINARY_TYPE_EXECUTABLE),
        CL_PROGRAM_TARGET_TYPE => Info::of(CL_PROGRAM_TARGET_TYPE_SW_EMU),
        _ => return Err(CL_INVALID_VALUE),
    })
}
