//! Native buffers and images.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::Id;
use kernway_wire::opencl::commands::{ImageShape, MemoryShape, Part};

use super::context::Context;
use super::native::{Raw, Result, create};
use crate::{Reservation, Worker};

pub struct Memory {
    pub raw: Raw,
    pub image: Option<ImageShape>,
    size: usize,
    context: Arc<Context>,
    _reservation: Reservation,
    _parent: Option<Arc<Memory>>,
}

/// A part of a memory object that is no larger than the object. The driver checks its bounds.
#[derive(Clone)]
pub struct Region {
    pub memory: Arc<Memory>,
    pub part: Part,
}

impl Memory {
    pub fn new(
        context: Arc<Context>,
        flags: cl_mem_flags,
        shape: MemoryShape,
        worker: &Worker,
        find: impl FnOnce(Id) -> Result<Arc<Memory>>,
    ) -> Result<Memory> {
        let (size, parent, image) = match shape {
            MemoryShape::Buffer { size } => (size, None, None),
            MemoryShape::SubBuffer { parent, size, .. } => (size, Some(parent), None),
            MemoryShape::Image { shape, buffer } => {
                (shape.region().into_iter().fold(shape.pixel_bytes, usize::saturating_mul), buffer, Some(shape))
            }
        };
        let parent = parent.map(find).transpose()?;
        let _reservation = worker.reserve(if parent.is_some() { 0 } else { size as u64 }).map_err(|refusal| {
            tracing::warn!("{refusal}");
            CL_MEM_OBJECT_ALLOCATION_FAILURE
        })?;
        let flags = flags & (CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY);
        let (cl, under) = (context.cl, parent.as_ref().map_or(null_mut(), |parent| parent.raw.0));
        let raw = create(|error| match shape {
            // SAFETY: the context is alive, and the flags ask for no pointer.
            MemoryShape::Buffer { size } => unsafe { cl.clCreateBuffer(context.raw.0, flags, size, null_mut(), error) },
            MemoryShape::SubBuffer { offset, size, .. } => {
                let region = cl_buffer_region { origin: offset, size };
                // SAFETY: the parent is alive, and the region is what that type of sub-buffer takes.
                unsafe {
                    cl.clCreateSubBuffer(under, flags, CL_BUFFER_CREATE_TYPE_REGION, (&raw const region).cast(), error)
                }
            }
            MemoryShape::Image { shape, .. } => create_image(&context, flags, &shape, under, error),
        })?;
        Ok(Memory { raw, image, size, context, _reservation, _parent: parent })
    }
}

fn create_image(
    context: &Context,
    flags: cl_mem_flags,
    shape: &ImageShape,
    buffer: cl_mem,
    error: *mut cl_int,
) -> cl_mem {
    let ImageShape { image_type, width, height, depth, .. } = *shape;
    let format =
        cl_image_format { image_channel_order: shape.channel_order, image_channel_data_type: shape.channel_type };
    let description = cl_image_desc {
        image_type,
        image_width: width,
        image_height: height,
        image_depth: depth,
        image_array_size: shape.array_size,
        image_row_pitch: if buffer.is_null() || height == 0 { 0 } else { shape.row_pitch },
        image_slice_pitch: 0,
        num_mip_levels: 0,
        num_samples: 0,
        buffer,
    };
    let (cl, raw, no_bytes) = (context.cl, context.raw.0, null_mut());
    // SAFETY: the context and the buffer are alive, the flags ask for no pointer, and the driver has the call.
    unsafe {
        match image_type {
            _ if context.version >= (1, 2) => cl.clCreateImage(raw, flags, &format, &description, no_bytes, error),
            CL_MEM_OBJECT_IMAGE2D if buffer.is_null() => {
                cl.clCreateImage2D(raw, flags, &format, width, height, 0, no_bytes, error)
            }
            CL_MEM_OBJECT_IMAGE3D => {
                cl.clCreateImage3D(raw, flags, &format, width, height, depth, 0, 0, no_bytes, error)
            }
            _ => fail(CL_INVALID_IMAGE_DESCRIPTOR, &[error]),
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this holds one reference.
        unsafe { self.context.cl.clReleaseMemObject(self.raw.0) };
    }
}

impl Region {
    pub fn new(memory: Arc<Memory>, part: Part) -> Result<Region> {
        let pixel_bytes = if let Part::Pixels { pixel_bytes, .. } = part { Some(pixel_bytes) } else { None };
        let suits = pixel_bytes == memory.image.map(|shape| shape.pixel_bytes);
        if suits && (1..=memory.size).contains(&part.packed_bytes()) {
            Ok(Region { memory, part })
        } else {
            Err(CL_INVALID_VALUE)
        }
    }

    pub fn size(&self) -> usize {
        self.part.packed_bytes()
    }

    /// The piece that starts at `start` among the packed bytes. Only a plain range is cut into several.
    pub fn piece(&self, start: usize, most: usize) -> Region {
        let part = match self.part {
            Part::Bytes { offset, size } => {
                Part::Bytes { offset: offset.saturating_add(start), size: most.min(size - start) }
            }
            whole => whole,
        };
        Region { memory: self.memory.clone(), part }
    }
}
