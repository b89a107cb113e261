//! Creating buffers, and what all memory objects have in common.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use kernway_calls::*;

use super::arguments::{self, destructor, require};
use super::query::Query;
use crate::core::context::Context;
use crate::core::host::HostSpan;
use crate::core::memory::Memory;
use crate::core::{Result, callbacks, handle};

pub(super) const KERNEL_ACCESS: cl_mem_flags = CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY;
const HOST_ACCESS: cl_mem_flags = CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS;
const HOST_MEMORY: cl_mem_flags = CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR;

/// Gives the flags with their default.
pub(super) fn check_flags(flags: cl_mem_flags) -> Result<cl_mem_flags> {
    let at_most_one = |of: cl_mem_flags| (flags & of).count_ones() <= 1;
    let is_valid = flags & !(KERNEL_ACCESS | HOST_ACCESS | HOST_MEMORY) == 0
        && at_most_one(KERNEL_ACCESS)
        && at_most_one(HOST_ACCESS)
        && (flags & CL_MEM_USE_HOST_PTR == 0 || at_most_one(HOST_MEMORY));
    require(is_valid, CL_INVALID_VALUE).map(|()| if flags == 0 { CL_MEM_READ_WRITE } else { flags })
}

pub(super) fn check_host_pointer(flags: cl_mem_flags, host: *mut c_void) -> Result<()> {
    require(host.is_null() == (flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR) == 0), CL_INVALID_HOST_PTR)
}

/// The flags of a sub-buffer or an image in `parent`, which may allow no more than the parent's.
pub(super) fn inherit_flags(flags: cl_mem_flags, parent: &Memory) -> Result<cl_mem_flags> {
    check_flags(flags)?;
    require(flags & HOST_MEMORY == 0, CL_INVALID_VALUE)?;
    let narrow = |group: cl_mem_flags, widest: cl_mem_flags, narrowest| match (flags & group, parent.flags & group) {
        (0, inherited) => Ok(inherited),
        (own, inherited) if inherited & !widest == 0 || own == inherited || own == narrowest => Ok(own),
        _ => Err(CL_INVALID_VALUE),
    };
    let access = narrow(KERNEL_ACCESS, CL_MEM_READ_WRITE, 0)? | narrow(HOST_ACCESS, 0, CL_MEM_HOST_NO_ACCESS)?;
    Ok(access | parent.flags & HOST_MEMORY)
}

/// No property exists without an extension, so a list can only be empty.
pub(super) unsafe fn with_properties(
    list: *const cl_mem_properties,
    create: impl FnOnce() -> Result<Arc<Memory>>,
) -> Result<cl_mem> {
    // SAFETY: the caller's list.
    let properties = unsafe { arguments::properties(list, CL_INVALID_PROPERTY) }?;
    require(properties.len() <= 1, CL_INVALID_PROPERTY)?;
    let memory = create()?;
    memory.property_list.get_or_init(|| properties);
    Ok(handle::give(memory))
}

pub(super) fn fits_a_device(context: &Context, size: usize) -> bool {
    context.devices.iter().any(|device| size as u64 <= device.limits.max_allocation)
}

pub unsafe fn clCreateBuffer(
    context: cl_context,
    flags: cl_mem_flags,
    size: usize,
    host: *mut c_void,
) -> Result<cl_mem> {
    // SAFETY: the same contract.
    unsafe { clCreateBufferWithProperties(context, null(), flags, size, host) }
}

pub unsafe fn clCreateBufferWithProperties(
    context: cl_context,
    properties: *const cl_mem_properties,
    flags: cl_mem_flags,
    size: usize,
    host: *mut c_void,
) -> Result<cl_mem> {
    let (context, flags) = (handle::get::<Context>(context)?, check_flags(flags)?);
    require(size > 0 && fits_a_device(&context, size), CL_INVALID_BUFFER_SIZE)?;
    check_host_pointer(flags, host)?;
    // SAFETY: the caller's list and memory.
    unsafe {
        let host = (!host.is_null()).then(|| HostSpan::bytes(host, size));
        with_properties(properties, || Memory::buffer(context, flags, size, host))
    }
}

pub unsafe fn clCreateSubBuffer(
    buffer: cl_mem,
    flags: cl_mem_flags,
    kind: cl_buffer_create_type,
    region: *const c_void,
) -> Result<cl_mem> {
    let parent = handle::get::<Memory>(buffer)?;
    require(parent.parent.is_none() && parent.image.is_none(), CL_INVALID_MEM_OBJECT)?;
    let flags = inherit_flags(flags, &parent)?;
    require(kind == CL_BUFFER_CREATE_TYPE_REGION, CL_INVALID_VALUE)?;
    // SAFETY: the caller's region.
    let &cl_buffer_region { origin, size } =
        unsafe { region.cast::<cl_buffer_region>().as_ref() }.ok_or(CL_INVALID_VALUE)?;
    require(size > 0, CL_INVALID_BUFFER_SIZE)?;
    require(origin.checked_add(size).is_some_and(|end| end <= parent.size), CL_INVALID_VALUE)?;
    let is_aligned = parent.context.devices.iter().any(|device| origin.is_multiple_of(device.limits.alignment));
    require(is_aligned, CL_MISALIGNED_SUB_BUFFER_OFFSET)?;
    Ok(handle::give(Memory::sub_buffer(parent, flags, origin, size)))
}

pub fn clRetainMemObject(memory: cl_mem) -> Result<()> {
    handle::retain::<Memory>(memory)
}

pub fn clReleaseMemObject(memory: cl_mem) -> Result<()> {
    drop(handle::release::<Memory>(memory)?);
    callbacks::settle();
    Ok(())
}

pub unsafe fn clSetMemObjectDestructorCallback(
    memory: cl_mem,
    callback: ObjectCallback,
    data: *mut c_void,
) -> Result<()> {
    // SAFETY: the caller's callback.
    handle::get::<Memory>(memory)?.destructors.add(unsafe { destructor(memory, callback, data) }?);
    Ok(())
}

pub fn clGetMemObjectInfo(memory: cl_mem, name: cl_mem_info, query: Query) -> Result<()> {
    let memory = handle::get::<Memory>(memory)?;
    match name {
        CL_MEM_TYPE => query.one(memory.image.map_or(CL_MEM_OBJECT_BUFFER, |shape| shape.image_type)),
        CL_MEM_FLAGS => query.one(memory.flags),
        CL_MEM_SIZE => query.one(memory.size),
        CL_MEM_HOST_PTR if memory.flags & CL_MEM_USE_HOST_PTR == 0 => query.one(null_mut::<c_void>()),
        CL_MEM_HOST_PTR => query.one(memory.whole().on_host()?.pointer()),
        CL_MEM_MAP_COUNT => query.one(memory.map_count() as cl_uint),
        CL_MEM_REFERENCE_COUNT => query.references(&memory),
        CL_MEM_CONTEXT => query.object(&memory.context),
        CL_MEM_ASSOCIATED_MEMOBJECT => query.optional(memory.parent.as_ref()),
        CL_MEM_OFFSET => query.one(memory.offset),
        CL_MEM_USES_SVM_POINTER => query.flag(false),
        CL_MEM_PROPERTIES => query.list(memory.property_list.get().map_or(&[], Vec::as_slice)),
        _ => Err(CL_INVALID_VALUE),
    }
}

/// No object is a pipe.
pub fn clGetPipeInfo(_: cl_mem, _: cl_pipe_info, _: Query) -> Result<()> {
    Err(CL_INVALID_MEM_OBJECT)
}
