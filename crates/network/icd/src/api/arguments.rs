//! Reading what C passes, and writing what it gets back.

use std::ffi::CStr;
use std::sync::Arc;

use kernway_calls::*;

use crate::core::Result;
use crate::core::command::Command;
use crate::core::context::Context;
use crate::core::event::Event;
use crate::core::handle::{self, Object};
use crate::core::queue::Queue;
use crate::core::recording::Recording;

pub fn require(condition: bool, error: cl_int) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}

/// Writes an optional result.
pub unsafe fn put<T>(place: *mut T, value: T) {
    if !place.is_null() {
        // SAFETY: the caller's promise.
        unsafe { place.write_unaligned(value) }
    }
}

/// An array, which is null exactly if it is empty.
pub unsafe fn array<'a, T>(first: *const T, count: cl_uint, error: cl_int) -> Result<&'a [T]> {
    require(first.is_null() == (count == 0), error)?;
    // SAFETY: the caller's promise.
    Ok(if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count as usize) } })
}

/// Bytes that are neither null nor empty.
pub unsafe fn bytes<'a, T>(first: *const T, size: usize, error: cl_int) -> Result<&'a [u8]> {
    require(!first.is_null() && size > 0 && size <= isize::MAX as usize, error)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(first.cast(), size) })
}

pub unsafe fn text<'a>(first: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!first.is_null()).then(|| unsafe { CStr::from_ptr(first) }.to_bytes())
}

/// An origin or a region.
pub unsafe fn three(first: *const usize) -> Result<[usize; 3]> {
    // SAFETY: the caller's promise.
    unsafe { first.cast::<[usize; 3]>().as_ref() }.copied().ok_or(CL_INVALID_VALUE)
}

pub fn objects<T: Object>(handles: &[*mut c_void]) -> Result<Vec<Arc<T>>> {
    handles.iter().map(|&one| handle::get(one)).collect()
}

/// Names and values with the zero that ends them, or nothing for null. No name may come twice.
pub unsafe fn properties<T: Copy + Default + PartialEq>(first: *const T, error: cl_int) -> Result<Vec<T>> {
    let mut list = Vec::new();
    while !first.is_null() {
        // SAFETY: the list has not ended yet.
        let next = |list: &[T]| unsafe { first.add(list.len()).read() };
        let name = next(&list);
        require(!list.iter().step_by(2).any(|&earlier| earlier == name), error)?;
        list.push(name);
        if name == T::default() {
            break;
        }
        list.push(next(&list));
    }
    Ok(list)
}

/// Fills as much of a caller's array as it has room for, and tells how many there are.
pub unsafe fn put_list<T>(items: impl ExactSizeIterator<Item = T>, room: cl_uint, first: *mut T, count: *mut cl_uint) {
    // SAFETY: the caller's promise.
    unsafe {
        put(count, items.len() as cl_uint);
        if !first.is_null() {
            items.take(room as usize).enumerate().for_each(|(index, item)| first.add(index).write(item));
        }
    }
}

/// A pointer that is only handed back to the program, on whichever thread.
#[derive(Clone, Copy)]
pub struct Opaque(usize);

impl Opaque {
    pub fn new(pointer: *mut c_void) -> Opaque {
        Opaque(pointer.expose_provenance())
    }

    pub fn get(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

/// A callback for an object's end.
pub unsafe fn destructor(
    object: *mut c_void,
    callback: ObjectCallback,
    data: *mut c_void,
) -> Result<impl FnOnce() + Send> {
    let (callback, object, data) = (callback.ok_or(CL_INVALID_VALUE)?, Opaque::new(object), Opaque::new(data));
    // SAFETY: the program gave this function for these arguments.
    Ok(move || unsafe { callback(object.get(), data.get()) })
}

/// A command's wait list, and the place for its own event.
pub struct Events {
    count: cl_uint,
    list: *const cl_event,
    event: *mut cl_event,
    /// Takes the command in place of its queue.
    recording: Option<Arc<Recording>>,
}

impl Events {
    pub unsafe fn new(count: cl_uint, list: *const cl_event, event: *mut cl_event) -> Events {
        Events { count, list, event, recording: None }
    }

    pub fn recorded_in(recording: Arc<Recording>) -> Events {
        Events { count: 0, list: std::ptr::null(), event: std::ptr::null_mut(), recording: Some(recording) }
    }

    pub fn wait_list(&self, context: &Arc<Context>) -> Result<Vec<Arc<Event>>> {
        // SAFETY: promised to `new`.
        let handles = unsafe { array(self.list, self.count, CL_INVALID_EVENT_WAIT_LIST) }?;
        let events = objects::<Event>(handles).map_err(|_| CL_INVALID_EVENT_WAIT_LIST)?;
        require(events.iter().all(|event| Arc::ptr_eq(&event.context, context)), CL_INVALID_CONTEXT)?;
        Ok(events)
    }

    pub fn give(self, event: Arc<Event>) {
        if !self.event.is_null() {
            // SAFETY: promised to `new`.
            unsafe { put(self.event, handle::give(event)) }
        }
    }

    pub fn enqueue(self, queue: &Arc<Queue>, kind: cl_command_type, command: Command, blocking: cl_bool) -> Result<()> {
        if let Some(recording) = &self.recording {
            return recording.add(command);
        }
        let after = self.wait_list(&queue.context)?;
        self.give(queue.enqueue(kind, command, &after, blocking != CL_FALSE)?);
        Ok(())
    }
}
