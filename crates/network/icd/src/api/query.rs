//! Answering `clGet*Info` calls.

use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::objects::Info;

use super::arguments::{put, require};
use crate::core::Result;
use crate::core::handle::{self, Object};

/// Where the answer goes.
pub struct Query {
    room: usize,
    value: *mut c_void,
    size: *mut usize,
}

/// A type with no padding.
pub trait Plain: Copy {}
impl Plain for u8 {}
impl Plain for i32 {}
impl Plain for u32 {}
impl Plain for u64 {}
impl Plain for isize {}
impl Plain for usize {}
impl Plain for *mut c_void {}

impl Query {
    pub unsafe fn new(room: usize, value: *mut c_void, size: *mut usize) -> Query {
        Query { room, value, size }
    }

    /// None if only the size is asked for.
    pub fn room(&self) -> Option<usize> {
        (!self.value.is_null()).then_some(self.room)
    }

    pub fn list<T: Plain>(self, items: &[T]) -> Result<()> {
        let size = size_of_val(items);
        if let Some(room) = self.room() {
            require(room >= size, CL_INVALID_VALUE)?;
            // SAFETY: `new` was promised this room.
            unsafe { self.value.cast::<u8>().copy_from_nonoverlapping(items.as_ptr().cast(), size) };
        }
        // SAFETY: promised to `new`.
        unsafe { put(self.size, size) };
        Ok(())
    }

    pub fn one<T: Plain>(self, value: T) -> Result<()> {
        self.list(&[value])
    }

    pub fn flag(self, value: bool) -> Result<()> {
        self.one(cl_bool::from(value))
    }

    pub fn text(self, text: impl AsRef<[u8]>) -> Result<()> {
        self.list(&[text.as_ref(), b"\0"].concat())
    }

    pub fn object<T: Object>(self, object: &Arc<T>) -> Result<()> {
        self.one(handle::peek(object))
    }

    pub fn optional<T: Object>(self, object: Option<&Arc<T>>) -> Result<()> {
        self.one(object.map_or(std::ptr::null_mut(), handle::peek))
    }

    pub fn objects<T: Object>(self, objects: &[Arc<T>]) -> Result<()> {
        self.list(&objects.iter().map(handle::peek).collect::<Vec<_>>())
    }

    pub fn references<T: Object>(self, object: &Arc<T>) -> Result<()> {
        // An object that only others hold still has a reference.
        self.one(object.handle().references().max(1))
    }

    /// What the node's driver answered.
    pub fn forward(self, info: &Info, name: cl_uint) -> Result<()> {
        self.list(info.get(&name).ok_or(CL_INVALID_VALUE)?)
    }

    /// For the one query whose value is an input too: an array of `count` places to write to.
    pub fn places(self, count: usize) -> Result<Vec<*mut u8>> {
        let size = count * size_of::<*mut u8>();
        require(self.room().is_none_or(|room| room >= size), CL_INVALID_VALUE)?;
        // SAFETY: promised to `new`.
        unsafe {
            put(self.size, size);
            let read = |index| self.value.cast::<*mut u8>().add(index).read_unaligned();
            Ok(if self.value.is_null() { Vec::new() } else { (0..count).map(read).collect() })
        }
    }
}
