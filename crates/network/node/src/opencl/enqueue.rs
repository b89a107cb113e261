//! The driver's enqueueing calls, and stand-ins for those that OpenCL 1.1 lacks. None of them blocks.
//!
//! Each call that lends the driver bytes gives them back with its event, and they must be kept until that has ended.
#![allow(unsafe_code)]

use std::ptr::{null, null_mut};
use std::slice;
use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::commands::{Grid, Part};

use super::colour;
use super::memory::{Memory, Region};
use super::native::{Raw, Result};
use super::queue::{Event, Queue};

const ZERO: *const usize = [0; 3].as_ptr();

/// A range of a buffer in the host's address space.
pub struct Mapping {
    pub event: Event,
    pointer: Raw,
    region: Region,
}

impl Mapping {
    /// `None` until it is mapped.
    pub fn bytes(&mut self) -> Option<&mut [u8]> {
        // SAFETY: the driver has mapped this many bytes, and unmapping takes `self`.
        let bytes = || unsafe { slice::from_raw_parts_mut(self.pointer.0.cast(), self.region.size()) };
        self.event.outcome()?.ok().map(|()| bytes())
    }
}

impl Queue {
    fn is_old(&self) -> bool {
        self.context.version < (1, 2)
    }

    pub fn marker(&self, waits: &[Event]) -> Result<Event> {
        // SAFETY: the queue and the events are alive, and the driver has the calls.
        self.enqueue(waits, |cl, queue, (count, list, event)| unsafe {
            if !self.is_old() {
                return cl.clEnqueueMarkerWithWaitList(queue, count, list, event);
            }
            match if count > 0 { cl.clEnqueueWaitForEvents(queue, count, list) } else { CL_SUCCESS } {
                CL_SUCCESS => cl.clEnqueueMarker(queue, event),
                code => code,
            }
        })
    }

    pub fn launch(&self, kernel: cl_kernel, grid: &Grid, waits: &[Event]) -> Result<Event> {
        let sizes = |sizes: &Option<[usize; 3]>| sizes.as_ref().map_or(null(), |sizes| sizes.as_ptr());
        let (offset, global, local) = (sizes(&grid.offset), grid.global.as_ptr(), sizes(&grid.local));
        if grid.dimensions > 3 {
            return Err(CL_INVALID_WORK_DIMENSION);
        }
        // SAFETY: the kernel is alive, and each array has an entry for each dimension.
        self.enqueue(waits, |cl, queue, (count, list, event)| unsafe {
            cl.clEnqueueNDRangeKernel(queue, kernel, grid.dimensions, offset, global, local, count, list, event)
        })
    }

    pub fn write(&self, to: &Region, bytes: Vec<u8>, waits: &[Event]) -> Result<(Event, Vec<u8>)> {
        if bytes.len() != to.size() {
            return Err(CL_INVALID_VALUE);
        }
        let (memory, from) = (to.memory.raw.0, bytes.as_ptr().cast());
        // SAFETY: the object is alive, and the bytes are as many as the part holds. The caller keeps them.
        let event = self.enqueue(waits, |cl, queue, (count, list, event)| unsafe {
            match &to.part {
                &Part::Bytes { offset, size } => {
                    cl.clEnqueueWriteBuffer(queue, memory, CL_FALSE, offset, size, from, count, list, event)
                }
                Part::Rectangle { origin, region, pitches: [row, slice] } => {
                    let (at, size) = (origin.as_ptr(), region.as_ptr());
                    cl.clEnqueueWriteBufferRect(
                        queue, memory, CL_FALSE, at, ZERO, size, *row, *slice, 0, 0, from, count, list, event,
                    )
                }
                Part::Pixels { origin, region, .. } => cl.clEnqueueWriteImage(
                    queue,
                    memory,
                    CL_FALSE,
                    origin.as_ptr(),
                    region.as_ptr(),
                    0,
                    0,
                    from,
                    count,
                    list,
                    event,
                ),
            }
        })?;
        Ok((event, bytes))
    }

    /// Reads into `bytes`, which it resizes.
    pub fn read(&self, from: &Region, mut bytes: Vec<u8>, waits: &[Event]) -> Result<(Event, Vec<u8>)> {
        bytes.resize(from.size(), 0);
        let (memory, to) = (from.memory.raw.0, bytes.as_mut_ptr().cast());
        // SAFETY: the object is alive, and the bytes are as many as the part holds. The caller keeps them.
        let event = self.enqueue(waits, |cl, queue, (count, list, event)| unsafe {
            match &from.part {
                &Part::Bytes { offset, size } => {
                    cl.clEnqueueReadBuffer(queue, memory, CL_FALSE, offset, size, to, count, list, event)
                }
                Part::Rectangle { origin, region, pitches: [row, slice] } => {
                    let (at, size) = (origin.as_ptr(), region.as_ptr());
                    cl.clEnqueueReadBufferRect(
                        queue, memory, CL_FALSE, at, ZERO, size, *row, *slice, 0, 0, to, count, list, event,
                    )
                }
                Part::Pixels { origin, region, .. } => cl.clEnqueueReadImage(
                    queue,
                    memory,
                    CL_FALSE,
                    origin.as_ptr(),
                    region.as_ptr(),
                    0,
                    0,
                    to,
                    count,
                    list,
                    event,
                ),
            }
        })?;
        Ok((event, bytes))
    }

    pub fn copy(&self, from: &Region, to: &Region, waits: &[Event]) -> Result<Event> {
        let (source, target) = (from.memory.raw.0, to.memory.raw.0);
        // SAFETY: the objects are alive, and each array has three entries.
        self.enqueue(waits, |cl, queue, (count, list, event)| unsafe {
            match (&from.part, &to.part) {
                (&Part::Bytes { offset: from, size }, &Part::Bytes { offset: to, .. }) => {
                    cl.clEnqueueCopyBuffer(queue, source, target, from, to, size, count, list, event)
                }
                (
                    Part::Rectangle { origin: from, region, pitches: [a, b] },
                    Part::Rectangle { origin: to, pitches: [c, d], .. },
                ) => {
                    let (from, to, size) = (from.as_ptr(), to.as_ptr(), region.as_ptr());
                    cl.clEnqueueCopyBufferRect(
                        queue, source, target, from, to, size, *a, *b, *c, *d, count, list, event,
                    )
                }
                (Part::Pixels { origin: from, region, .. }, Part::Pixels { origin: to, .. }) => cl.clEnqueueCopyImage(
                    queue,
                    source,
                    target,
                    from.as_ptr(),
                    to.as_ptr(),
                    region.as_ptr(),
                    count,
                    list,
                    event,
                ),
                (Part::Pixels { origin, region, .. }, &Part::Bytes { offset, .. }) => cl.clEnqueueCopyImageToBuffer(
                    queue,
                    source,
                    target,
                    origin.as_ptr(),
                    region.as_ptr(),
                    offset,
                    count,
                    list,
                    event,
                ),
                (&Part::Bytes { offset, .. }, Part::Pixels { origin, region, .. }) => cl.clEnqueueCopyBufferToImage(
                    queue,
                    source,
                    target,
                    offset,
                    origin.as_ptr(),
                    region.as_ptr(),
                    count,
                    list,
                    event,
                ),
                _ => CL_INVALID_VALUE,
            }
        })
    }

    pub fn fill(&self, to: &Region, pattern: &[u8], waits: &[Event]) -> Result<(Event, Vec<u8>)> {
        let mut colour = [0u32; 4];
        for (channel, bytes) in colour.iter_mut().zip(pattern.as_chunks().0) {
            *channel = u32::from_ne_bytes(*bytes);
        }
        if self.is_old() {
            let pixel = to.memory.image.map(|shape| colour::pixel(&shape, colour)).transpose()?;
            let pattern = pixel.as_deref().unwrap_or(pattern);
            return self.write(to, pattern.repeat(to.size().checked_div(pattern.len()).unwrap_or(0)), waits);
        }
        let (memory, bytes) = (to.memory.raw.0, pattern.as_ptr().cast());
        // SAFETY: the object is alive, and the driver copies the pattern or the colour before it returns.
        let event = self.enqueue(waits, |cl, queue, (count, list, event)| unsafe {
            match &to.part {
                &Part::Bytes { offset, size } => {
                    cl.clEnqueueFillBuffer(queue, memory, bytes, pattern.len(), offset, size, count, list, event)
                }
                Part::Pixels { origin, region, .. } => cl.clEnqueueFillImage(
                    queue,
                    memory,
                    colour.as_ptr().cast(),
                    origin.as_ptr(),
                    region.as_ptr(),
                    count,
                    list,
                    event,
                ),
                Part::Rectangle { .. } => CL_INVALID_VALUE,
            }
        })?;
        Ok((event, Vec::new()))
    }

    pub fn migrate(&self, memories: &[Arc<Memory>], waits: &[Event]) -> Result<Event> {
        if self.is_old() || memories.is_empty() {
            return self.marker(waits);
        }
        let memories: Vec<cl_mem> = memories.iter().map(|memory| memory.raw.0).collect();
        // SAFETY: the objects are alive, and as many as stated.
        self.enqueue(waits, |cl, queue, (count, list, event)| unsafe {
            cl.clEnqueueMigrateMemObjects(queue, memories.len() as cl_uint, memories.as_ptr(), 0, count, list, event)
        })
    }

    /// Maps a plain range, to read it or to overwrite it, if that saves a copy.
    pub fn map(&self, region: &Region, overwrites: bool) -> Option<Mapping> {
        let (Part::Bytes { offset, size }, true) = (region.part, self.maps_in_place) else { return None };
        let flags = match (overwrites, self.is_old()) {
            (false, _) => CL_MAP_READ,
            (true, true) => CL_MAP_WRITE,
            (true, false) => CL_MAP_WRITE_INVALIDATE_REGION,
        };
        let (memory, mut pointer, mut code) = (region.memory.raw.0, null_mut(), CL_SUCCESS);
        let event = self.enqueue(&[], |cl, queue, (count, list, event)| {
            // SAFETY: the buffer is alive.
            pointer = unsafe {
                cl.clEnqueueMapBuffer(queue, memory, CL_FALSE, flags, offset, size, count, list, event, &mut code)
            };
            code
        });
        Some(Mapping { event: event.ok()?, pointer: Raw(pointer), region: region.clone() })
    }

    pub fn unmap(&self, mapping: Mapping) -> Result<Event> {
        // SAFETY: the pointer is a mapping of this buffer, which nothing borrows any more.
        self.enqueue(slice::from_ref(&mapping.event), |cl, queue, (count, list, event)| unsafe {
            cl.clEnqueueUnmapMemObject(queue, mapping.region.memory.raw.0, mapping.pointer.0, count, list, event)
        })
    }
}
