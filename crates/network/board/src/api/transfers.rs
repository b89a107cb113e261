//! Commands that move a buffer's bytes. A program's memory is kept as an address until the command runs.

use std::ops::Range;

use kernway_calls::*;

use super::list;
use super::queues::Order;
use crate::buffer::{Buffer, Mapping};
use crate::object::Kind;
use crate::schedule::Work;
use crate::{Result, lock, require};

/// Where the rows of a transfer lie at one of its ends. A plain transfer is one row.
#[derive(Clone, Copy)]
struct Rows {
    start: usize,
    /// Bytes in a row, rows in a slice, and slices.
    region: [usize; 3],
    row_pitch: usize,
    slice_pitch: usize,
    /// From the first byte to the last.
    extent: usize,
}

impl Rows {
    fn plain(start: usize, size: usize) -> Self {
        Self { start, region: [size, 1, 1], row_pitch: 0, slice_pitch: 0, extent: size }
    }

    /// # Safety
    /// `origin` and `region` are null or hold three numbers.
    unsafe fn rectangle(
        origin: *const usize,
        region: *const usize,
        row_pitch: usize,
        slice_pitch: usize,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (origin, region) = unsafe { (list(3, origin)?, list(3, region)?) };
        let row_pitch = if row_pitch == 0 { region[0] } else { row_pitch };
        let slice_pitch = if slice_pitch == 0 { row_pitch.saturating_mul(region[1]) } else { slice_pitch };
        let fits = row_pitch >= region[0] && slice_pitch >= row_pitch.saturating_mul(region[1]);
        require(fits && !region.contains(&0), CL_INVALID_VALUE)?;
        let at = |x: usize, y: usize, z: usize| {
            x.saturating_add(y.saturating_mul(row_pitch)).saturating_add(z.saturating_mul(slice_pitch))
        };
        let (start, extent) = (at(origin[0], origin[1], origin[2]), at(region[0], region[1] - 1, region[2] - 1));
        Ok(Self { start, region: [region[0], region[1], region[2]], row_pitch, slice_pitch, extent })
    }

    /// As ranges of the buffer's memory.
    fn within(self, buffer: &Buffer) -> Result<Self> {
        Ok(Self { start: buffer.span(self.start, self.extent)?.start, ..self })
    }

    /// As ranges of addresses.
    fn at(self, pointer: *const c_void) -> Result<Self> {
        let start = self.start.checked_add(pointer as usize).filter(|_| !pointer.is_null());
        Ok(Self { start: start.ok_or(CL_INVALID_VALUE)?, ..self })
    }

    fn ranges(self) -> impl Iterator<Item = Range<usize>> {
        let [width, rows, slices] = self.region;
        let slices = (0..slices).map(move |slice| self.start + slice * self.slice_pitch);
        let starts = slices.flat_map(move |slice| (0..rows).map(move |row| slice + row * self.row_pitch));
        starts.map(move |start| start..start + width)
    }

    fn meets(self, other: Self) -> bool {
        let mut others = other.ranges().peekable();
        self.ranges().any(|row| {
            while others.next_if(|other| other.end <= row.start).is_some() {}
            others.peek().is_some_and(|other| other.start < row.end)
        })
    }
}

/// # Safety
/// The program's memory at `target` stays writable until the work is done.
unsafe fn read(buffer: cl_mem, source: Rows, target: Rows) -> Result<Work> {
    let buffer = Buffer::find(buffer)?;
    let mut rows = source.within(&buffer)?.ranges().zip(target.ranges());
    // SAFETY: the caller's promise.
    Ok(Work::transfer(move || rows.try_for_each(|(from, to)| unsafe { buffer.memory.read(&from, to.start as _) })))
}

/// # Safety
/// The program's memory at `source` stays readable until the work is done.
unsafe fn write(buffer: cl_mem, target: Rows, source: Rows) -> Result<Work> {
    let buffer = Buffer::find(buffer)?;
    let mut rows = target.within(&buffer)?.ranges().zip(source.ranges());
    Ok(Work::transfer(move || {
        // SAFETY: the caller's promise.
        rows.try_for_each(|(to, from)| unsafe { buffer.memory.write_from(&to, from.start as _) })
    }))
}

fn copy(source: cl_mem, from: Rows, target: cl_mem, to: Rows) -> Result<Work> {
    let (source, target) = (Buffer::find(source)?, Buffer::find(target)?);
    let (from, to) = (from.within(&source)?, to.within(&target)?);
    require(!std::sync::Arc::ptr_eq(&source.memory, &target.memory) || !from.meets(to), CL_MEM_COPY_OVERLAP)?;
    Ok(Work::transfer(move || {
        // SAFETY: the two rows have one length.
        let row = |(from, to)| target.memory.write(&to, |place| unsafe { source.memory.read(&from, place) });
        from.ranges().zip(to.ranges()).try_for_each(row)
    }))
}

/// Defines a command from its own arguments and an expression that gives its [`Work`].
macro_rules! command {
    ($call:ident($($argument:ident: $type:ty),*) $kind:ident, $blocking:expr => $work:expr) => {
        pub unsafe fn $call(
            queue: cl_command_queue,
            $($argument: $type,)*
            count: cl_uint,
            waits: *const cl_event,
            event: *mut cl_event,
        ) -> Result {
            // SAFETY: the call's contract.
            unsafe { Order::new(queue, count, waits, event)?.place($kind, $blocking, $work?) }
        }
    };
}

command!(clEnqueueReadBuffer(buffer: cl_mem, blocking: cl_bool, offset: usize, size: usize, host: *mut c_void)
    CL_COMMAND_READ_BUFFER, blocking => read(buffer, Rows::plain(offset, size), Rows::plain(0, size).at(host)?));

command!(clEnqueueWriteBuffer(buffer: cl_mem, blocking: cl_bool, offset: usize, size: usize, host: *const c_void)
    CL_COMMAND_WRITE_BUFFER, blocking => write(buffer, Rows::plain(offset, size), Rows::plain(0, size).at(host)?));

command!(clEnqueueCopyBuffer(source: cl_mem, target: cl_mem, from: usize, to: usize, size: usize)
    CL_COMMAND_COPY_BUFFER, CL_FALSE => copy(source, Rows::plain(from, size), target, Rows::plain(to, size)));

command!(clEnqueueReadBufferRect(
    buffer: cl_mem, blocking: cl_bool, origin: *const usize, host_origin: *const usize, region: *const usize,
    row: usize, slice: usize, host_row: usize, host_slice: usize, host: *mut c_void
) CL_COMMAND_READ_BUFFER_RECT, blocking => read(
    buffer,
    Rows::rectangle(origin, region, row, slice)?,
    Rows::rectangle(host_origin, region, host_row, host_slice)?.at(host)?,
));

command!(clEnqueueWriteBufferRect(
    buffer: cl_mem, blocking: cl_bool, origin: *const usize, host_origin: *const usize, region: *const usize,
    row: usize, slice: usize, host_row: usize, host_slice: usize, host: *const c_void
) CL_COMMAND_WRITE_BUFFER_RECT, blocking => write(
    buffer,
    Rows::rectangle(origin, region, row, slice)?,
    Rows::rectangle(host_origin, region, host_row, host_slice)?.at(host)?,
));

command!(clEnqueueCopyBufferRect(
    source: cl_mem, target: cl_mem, from: *const usize, to: *const usize, region: *const usize,
    from_row: usize, from_slice: usize, to_row: usize, to_slice: usize
) CL_COMMAND_COPY_BUFFER_RECT, CL_FALSE => copy(
    source,
    Rows::rectangle(from, region, from_row, from_slice)?,
    target,
    Rows::rectangle(to, region, to_row, to_slice)?,
));

command!(clEnqueueFillBuffer(buffer: cl_mem, pattern: *const c_void, pattern_size: usize, offset: usize, size: usize)
    CL_COMMAND_FILL_BUFFER, CL_FALSE =>
    fill(buffer, list(pattern_size.min(256) as cl_uint, pattern.cast())?, offset, size));

fn fill(buffer: cl_mem, pattern: &[u8], offset: usize, size: usize) -> Result<Work> {
    let buffer = Buffer::find(buffer)?;
    let whole = offset.is_multiple_of(pattern.len()) && size.is_multiple_of(pattern.len());
    require(whole && pattern.len() <= 128, CL_INVALID_VALUE)?;
    let (range, block) = (buffer.span(offset, size)?, pattern.repeat(4096 / pattern.len()));
    Ok(Work::transfer(move || {
        buffer.memory.write(&range, |place| {
            for at in (0..size).step_by(block.len()) {
                // SAFETY: the part ends within the range.
                unsafe { place.add(at).copy_from_nonoverlapping(block.as_ptr(), block.len().min(size - at)) };
            }
            Ok(())
        })
    }))
}

command!(clEnqueueMigrateMemObjects(buffer_count: cl_uint, buffers: *const cl_mem, flags: cl_mem_migration_flags)
    CL_COMMAND_MIGRATE_MEM_OBJECTS, CL_FALSE => migrate(list(buffer_count, buffers)?, flags));

fn migrate(buffers: &[cl_mem], flags: cl_mem_migration_flags) -> Result<Work> {
    require(flags & !(CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED) == 0, CL_INVALID_VALUE)?;
    let buffers = buffers.iter().map(|&buffer| Buffer::find(buffer)).collect::<Result<Vec<_>>>()?;
    Ok(Work::transfer(move || {
        for buffer in buffers {
            match flags {
                0 => buffer.memory.send(&buffer.range),
                CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED => buffer.memory.settle(&buffer.range),
                _ => buffer.memory.fetch(&buffer.range)?,
            }
        }
        Ok(())
    }))
}

/// The address is the host's side of the buffer, which programs go on using across migrations and kernels.
pub unsafe fn clEnqueueMapBuffer(
    queue: cl_command_queue,
    buffer: cl_mem,
    blocking: cl_bool,
    flags: cl_map_flags,
    offset: usize,
    size: usize,
    count: cl_uint,
    waits: *const cl_event,
    event: *mut cl_event,
    _: *mut cl_int,
) -> Result<*mut c_void> {
    // SAFETY: the call's contract.
    let order = unsafe { Order::new(queue, count, waits, event) }?;
    let buffer = Buffer::find(buffer)?;
    let range = buffer.span(offset, size)?;
    let address = buffer.memory.host_address(range.start)?;
    let mapping = Mapping { address: address as usize, range: range.clone(), writable: flags != CL_MAP_READ };
    lock(&buffer.mappings).push(mapping);
    let discards = flags & CL_MAP_WRITE_INVALIDATE_REGION != 0;
    let work = Work::transfer(move || if discards { Ok(()) } else { buffer.memory.fetch(&range) });
    order.place(CL_COMMAND_MAP_BUFFER, blocking, work).map(|()| address.cast())
}

command!(clEnqueueUnmapMemObject(buffer: cl_mem, address: *mut c_void)
    CL_COMMAND_UNMAP_MEM_OBJECT, CL_FALSE => unmap(buffer, address));

fn unmap(buffer: cl_mem, address: *mut c_void) -> Result<Work> {
    let buffer = Buffer::find(buffer)?;
    let mapping = buffer.end_mapping(address as usize)?;
    Ok(Work::transfer(move || {
        if mapping.writable {
            buffer.memory.send_again(&mapping.range);
        }
        Ok(())
    }))
}
