//! Launching kernels. Whatever the node's driver would refuse is refused here, because no reply is awaited.

use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::commands::Grid;

use super::arguments::{Events, require};
use super::kernel::groups_on;
use crate::core::command::Command;
use crate::core::device::Limits;
use crate::core::function::Groups;
use crate::core::kernel::{Argument, Kernel};
use crate::core::queue::Queue;
use crate::core::{Result, handle};

pub unsafe fn clEnqueueNDRangeKernel(
    queue: cl_command_queue,
    kernel: cl_kernel,
    dimensions: cl_uint,
    offset: *const usize,
    global: *const usize,
    local: *const usize,
    events: Events,
) -> Result<()> {
    let (queue, kernel) = (handle::get(queue)?, handle::get(kernel)?);
    // SAFETY: the caller's arrays.
    let grid = unsafe { read_grid(&queue, dimensions, offset, global, local) }?;
    events.enqueue(&queue, CL_COMMAND_NDRANGE_KERNEL, launch(&queue, kernel, grid)?, CL_FALSE)
}

pub fn clEnqueueTask(queue: cl_command_queue, kernel: cl_kernel, events: Events) -> Result<()> {
    let (queue, kernel) = (handle::get(queue)?, handle::get(kernel)?);
    let grid = Grid { dimensions: 1, offset: None, global: [1; 3], local: Some([1; 3]) };
    events.enqueue(&queue, CL_COMMAND_TASK, launch(&queue, kernel, grid)?, CL_FALSE)
}

pub(super) unsafe fn read_grid(
    queue: &Queue,
    dimensions: cl_uint,
    offset: *const usize,
    global: *const usize,
    local: *const usize,
) -> Result<Grid> {
    let count = dimensions as usize;
    require((1..=queue.device.limits.max_work_items.len().min(3)).contains(&count), CL_INVALID_WORK_DIMENSION)?;
    let read = |first: *const usize, beyond| {
        // SAFETY: the caller's array has an entry for each dimension.
        let entry = |axis| if axis < count { unsafe { *first.add(axis) } } else { beyond };
        (!first.is_null()).then(|| std::array::from_fn(entry))
    };
    Ok(Grid { dimensions, offset: read(offset, 0), global: read(global, 1).unwrap_or_default(), local: read(local, 1) })
}

pub(super) fn launch(queue: &Queue, kernel: Arc<Kernel>, mut grid: Grid) -> Result<Command> {
    require(Arc::ptr_eq(&kernel.program.context, &queue.context), CL_INVALID_CONTEXT)?;
    let limits = &queue.device.limits;
    let groups = groups_on(&kernel, &queue.device).ok_or(CL_INVALID_PROGRAM_EXECUTABLE)?;
    let launch = kernel.clone().launch()?;
    if grid.global.contains(&0) {
        return require(limits.version >= (2, 1), CL_INVALID_GLOBAL_WORK_SIZE).map(|()| Command::Pass);
    }
    grid.local = grid.local.or(groups.required);
    check_grid(&grid, groups, limits)?;
    let mut local_memory = groups.local_memory;
    for argument in &launch.arguments {
        match argument {
            Argument::Local(size) => local_memory = local_memory.saturating_add(*size as u64),
            Argument::Memory { memory, .. } => {
                require(memory.offset.is_multiple_of(limits.alignment), CL_MISALIGNED_SUB_BUFFER_OFFSET)?;
            }
            _ => {}
        }
    }
    // What a driver counts for the kernel itself may not be local memory proper, so only arguments tip the scale.
    require(local_memory <= limits.local_memory.max(groups.local_memory), CL_OUT_OF_RESOURCES)?;
    Ok(Command::Launch(launch, grid))
}

fn check_grid(grid: &Grid, groups: &Groups, limits: &Limits) -> Result<()> {
    let largest = if limits.address_bits == 32 { u32::MAX as usize } else { usize::MAX };
    for (global, offset) in grid.global.into_iter().zip(grid.offset.unwrap_or_default()) {
        require(global <= largest, CL_INVALID_GLOBAL_WORK_SIZE)?;
        require(offset <= largest - global, CL_INVALID_GLOBAL_OFFSET)?;
    }
    let Some(local) = grid.local else { return Ok(()) };
    let items = local.into_iter().fold(1, usize::saturating_mul);
    require((1..=groups.largest).contains(&items), CL_INVALID_WORK_GROUP_SIZE)?;
    require(local.iter().zip(&limits.max_work_items).all(|(size, most)| size <= most), CL_INVALID_WORK_ITEM_SIZE)?;
    let is_uniform = grid.global.into_iter().zip(local).all(|(global, local)| global.is_multiple_of(local));
    let is_as_required = groups.required.is_none_or(|required| required == local);
    require(is_as_required && (is_uniform || !groups.must_be_uniform), CL_INVALID_WORK_GROUP_SIZE)
}
