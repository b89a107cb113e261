//! Programs. A build ends before its call returns, and its callback runs then, which the specification allows.

use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::objects::{Fields, until_nul};

use super::arguments::{array, bytes, objects, put_list, require, text};
use super::context::without_repeats;
use super::query::Query;
use crate::core::context::Context;
use crate::core::device::Device;
use crate::core::program::{Header, Origin, Program};
use crate::core::{Result, handle};

fn create(context: Arc<Context>, devices: Vec<Arc<Device>>, origin: Origin) -> Result<cl_program> {
    Ok(handle::give(Program::new(context, devices, origin, &mut Vec::new())?))
}

/// A list of the context's devices, which may be empty.
unsafe fn devices_of(context: &Context, count: cl_uint, list: *const cl_device_id) -> Result<Vec<Arc<Device>>> {
    // SAFETY: the caller's array.
    let devices = objects::<Device>(unsafe { array(list, count, CL_INVALID_VALUE) }?)?;
    devices.iter().try_for_each(|device| context.site_of(device).map(drop))?;
    Ok(devices)
}

pub unsafe fn clCreateProgramWithSource(
    context: cl_context,
    count: cl_uint,
    strings: *mut *const c_char,
    lengths: *const usize,
) -> Result<cl_program> {
    let (context, mut source) = (handle::get::<Context>(context)?, Vec::new());
    require(count > 0, CL_INVALID_VALUE)?;
    // SAFETY: the caller's arrays and strings.
    unsafe {
        for (index, &string) in array(strings, count, CL_INVALID_VALUE)?.iter().enumerate() {
            source.extend(match if lengths.is_null() { 0 } else { lengths.add(index).read() } {
                0 => text(string).ok_or(CL_INVALID_VALUE)?,
                length => bytes(string, length, CL_INVALID_VALUE)?,
            });
        }
    }
    create(context.clone(), context.devices.clone(), Origin::Source(source))
}

pub unsafe fn clCreateProgramWithIL(context: cl_context, il: *const c_void, length: usize) -> Result<cl_program> {
    let context = handle::get::<Context>(context)?;
    require(context.devices.iter().any(|device| device.takes_il()), CL_INVALID_OPERATION)?;
    // SAFETY: the caller's bytes.
    let il = unsafe { bytes(il, length, CL_INVALID_VALUE) }?.to_vec();
    create(context.clone(), context.devices.clone(), Origin::Il(il))
}

pub unsafe fn clCreateProgramWithBinary(
    context: cl_context,
    count: cl_uint,
    list: *const cl_device_id,
    lengths: *const usize,
    binaries: *mut *const u8,
    statuses: *mut cl_int,
) -> Result<cl_program> {
    let context = handle::get::<Context>(context)?;
    require(count > 0, CL_INVALID_VALUE)?;
    // SAFETY: the caller's arrays, each with an entry for each device.
    unsafe {
        let devices = devices_of(&context, count, list)?;
        require(without_repeats(devices.clone()).len() == devices.len(), CL_INVALID_DEVICE)?;
        let given = array(binaries, count, CL_INVALID_VALUE)?.iter().zip(array(lengths, count, CL_INVALID_VALUE)?);
        let given: Vec<_> =
            given.map(|(&start, &length)| bytes(start, length, CL_INVALID_VALUE).map(<[u8]>::to_vec)).collect();
        let mut verdicts: Vec<_> = given.iter().map(|one| one.as_ref().err().copied().unwrap_or(CL_SUCCESS)).collect();
        let given = given.into_iter().collect::<Result<_>>();
        let program = given.and_then(|given| Program::new(context, devices, Origin::Binaries(given), &mut verdicts));
        put_list(verdicts.into_iter(), count, statuses, std::ptr::null_mut());
        program.map(handle::give)
    }
}

pub unsafe fn clCreateProgramWithBuiltInKernels(
    context: cl_context,
    count: cl_uint,
    list: *const cl_device_id,
    names: *const c_char,
) -> Result<cl_program> {
    let context = handle::get::<Context>(context)?;
    require(count > 0, CL_INVALID_VALUE)?;
    // SAFETY: the caller's array and string.
    let (devices, names) = unsafe { (devices_of(&context, count, list)?, text(names).ok_or(CL_INVALID_VALUE)?) };
    create(context, without_repeats(devices), Origin::BuiltIn(names.to_vec()))
}

pub fn clRetainProgram(program: cl_program) -> Result<()> {
    handle::retain::<Program>(program)
}

pub fn clReleaseProgram(program: cl_program) -> Result<()> {
    handle::release::<Program>(program).map(drop)
}

pub unsafe fn clBuildProgram(
    program: cl_program,
    count: cl_uint,
    list: *const cl_device_id,
    options: *const c_char,
    callback: ObjectCallback,
    data: *mut c_void,
) -> Result<()> {
    // SAFETY: the same contract.
    unsafe { build(program, (count, list), options, || Ok(None), (callback, data)) }
}

pub unsafe fn clCompileProgram(
    program: cl_program,
    count: cl_uint,
    list: *const cl_device_id,
    options: *const c_char,
    header_count: cl_uint,
    headers: *const cl_program,
    names: *mut *const c_char,
    callback: ObjectCallback,
    data: *mut c_void,
) -> Result<()> {
    // SAFETY: the caller's arrays and strings.
    unsafe {
        let header = |(&name, &header)| match &handle::get::<Program>(header)?.origin {
            Origin::Source(source) => Ok((text(name).ok_or(CL_INVALID_VALUE)?.to_vec(), source.clone())),
            _ => Err(CL_INVALID_OPERATION),
        };
        let headers = || {
            let names = array(names, header_count, CL_INVALID_VALUE)?.iter();
            names.zip(array(headers, header_count, CL_INVALID_VALUE)?).map(header).collect::<Result<_>>().map(Some)
        };
        build(program, (count, list), options, headers, (callback, data))
    }
}

unsafe fn build(
    program_id: cl_program,
    (count, list): (cl_uint, *const cl_device_id),
    options: *const c_char,
    headers: impl FnOnce() -> Result<Option<Vec<Header>>>,
    (callback, data): (ObjectCallback, *mut c_void),
) -> Result<()> {
    let program = handle::get::<Program>(program_id)?;
    require(callback.is_some() || data.is_null(), CL_INVALID_VALUE)?;
    // SAFETY: the caller's array, string and callback.
    unsafe {
        let places = match devices_of(&program.context, count, list)? {
            devices if devices.is_empty() => (0..program.devices.len()).collect(),
            devices => devices.iter().map(|device| program.place_of(device)).collect::<Result<Vec<_>>>()?,
        };
        let outcome = program.build(&places, text(options), headers()?.as_deref());
        callback.inspect(|callback| callback(program_id, data));
        outcome
    }
}

pub unsafe fn clLinkProgram(
    context: cl_context,
    count: cl_uint,
    list: *const cl_device_id,
    options: *const c_char,
    input_count: cl_uint,
    inputs: *const cl_program,
    callback: ObjectCallback,
    data: *mut c_void,
) -> Result<(cl_program, cl_int)> {
    let context = handle::get::<Context>(context)?;
    require(input_count > 0 && (callback.is_some() || data.is_null()), CL_INVALID_VALUE)?;
    // SAFETY: the caller's arrays, string and callback.
    unsafe {
        let devices = without_repeats(devices_of(&context, count, list)?);
        let devices = if devices.is_empty() { context.devices.clone() } else { devices };
        let inputs = objects::<Program>(array(inputs, input_count, CL_INVALID_VALUE)?)?;
        require(inputs.iter().all(|input| Arc::ptr_eq(&input.context, &context)), CL_INVALID_PROGRAM)?;
        let (program, outcome) = Program::link(context, devices, text(options), &inputs)?;
        let code = outcome.err().unwrap_or(CL_SUCCESS);
        require(matches!(code, CL_SUCCESS | CL_LINK_PROGRAM_FAILURE), code)?;
        let program = handle::give(program);
        callback.inspect(|callback| callback(program, data));
        Ok((program, code))
    }
}

pub unsafe fn clSetProgramSpecializationConstant(
    program: cl_program,
    id: cl_uint,
    size: usize,
    value: *const c_void,
) -> Result<()> {
    let program = handle::get::<Program>(program)?;
    require(program.devices.iter().any(|device| device.takes_il()), CL_INVALID_OPERATION)?;
    require(matches!(program.origin, Origin::Il(_)), CL_INVALID_PROGRAM)?;
    // SAFETY: the caller's value.
    program.specialize(id, unsafe { bytes(value, size, CL_INVALID_VALUE) }?)
}

pub unsafe fn clGetProgramInfo(program: cl_program, name: cl_program_info, query: Query) -> Result<()> {
    let program = handle::get::<Program>(program)?;
    match (name, &program.origin) {
        (CL_PROGRAM_REFERENCE_COUNT, _) => query.references(&program),
        (CL_PROGRAM_CONTEXT, _) => query.object(&program.context),
        (CL_PROGRAM_NUM_DEVICES, _) => query.one(program.devices.len() as cl_uint),
        (CL_PROGRAM_DEVICES, _) => query.objects(&program.devices),
        (CL_PROGRAM_SOURCE, Origin::Source(source)) => query.text(until_nul(source)),
        (CL_PROGRAM_SOURCE, _) => query.text(""),
        (CL_PROGRAM_IL, Origin::Il(il)) => query.list(il),
        (CL_PROGRAM_IL, _) => query.list::<u8>(&[]),
        (CL_PROGRAM_NUM_KERNELS, _) => query.one(program.kernel_names()?.len()),
        (CL_PROGRAM_KERNEL_NAMES, _) => query.text(program.kernel_names()?.join(&b';')),
        (CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT | CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT, _) => query.flag(false),
        (CL_PROGRAM_BINARY_SIZES, _) if query.room().is_none() => query.list(&vec![0usize; program.devices.len()]),
        (CL_PROGRAM_BINARY_SIZES, _) => query.list(&program.binaries()?.iter().map(Vec::len).collect::<Vec<_>>()),
        (CL_PROGRAM_BINARIES, _) => {
            let places = query.places(program.devices.len())?;
            if !places.is_empty() {
                for (place, binary) in places.iter().zip(&*program.binaries()?).filter(|(place, _)| !place.is_null()) {
                    // SAFETY: the caller made room for the size that it was told, which holds until the next build.
                    unsafe { place.copy_from_nonoverlapping(binary.as_ptr(), binary.len()) };
                }
            }
            Ok(())
        }
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn clGetProgramBuildInfo(
    program: cl_program,
    device: cl_device_id,
    name: cl_program_build_info,
    query: Query,
) -> Result<()> {
    let program = handle::get::<Program>(program)?;
    let build = program.build_on(program.place_of(&*handle::get::<Device>(device)?)?);
    match name {
        CL_PROGRAM_BUILD_STATUS => query.one(build.status),
        CL_PROGRAM_BUILD_OPTIONS => query.text(&build.options),
        CL_PROGRAM_BUILD_LOG => query.text(until_nul(build.info.bytes(name))),
        // A driver from before OpenCL 1.2 has only executables.
        CL_PROGRAM_BINARY_TYPE if build.status == CL_BUILD_SUCCESS && !build.info.contains_key(&name) => {
            query.one(CL_PROGRAM_BINARY_TYPE_EXECUTABLE)
        }
        CL_PROGRAM_BINARY_TYPE => query.one(build.info.number(name) as cl_program_binary_type),
        CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE => query.one(build.info.number(name) as usize),
        _ => Err(CL_INVALID_VALUE),
    }
}
