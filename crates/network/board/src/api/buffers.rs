//! Making buffers and asking about them.

use std::sync::Arc;

use kernway_calls::*;

use super::counted;
use super::devices::MAX_BUFFER_BYTES;
use super::info::{Info, query};
use crate::buffer::Buffer;
use crate::device::Context;
use crate::kernels::Kernel;
use crate::memory::Memory;
use crate::object::{Handle, Kind};
use crate::{Result, lock, require};

const CL_MEM_EXT_PTR_XILINX: cl_mem_flags = 1 << 31;
const CL_MEM_BANK: cl_uint = 0x1109;

/// `cl_mem_ext_ptr_t`, which stands in for the host pointer under [`CL_MEM_EXT_PTR_XILINX`].
#[repr(C)]
struct Extension {
    flags: u32,
    host: *mut c_void,
    kernel: cl_kernel,
}

impl Extension {
    const TOPOLOGY: u32 = 1 << 31;
    const PEER_TO_PEER: u32 = 1 << 30;
    const HOST_ONLY: u32 = 1 << 29;
    const NUMBER: u32 = 0xff_ffff;

    fn is_shared(&self) -> bool {
        self.flags & (Self::PEER_TO_PEER | Self::HOST_ONLY) != 0
    }

    /// The number is a kernel's argument, a bank's index, or one bit for one of the old DDR banks.
    fn place(&self, buffer: &Buffer) -> Result {
        let number = (self.flags & Self::NUMBER) as usize;
        // Programs from before the kernel field had a use leave it unset.
        match Kernel::find(self.kernel) {
            Ok(kernel) => return kernel.place(number, buffer),
            _ if self.flags & Self::TOPOLOGY != 0 => _ = buffer.bank.set(number),
            _ if number != 0 => _ = buffer.bank.set(number.trailing_zeros() as usize),
            _ => {}
        }
        Ok(())
    }
}

pub unsafe fn clCreateBuffer(
    context: cl_context,
    flags: cl_mem_flags,
    size: usize,
    host: *mut c_void,
    _: *mut cl_int,
) -> Result<cl_mem> {
    let context = Context::find(context)?;
    // The vendor's header spells the extension's flag as a negative `int`, which sets all the higher bits.
    let flags = flags & cl_mem_flags::from(u32::MAX);
    let has = |flag| flags & flag != 0;
    // SAFETY: the extension's contract.
    let extension = has(CL_MEM_EXT_PTR_XILINX).then(|| unsafe { host.cast::<Extension>().as_ref() }).flatten();
    let host = extension.map_or(host, |extension| extension.host);
    require((1..=MAX_BUFFER_BYTES).contains(&size), CL_INVALID_BUFFER_SIZE)?;
    require(!has(CL_MEM_USE_HOST_PTR) || !has(CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR), CL_INVALID_VALUE)?;
    let needs_host = has(CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR);
    require(needs_host != host.is_null() || extension.is_some() && !needs_host, CL_INVALID_HOST_PTR)?;

    let host_pointer = has(CL_MEM_USE_HOST_PTR).then_some(host as usize);
    // SAFETY: the program lends its memory for the buffer's life.
    let memory = unsafe { Memory::new(size, host_pointer, extension.is_some_and(Extension::is_shared)) }?;
    if has(CL_MEM_COPY_HOST_PTR) {
        // SAFETY: the program's memory holds `size` bytes.
        unsafe { memory.write_from(&(0..size), host.cast()) }?;
    }
    let mut buffer = Buffer::new(context, flags, Arc::new(memory), 0..size);
    buffer.host_pointer = host_pointer;
    extension.iter().try_for_each(|extension| extension.place(&buffer))?;
    Ok(buffer.register().hand_out())
}

pub unsafe fn clCreateSubBuffer(
    buffer: cl_mem,
    flags: cl_mem_flags,
    kind: cl_buffer_create_type,
    region: *const c_void,
    _: *mut cl_int,
) -> Result<cl_mem> {
    let parent = Buffer::find(buffer)?;
    require(kind == CL_BUFFER_CREATE_TYPE_REGION, CL_INVALID_VALUE)?;
    // SAFETY: the call's contract.
    let region = unsafe { region.cast::<cl_buffer_region>().as_ref() }.ok_or(CL_INVALID_VALUE)?;
    Ok(Buffer::part(&parent, flags, region.origin, region.size)?.register().hand_out())
}

pub unsafe fn clSetMemObjectDestructorCallback(buffer: cl_mem, callback: ObjectCallback, data: *mut c_void) -> Result {
    let buffer = Buffer::find(buffer)?;
    let (callback, address, data) = (callback.ok_or(CL_INVALID_VALUE)?, buffer.address(), data as usize);
    // SAFETY: the program gave the function and its data for this.
    lock(&buffer.destructors).push(Box::new(move || unsafe { callback(address as _, data as _) }));
    Ok(())
}

counted!(Buffer, clRetainMemObject, clReleaseMemObject);

query!(clGetMemObjectInfo(buffer: cl_mem, name: cl_uint) => buffer_info(&Buffer::find(buffer)?, name));

fn buffer_info(buffer: &Handle<Buffer>, name: cl_uint) -> Result<Info> {
    let parent = buffer.parent.as_ref();
    Ok(match name {
        CL_MEM_TYPE => Info::of(CL_MEM_OBJECT_BUFFER),
        CL_MEM_FLAGS => Info::of(buffer.flags),
        CL_MEM_SIZE => Info::of(buffer.range.len()),
        CL_MEM_HOST_PTR => Info::of(buffer.host_pointer.unwrap_or(0)),
        CL_MEM_MAP_COUNT => Info::count(lock(&buffer.mappings).len()),
        CL_MEM_REFERENCE_COUNT => Info::of(buffer.references()),
        CL_MEM_CONTEXT => Info::of(buffer.context.address()),
        CL_MEM_ASSOCIATED_MEMOBJECT => Info::of(parent.map_or(0, |parent| parent.address())),
        CL_MEM_OFFSET => Info::of(parent.map_or(0, |parent| buffer.range.start - parent.range.start)),
        CL_MEM_BANK => Info::of(buffer.bank.get().map_or(-1, |&bank| bank as cl_int)),
        _ => return Err(CL_INVALID_VALUE),
    })
}

pub unsafe fn clGetSupportedImageFormats(
    context: cl_context,
    _: cl_mem_flags,
    _: cl_mem_object_type,
    _: cl_uint,
    _: *mut cl_image_format,
    count: *mut cl_uint,
) -> Result {
    // SAFETY: the call's contract.
    Context::find(context).map(|_| unsafe { super::put(count, 0) })
}
