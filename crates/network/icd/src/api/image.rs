//! Images, and the commands on their pixels.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::commands::{ImageShape, Part};

use super::arguments::{Events, bytes, put, put_list, require, three};
use super::buffer::{KERNEL_ACCESS, check_flags, check_host_pointer, fits_a_device, inherit_flags, with_properties};
use super::image_shape::{fits, is_image_type, shape};
use super::query::Query;
use super::rectangle::overlap;
use super::transfer::{bytes_of, host_may_read, host_may_write, map, memory_for};
use crate::core::command::Command;
use crate::core::context::Context;
use crate::core::host::HostSpan;
use crate::core::memory::{Memory, View};
use crate::core::queue::Queue;
use crate::core::{Result, handle};

pub unsafe fn clGetSupportedImageFormats(
    context: cl_context,
    flags: cl_mem_flags,
    kind: cl_mem_object_type,
    room: cl_uint,
    formats: *mut cl_image_format,
    count: *mut cl_uint,
) -> Result<()> {
    let context = handle::get::<Context>(context)?;
    check_flags(flags & !CL_MEM_KERNEL_READ_AND_WRITE)?;
    require(is_image_type(kind) && (formats.is_null() || room > 0), CL_INVALID_VALUE)?;
    let found = context.image_formats(access_of(flags), kind)?;
    let format = |&(image_channel_order, image_channel_data_type)| cl_image_format {
        image_channel_order,
        image_channel_data_type,
    };
    // SAFETY: the caller's array and count.
    unsafe { put_list(found.iter().map(format), room, formats, count) };
    Ok(())
}

fn access_of(flags: cl_mem_flags) -> cl_mem_flags {
    Some(flags & (KERNEL_ACCESS | CL_MEM_KERNEL_READ_AND_WRITE))
        .filter(|&access| access != 0)
        .unwrap_or(CL_MEM_READ_WRITE)
}

pub unsafe fn clCreateImageWithProperties(
    context: cl_context,
    properties: *const cl_mem_properties,
    flags: cl_mem_flags,
    format: *const cl_image_format,
    description: *const cl_image_desc,
    host: *mut c_void,
) -> Result<cl_mem> {
    let context = handle::get::<Context>(context)?;
    let own_flags = check_flags(flags & !CL_MEM_KERNEL_READ_AND_WRITE)?;
    require(context.devices.iter().any(|device| device.limits.images), CL_INVALID_OPERATION)?;
    // SAFETY: the caller's structures.
    let (format, description) = unsafe { (format.as_ref(), description.as_ref()) };
    let (format, description) =
        (format.ok_or(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)?, description.ok_or(CL_INVALID_IMAGE_DESCRIPTOR)?);
    check_host_pointer(flags, host)?;
    let shape = shape(format, description, !host.is_null() || !description.buffer.is_null())?;
    let under = buffer_under(&context, &shape, description.buffer)?;
    let flags = under.as_ref().map_or(Ok(own_flags), |buffer| inherit_flags(flags, buffer))?;
    require(context.devices.iter().any(|device| fits(&shape, device)), CL_INVALID_IMAGE_SIZE)?;
    let whole = Part::Pixels { origin: [0; 3], region: shape.region(), pixel_bytes: shape.pixel_bytes };
    require(fits_a_device(&context, whole.packed_bytes()), CL_MEM_OBJECT_ALLOCATION_FAILURE)?;
    let formats = context.image_formats(access_of(flags), shape.image_type)?;
    require(formats.contains(&(shape.channel_order, shape.channel_type)), CL_IMAGE_FORMAT_NOT_SUPPORTED)?;
    // SAFETY: the caller's list and memory.
    unsafe {
        let host = (!host.is_null()).then(|| HostSpan::rows(host, whole.extent(), shape.pitches()));
        with_properties(properties, || match under {
            Some(buffer) => Ok(Memory::image_over(buffer, flags, shape)),
            None => Memory::image(context, flags, shape, host),
        })
    }
}

fn buffer_under(context: &Arc<Context>, shape: &ImageShape, buffer: cl_mem) -> Result<Option<Arc<Memory>>> {
    match shape.image_type {
        CL_MEM_OBJECT_IMAGE1D_BUFFER => {}
        _ if buffer.is_null() => return Ok(None),
        CL_MEM_OBJECT_IMAGE2D => {
            let has_them = context.devices.iter().any(|device| device.has_extension("cl_khr_image2d_from_buffer"));
            require(has_them, CL_INVALID_OPERATION)?;
        }
        _ => return Err(CL_INVALID_IMAGE_DESCRIPTOR),
    }
    let buffer = handle::get::<Memory>(buffer).map_err(|_| CL_INVALID_IMAGE_DESCRIPTOR)?;
    let suits = buffer.image.is_none() && Arc::ptr_eq(&buffer.context, context) && shape.slice_pitch <= buffer.size;
    require(suits, CL_INVALID_IMAGE_DESCRIPTOR).map(|()| Some(buffer))
}

pub unsafe fn clCreateImage(
    context: cl_context,
    flags: cl_mem_flags,
    format: *const cl_image_format,
    description: *const cl_image_desc,
    host: *mut c_void,
) -> Result<cl_mem> {
    // SAFETY: the same contract.
    unsafe { clCreateImageWithProperties(context, null(), flags, format, description, host) }
}

pub unsafe fn clCreateImage2D(
    context: cl_context,
    flags: cl_mem_flags,
    format: *const cl_image_format,
    width: usize,
    height: usize,
    row_pitch: usize,
    host: *mut c_void,
) -> Result<cl_mem> {
    let description = describe(CL_MEM_OBJECT_IMAGE2D, [width, height, 0], [row_pitch, 0]);
    // SAFETY: the same contract.
    unsafe { clCreateImage(context, flags, format, &description, host) }.map_err(as_before_1_2)
}

pub unsafe fn clCreateImage3D(
    context: cl_context,
    flags: cl_mem_flags,
    format: *const cl_image_format,
    width: usize,
    height: usize,
    depth: usize,
    row_pitch: usize,
    slice_pitch: usize,
    host: *mut c_void,
) -> Result<cl_mem> {
    let description = describe(CL_MEM_OBJECT_IMAGE3D, [width, height, depth], [row_pitch, slice_pitch]);
    // SAFETY: the same contract.
    unsafe { clCreateImage(context, flags, format, &description, host) }.map_err(as_before_1_2)
}

fn describe(image_type: cl_mem_object_type, sides: [usize; 3], pitches: [usize; 2]) -> cl_image_desc {
    cl_image_desc {
        image_type,
        image_width: sides[0],
        image_height: sides[1],
        image_depth: sides[2],
        image_array_size: 0,
        image_row_pitch: pitches[0],
        image_slice_pitch: pitches[1],
        num_mip_levels: 0,
        num_samples: 0,
        buffer: null_mut(),
    }
}

fn as_before_1_2(error: cl_int) -> cl_int {
    if error == CL_INVALID_IMAGE_DESCRIPTOR { CL_INVALID_IMAGE_SIZE } else { error }
}

pub fn clGetImageInfo(image: cl_mem, name: cl_image_info, query: Query) -> Result<()> {
    let image = handle::get::<Memory>(image)?;
    let shape = image.image.ok_or(CL_INVALID_MEM_OBJECT)?;
    match name {
        CL_IMAGE_FORMAT => query.list(&[shape.channel_order, shape.channel_type]),
        CL_IMAGE_ELEMENT_SIZE => query.one(shape.pixel_bytes),
        CL_IMAGE_ROW_PITCH => query.one(shape.row_pitch),
        CL_IMAGE_SLICE_PITCH => query.one(stated_slice_pitch(&shape)),
        CL_IMAGE_WIDTH => query.one(shape.width),
        CL_IMAGE_HEIGHT => query.one(shape.height),
        CL_IMAGE_DEPTH => query.one(shape.depth),
        CL_IMAGE_ARRAY_SIZE => query.one(shape.array_size),
        CL_IMAGE_BUFFER => query.optional(image.parent.as_ref()),
        CL_IMAGE_NUM_MIP_LEVELS | CL_IMAGE_NUM_SAMPLES => query.one::<cl_uint>(0),
        _ => Err(CL_INVALID_VALUE),
    }
}

fn stated_slice_pitch(shape: &ImageShape) -> usize {
    if shape.depth.max(shape.array_size) > 0 { shape.slice_pitch } else { 0 }
}

unsafe fn pixels_of(
    queue: &Queue,
    image: cl_mem,
    origin: *const usize,
    region: *const usize,
) -> Result<(View, ImageShape)> {
    let memory = memory_for(queue, image)?;
    let shape = memory.image.ok_or(CL_INVALID_MEM_OBJECT)?;
    require(queue.device.limits.images, CL_INVALID_OPERATION)?;
    require(fits(&shape, &queue.device), CL_INVALID_IMAGE_SIZE)?;
    // SAFETY: the caller's arrays.
    let (origin, region) = unsafe { (three(origin)?, three(region)?) };
    let is_inside = |axis: usize| region[axis] > 0 && origin[axis].saturating_add(region[axis]) <= shape.region()[axis];
    require((0..3).all(is_inside), CL_INVALID_VALUE)?;
    Ok((View { memory, part: Part::Pixels { origin, region, pixel_bytes: shape.pixel_bytes } }, shape))
}

unsafe fn on_host(host: *const c_void, view: &View, shape: &ImageShape, [row, slice]: [usize; 2]) -> Result<HostSpan> {
    let extent = view.part.extent();
    let at_least =
        |given: usize, least: usize| if given == 0 { Some(least) } else { (given >= least).then_some(given) };
    let pitches = || {
        let mut row = at_least(row, extent[0])?;
        if shape.image_type == CL_MEM_OBJECT_IMAGE1D_ARRAY {
            row = at_least(slice, row)?;
        }
        let slice = at_least(if shape.region()[2] > 1 { slice } else { 0 }, row.checked_mul(extent[1])?)?;
        (!host.is_null() && slice.checked_mul(extent[2])? <= isize::MAX as usize).then_some([row, slice])
    };
    // SAFETY: the caller's memory.
    Ok(unsafe { HostSpan::rows(host, extent, pitches().ok_or(CL_INVALID_VALUE)?) })
}

pub unsafe fn clEnqueueReadImage(
    queue: cl_command_queue,
    image: cl_mem,
    blocking: cl_bool,
    origin: *const usize,
    region: *const usize,
    row_pitch: usize,
    slice_pitch: usize,
    host: *mut c_void,
    events: Events,
) -> Result<()> {
    let queue = handle::get(queue)?;
    // SAFETY: the caller's arrays and memory.
    unsafe {
        let (from, shape) = pixels_of(&queue, image, origin, region)?;
        let to = on_host(host, &from, &shape, [row_pitch, slice_pitch])?;
        events.enqueue(&queue, CL_COMMAND_READ_IMAGE, Command::Read { from: host_may_read(from)?, to }, blocking)
    }
}

pub unsafe fn clEnqueueWriteImage(
    queue: cl_command_queue,
    image: cl_mem,
    blocking: cl_bool,
    origin: *const usize,
    region: *const usize,
    row_pitch: usize,
    slice_pitch: usize,
    host: *const c_void,
    events: Events,
) -> Result<()> {
    let queue = handle::get(queue)?;
    // SAFETY: the caller's arrays and memory.
    unsafe {
        let (to, shape) = pixels_of(&queue, image, origin, region)?;
        let from = on_host(host, &to, &shape, [row_pitch, slice_pitch])?;
        events.enqueue(&queue, CL_COMMAND_WRITE_IMAGE, Command::Write { to: host_may_write(to)?, from }, blocking)
    }
}

pub unsafe fn clEnqueueFillImage(
    queue: cl_command_queue,
    image: cl_mem,
    colour: *const c_void,
    origin: *const usize,
    region: *const usize,
    events: Events,
) -> Result<()> {
    const COLOUR: usize = size_of::<[cl_float; 4]>();
    let queue = handle::get(queue)?;
    // SAFETY: the caller's arrays, and its colour, which for a depth image is one number.
    unsafe {
        let (to, shape) = pixels_of(&queue, image, origin, region)?;
        let size = if shape.channel_order == CL_DEPTH { size_of::<cl_float>() } else { COLOUR };
        let mut pattern = bytes(colour, size, CL_INVALID_VALUE)?.to_vec();
        pattern.resize(COLOUR, 0);
        events.enqueue(&queue, CL_COMMAND_FILL_IMAGE, Command::Fill { to, pattern }, CL_FALSE)
    }
}

pub unsafe fn clEnqueueCopyImage(
    queue: cl_command_queue,
    source: cl_mem,
    target: cl_mem,
    source_origin: *const usize,
    target_origin: *const usize,
    region: *const usize,
    events: Events,
) -> Result<()> {
    let queue = handle::get(queue)?;
    // SAFETY: the caller's arrays.
    let ((from, one), (to, other)) = unsafe {
        (pixels_of(&queue, source, source_origin, region)?, pixels_of(&queue, target, target_origin, region)?)
    };
    require(
        (one.channel_order, one.channel_type) == (other.channel_order, other.channel_type),
        CL_IMAGE_FORMAT_MISMATCH,
    )?;
    require(!overlap(&from, &to), CL_MEM_COPY_OVERLAP)?;
    events.enqueue(&queue, CL_COMMAND_COPY_IMAGE, Command::Copy { from, to }, CL_FALSE)
}

/// Pixels, and as many bytes of a buffer that is not under them.
unsafe fn pixels_and_bytes(
    queue: &Queue,
    (image, origin, region): (cl_mem, *const usize, *const usize),
    (buffer, offset): (cl_mem, usize),
) -> Result<(View, View)> {
    // SAFETY: the caller's arrays.
    let (pixels, _) = unsafe { pixels_of(queue, image, origin, region) }?;
    let bytes = bytes_of(queue, buffer, offset, pixels.part.packed_bytes())?;
    require(
        pixels.memory.parent.as_ref().is_none_or(|under| !Arc::ptr_eq(under, &bytes.memory)),
        CL_INVALID_MEM_OBJECT,
    )?;
    Ok((pixels, bytes))
}

pub unsafe fn clEnqueueCopyImageToBuffer(
    queue: cl_command_queue,
    image: cl_mem,
    buffer: cl_mem,
    origin: *const usize,
    region: *const usize,
    offset: usize,
    events: Events,
) -> Result<()> {
    let queue = handle::get(queue)?;
    // SAFETY: the caller's arrays.
    let (from, to) = unsafe { pixels_and_bytes(&queue, (image, origin, region), (buffer, offset)) }?;
    events.enqueue(&queue, CL_COMMAND_COPY_IMAGE_TO_BUFFER, Command::Copy { from, to }, CL_FALSE)
}

pub unsafe fn clEnqueueCopyBufferToImage(
    queue: cl_command_queue,
    buffer: cl_mem,
    image: cl_mem,
    offset: usize,
    origin: *const usize,
    region: *const usize,
    events: Events,
) -> Result<()> {
    let queue = handle::get(queue)?;
    // SAFETY: the caller's arrays.
    let (to, from) = unsafe { pixels_and_bytes(&queue, (image, origin, region), (buffer, offset)) }?;
    events.enqueue(&queue, CL_COMMAND_COPY_BUFFER_TO_IMAGE, Command::Copy { from, to }, CL_FALSE)
}

pub unsafe fn clEnqueueMapImage(
    queue: cl_command_queue,
    image: cl_mem,
    blocking: cl_bool,
    flags: cl_map_flags,
    origin: *const usize,
    region: *const usize,
    row_pitch: *mut usize,
    slice_pitch: *mut usize,
    events: Events,
) -> Result<*mut c_void> {
    let queue = handle::get(queue)?;
    // SAFETY: the caller's arrays, and its places for the pitches.
    unsafe {
        let (view, shape) = pixels_of(&queue, image, origin, region)?;
        require(!row_pitch.is_null() && (!slice_pitch.is_null() || stated_slice_pitch(&shape) == 0), CL_INVALID_VALUE)?;
        put(row_pitch, shape.row_pitch);
        put(slice_pitch, stated_slice_pitch(&shape));
        map(&queue, view, blocking, flags, events)
    }
}
