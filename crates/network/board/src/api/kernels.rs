//! Kernels and their launches.

use kernway_calls::*;
use kernway_container::{ArgumentKind, ComputeUnit};

use super::info::{Info, query};
use super::queues::Order;
use super::{counted, give, list, text};
use crate::kernels::{Kernel, MAX_GROUP, Program, Shape};
use crate::object::{Handle, Kind};
use crate::{Result, require};

const CL_KERNEL_COMPUTE_UNIT_COUNT: cl_uint = 0x1300;
const CL_KERNEL_INSTANCE_BASE_ADDRESS: cl_uint = 0x1301;
const CL_KERNEL_ARG_OFFSET: cl_uint = 0x1320;

pub unsafe fn clCreateKernel(program: cl_program, name: *const c_char, _: *mut cl_int) -> Result<cl_kernel> {
    // SAFETY: the call's contract.
    Ok(Kernel::new(Program::find(program)?, &unsafe { text(name) }?)?.register().hand_out())
}

pub unsafe fn clCreateKernelsInProgram(
    program: cl_program,
    room: cl_uint,
    kernels: *mut cl_kernel,
    count: *mut cl_uint,
) -> Result {
    let program = Program::find(program)?;
    let all = program.container().kernels.iter().map(|kernel| Kernel::new(program.clone(), &kernel.name));
    let all = all.collect::<Result<Vec<_>>>()?;
    require(kernels.is_null() || room as usize >= all.len(), CL_INVALID_VALUE)?;
    // SAFETY: the call's contract.
    unsafe { give(all.into_iter().map(|kernel| kernel.register().hand_out()), room, kernels, count) }
}

pub fn clCloneKernel(kernel: cl_kernel, _: *mut cl_int) -> Result<cl_kernel> {
    Ok(Kernel::find(kernel)?.duplicate().register().hand_out())
}

counted!(Kernel, clRetainKernel, clReleaseKernel);

pub unsafe fn clSetKernelArg(kernel: cl_kernel, index: cl_uint, size: usize, value: *const c_void) -> Result {
    let kernel = Kernel::find(kernel)?;
    require(isize::try_from(size).is_ok(), CL_INVALID_ARG_SIZE)?;
    // SAFETY: the call's contract.
    let bytes = (!value.is_null()).then(|| unsafe { std::slice::from_raw_parts(value.cast(), size) });
    kernel.set(index as usize, size, bytes)
}

query!(clGetKernelInfo(kernel: cl_kernel, name: cl_uint) => kernel_info(&Kernel::find(kernel)?, name));

fn kernel_info(kernel: &Handle<Kernel>, name: cl_uint) -> Result<Info> {
    Ok(match name {
        CL_KERNEL_FUNCTION_NAME => Info::text(&kernel.description().name),
        CL_KERNEL_NUM_ARGS => Info::count(kernel.description().arguments.len()),
        CL_KERNEL_REFERENCE_COUNT => Info::of(kernel.references()),
        CL_KERNEL_CONTEXT => Info::of(kernel.program.context.address()),
        CL_KERNEL_PROGRAM => Info::of(kernel.program.address()),
        CL_KERNEL_ATTRIBUTES => Info::text(""),
        CL_KERNEL_COMPUTE_UNIT_COUNT => Info::count(kernel.units().count()),
        CL_KERNEL_INSTANCE_BASE_ADDRESS => Info::list(kernel.units().map(|(unit, _)| ComputeUnit::base_address(unit))),
        _ => return Err(CL_INVALID_VALUE),
    })
}

query!(clGetKernelArgInfo(kernel: cl_kernel, index: cl_uint, name: cl_uint) =>
    argument_info(&Kernel::find(kernel)?, index as usize, name));

fn argument_info(kernel: &Handle<Kernel>, index: usize, name: cl_uint) -> Result<Info> {
    let argument = kernel.argument(index)?;
    Ok(match name {
        CL_KERNEL_ARG_NAME => Info::text(&argument.name),
        CL_KERNEL_ARG_TYPE_NAME => Info::text(&argument.type_name),
        CL_KERNEL_ARG_ADDRESS_QUALIFIER => Info::of(match argument.kind {
            ArgumentKind::Scalar | ArgumentKind::Stream => CL_KERNEL_ARG_ADDRESS_PRIVATE,
            ArgumentKind::Global => CL_KERNEL_ARG_ADDRESS_GLOBAL,
            ArgumentKind::Constant => CL_KERNEL_ARG_ADDRESS_CONSTANT,
            ArgumentKind::Local => CL_KERNEL_ARG_ADDRESS_LOCAL,
        }),
        CL_KERNEL_ARG_ACCESS_QUALIFIER => Info::of(CL_KERNEL_ARG_ACCESS_NONE),
        CL_KERNEL_ARG_TYPE_QUALIFIER => {
            let is_const = argument.kind == ArgumentKind::Constant || argument.type_name.starts_with("const ");
            Info::of(if is_const { CL_KERNEL_ARG_TYPE_CONST } else { CL_KERNEL_ARG_TYPE_NONE })
        }
        CL_KERNEL_ARG_OFFSET => Info::list(kernel.description().register_offsets().nth(index)),
        _ => return Err(CL_INVALID_VALUE),
    })
}

query!(clGetKernelWorkGroupInfo(kernel: cl_kernel, _device: cl_device_id, name: cl_uint) =>
    group_info(&Kernel::find(kernel)?, name));

fn group_info(kernel: &Handle<Kernel>, name: cl_uint) -> Result<Info> {
    let required = kernel.description().work_group_size;
    Ok(match name {
        CL_KERNEL_WORK_GROUP_SIZE => Info::of(required.map_or(MAX_GROUP, |size| size.iter().product())),
        CL_KERNEL_COMPILE_WORK_GROUP_SIZE => Info::list(required.unwrap_or_default()),
        CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => Info::of(1_usize),
        CL_KERNEL_LOCAL_MEM_SIZE | CL_KERNEL_PRIVATE_MEM_SIZE => Info::of(0_u64),
        _ => return Err(CL_INVALID_VALUE),
    })
}

fn launch(order: Order, kind: cl_command_type, kernel: cl_kernel, shape: Shape) -> Result {
    let work = Kernel::find(kernel)?.launch(&order.queue.device, shape)?;
    order.place(kind, CL_FALSE, work)
}

pub unsafe fn clEnqueueTask(
    queue: cl_command_queue,
    kernel: cl_kernel,
    count: cl_uint,
    waits: *const cl_event,
    event: *mut cl_event,
) -> Result {
    // SAFETY: the call's contract.
    launch(unsafe { Order::new(queue, count, waits, event) }?, CL_COMMAND_TASK, kernel, Shape::TASK)
}

pub unsafe fn clEnqueueNDRangeKernel(
    queue: cl_command_queue,
    kernel: cl_kernel,
    dimensions: cl_uint,
    offset: *const usize,
    global: *const usize,
    local: *const usize,
    count: cl_uint,
    waits: *const cl_event,
    event: *mut cl_event,
) -> Result {
    // SAFETY: the call's contract.
    let order = unsafe { Order::new(queue, count, waits, event) }?;
    require((1..=3).contains(&dimensions), CL_INVALID_WORK_DIMENSION)?;
    let padded = |numbers, padding| {
        // SAFETY: each list is null or has a number for each dimension.
        let numbers: &[usize] = unsafe { list(dimensions, numbers) }.ok()?;
        Some(std::array::from_fn(|axis| numbers.get(axis).copied().unwrap_or(padding)))
    };
    let shape = Shape {
        dimensions: dimensions as usize,
        offset: padded(offset, 0).unwrap_or_default(),
        global: padded(global, 1).ok_or(CL_INVALID_GLOBAL_WORK_SIZE)?,
        local: padded(local, 1),
    };
    launch(order, CL_COMMAND_NDRANGE_KERNEL, kernel, shape)
}
