//! Kernels and their arguments.

use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::objects::{Answer, ParameterKind, Question, until_nul};

use super::arguments::{bytes, put, put_list, require, text};
use super::query::Query;
use crate::core::device::Device;
use crate::core::function::Groups;
use crate::core::kernel::{Argument, Kernel, Setting};
use crate::core::memory::Memory;
use crate::core::program::Program;
use crate::core::sampler::Sampler;
use crate::core::{Result, handle};

/// Above any device's limit on all of a kernel's arguments together.
const LARGEST_VALUE: usize = 1 << 20;

pub unsafe fn clCreateKernel(program: cl_program, name: *const c_char) -> Result<cl_kernel> {
    let program = handle::get::<Program>(program)?;
    // SAFETY: the caller's string.
    let function = program.function(unsafe { text(name) }.ok_or(CL_INVALID_VALUE)?)?;
    Ok(handle::give(Kernel::new(program, function)))
}

pub unsafe fn clCreateKernelsInProgram(
    program: cl_program,
    room: cl_uint,
    kernels: *mut cl_kernel,
    count: *mut cl_uint,
) -> Result<()> {
    let program = handle::get::<Program>(program)?;
    let names = program.kernel_names()?;
    if kernels.is_null() {
        // SAFETY: the caller's count.
        unsafe { put(count, names.len() as cl_uint) };
        return Ok(());
    }
    require(room as usize >= names.len(), CL_INVALID_VALUE)?;
    let functions = names.iter().map(|name| program.function(name)).collect::<Result<Vec<_>>>()?;
    let made = functions.into_iter().map(|function| handle::give(Kernel::new(program.clone(), function)));
    // SAFETY: the caller's array and count.
    unsafe { put_list(made, room, kernels, count) };
    Ok(())
}

pub fn clCloneKernel(kernel: cl_kernel) -> Result<cl_kernel> {
    Ok(handle::give(handle::get::<Kernel>(kernel)?.duplicate()))
}

pub fn clRetainKernel(kernel: cl_kernel) -> Result<()> {
    handle::retain::<Kernel>(kernel)
}

pub fn clReleaseKernel(kernel: cl_kernel) -> Result<()> {
    handle::release::<Kernel>(kernel).map(drop)
}

pub unsafe fn clSetKernelArg(kernel: cl_kernel, index: cl_uint, size: usize, value: *const c_void) -> Result<()> {
    let (kernel, index) = (handle::get::<Kernel>(kernel)?, index as usize);
    let kind = &kernel.function.parameters.get(index).ok_or(CL_INVALID_ARG_INDEX)?.kind;
    let context = &kernel.program.context;
    let object = || {
        require(size == size_of::<cl_mem>(), CL_INVALID_ARG_SIZE)?;
        require(!value.is_null(), CL_INVALID_ARG_VALUE)?;
        // SAFETY: the caller's value, which has this size.
        Ok::<_, cl_int>(unsafe { value.cast::<*mut c_void>().read_unaligned() })
    };
    let memory = |is_image: bool| {
        let memory = handle::get::<Memory>(object()?)?;
        require(memory.image.is_some() == is_image && Arc::ptr_eq(&memory.context, context), CL_INVALID_MEM_OBJECT)?;
        Ok(Setting::Memory { writes: kernel.function.may_write(index, &memory), memory: Arc::downgrade(&memory) })
    };
    let sampler = || {
        let sampler = handle::get::<Sampler>(object()?)?;
        require(Arc::ptr_eq(&sampler.context, context), CL_INVALID_SAMPLER)?;
        Ok(Setting::Other(Argument::Sampler(sampler)))
    };
    let plain = |sizes: &[u32]| {
        require(!value.is_null(), CL_INVALID_ARG_VALUE)?;
        let is_taken = sizes.is_empty() || sizes.contains(&(size as u32));
        require(is_taken && size <= LARGEST_VALUE, CL_INVALID_ARG_SIZE)?;
        // SAFETY: the caller's value.
        Ok(Setting::Other(Argument::Value(unsafe { bytes(value, size, CL_INVALID_ARG_SIZE) }?.to_vec())))
    };
    let setting: Result<Setting> = match kind {
        // `cl_wwu_collective` does not say whether its marks stand for the pointer or for the handle behind it.
        ParameterKind::Buffer if matches!(value.addr(), 1 | 2) => Ok(Setting::Operand(value.addr())),
        ParameterKind::Buffer => match object() {
            Ok(mark) if matches!(mark.addr(), 1 | 2) => Ok(Setting::Operand(mark.addr())),
            Err(CL_INVALID_ARG_VALUE) => Ok(Setting::Other(Argument::NullBuffer)),
            Ok(object) if object.is_null() => Ok(Setting::Other(Argument::NullBuffer)),
            _ => memory(false),
        },
        ParameterKind::Image => memory(true),
        ParameterKind::Sampler => sampler(),
        ParameterKind::Local if !value.is_null() => Err(CL_INVALID_ARG_VALUE),
        ParameterKind::Local => require(size > 0, CL_INVALID_ARG_SIZE).map(|()| Setting::Other(Argument::Local(size))),
        ParameterKind::Value(sizes) => plain(sizes),
        ParameterKind::Unknown(sizes) => memory(true).or_else(|_| sampler()).or_else(|_| plain(sizes)),
    };
    kernel.set(index, setting?);
    Ok(())
}

pub fn clGetKernelInfo(kernel: cl_kernel, name: cl_kernel_info, query: Query) -> Result<()> {
    let kernel = handle::get::<Kernel>(kernel)?;
    match name {
        CL_KERNEL_FUNCTION_NAME => query.text(&kernel.function.name),
        CL_KERNEL_NUM_ARGS => query.one(kernel.function.parameters.len() as cl_uint),
        CL_KERNEL_REFERENCE_COUNT => query.references(&kernel),
        CL_KERNEL_CONTEXT => query.object(&kernel.program.context),
        CL_KERNEL_PROGRAM => query.object(&kernel.program),
        CL_KERNEL_ATTRIBUTES => query.text(until_nul(&kernel.function.attributes)),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn clGetKernelArgInfo(kernel: cl_kernel, index: cl_uint, name: cl_kernel_arg_info, query: Query) -> Result<()> {
    let kernel = handle::get::<Kernel>(kernel)?;
    let info = &kernel.function.parameters.get(index as usize).ok_or(CL_INVALID_ARG_INDEX)?.info;
    require((CL_KERNEL_ARG_ADDRESS_QUALIFIER..=CL_KERNEL_ARG_NAME).contains(&name), CL_INVALID_VALUE)?;
    require(
        info.contains_key(&name) && kernel.function.is_described(&kernel.program),
        CL_KERNEL_ARG_INFO_NOT_AVAILABLE,
    )?;
    query.forward(info, name)
}

pub(super) fn groups_on<'a>(kernel: &'a Kernel, device: &Device) -> Option<&'a Groups> {
    kernel.function.groups[kernel.program.place_of(device).ok()?].as_ref()
}

/// Null stands for the kernel's only device.
fn device_of(kernel: &Kernel, device: cl_device_id) -> Result<Arc<Device>> {
    match &kernel.program.devices[..] {
        [only] if device.is_null() => Ok(only.clone()),
        _ => handle::get(device),
    }
}

/// Asks the device's node, given the kernel's id there.
fn ask(kernel: &Kernel, device: &Device, query: Query, question: impl FnOnce(u64) -> Question) -> Result<()> {
    match device.node.ask(question(kernel.function.ids[kernel.program.context.site_of(device)?])).wait()? {
        Answer::Bytes(bytes) => query.list(&bytes),
        _ => Err(CL_OUT_OF_RESOURCES),
    }
}

pub fn clGetKernelWorkGroupInfo(
    kernel: cl_kernel,
    device: cl_device_id,
    name: cl_kernel_work_group_info,
    query: Query,
) -> Result<()> {
    let kernel = handle::get::<Kernel>(kernel)?;
    let device = device_of(&kernel, device)?;
    let groups = groups_on(&kernel, &device).ok_or(CL_INVALID_DEVICE)?;
    match kernel.local_sizes() {
        sizes if name == CL_KERNEL_LOCAL_MEM_SIZE && !sizes.is_empty() => {
            ask(&kernel, &device, query, |kernel| Question::LocalMemory { kernel, device: device.index, sizes })
        }
        _ => query.forward(&groups.info, name),
    }
}

pub unsafe fn clGetKernelSubGroupInfo(
    kernel: cl_kernel,
    device: cl_device_id,
    name: cl_kernel_sub_group_info,
    input_size: usize,
    input: *const c_void,
    query: Query,
) -> Result<()> {
    let kernel = handle::get::<Kernel>(kernel)?;
    let device = device_of(&kernel, device)?;
    groups_on(&kernel, &device).ok_or(CL_INVALID_DEVICE)?;
    require(input.is_null() || input_size <= size_of::<[usize; 3]>(), CL_INVALID_VALUE)?;
    // SAFETY: the caller's input.
    let input = unsafe { bytes(input, input_size, CL_INVALID_VALUE) }.ok().map(|input| input.to_vec().into());
    let room = query.room().map(|room| room as u64);
    ask(&kernel, &device, query, |kernel| Question::SubGroupInfo { kernel, device: device.index, name, input, room })
}

pub use clGetKernelSubGroupInfo as clGetKernelSubGroupInfoKHR;
