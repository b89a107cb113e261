//! Answers to queries.

use bytemuck::NoUninit;
use kernway_calls::*;

use super::put;
use crate::{Result, require};

pub struct Info(Vec<u8>);

impl Info {
    pub fn of<T: NoUninit>(value: T) -> Self {
        Self::list([value])
    }

    pub fn count(count: usize) -> Self {
        Self::of(count as cl_uint)
    }

    pub fn list<T: NoUninit>(values: impl IntoIterator<Item = T>) -> Self {
        Self(bytemuck::cast_slice(&Vec::from_iter(values)).to_vec())
    }

    pub fn text(text: &str) -> Self {
        Self::list(text.bytes().chain([0]))
    }

    /// # Safety
    /// `place` is null or has `room` bytes, and `size` is null or writable.
    pub unsafe fn reply(self, room: usize, place: *mut c_void, size: *mut usize) -> Result {
        require(place.is_null() || room >= self.0.len(), CL_INVALID_VALUE)?;
        // SAFETY: the caller's promise, and the answer fits.
        unsafe {
            put(size, self.0.len());
            if !place.is_null() {
                place.cast::<u8>().copy_from_nonoverlapping(self.0.as_ptr(), self.0.len());
            }
        }
        Ok(())
    }
}

/// Defines a query call from its leading arguments and an expression that gives the [`Info`].
macro_rules! query {
    ($call:ident($($argument:ident: $type:ty),*) => $answer:expr) => {
        pub unsafe fn $call($($argument: $type,)* room: usize, place: *mut c_void, size: *mut usize) -> Result {
            let answer: Result<Info> = $answer;
            // SAFETY: the call's contract.
            unsafe { answer?.reply(room, place, size) }
        }
    };
}
pub(super) use query;
