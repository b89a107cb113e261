//! The calls. Each one checks and unpacks the program's pointers, and leaves the rest to the safe code beside it.
//!
//! # Safety
//! Each function named for a call asks of its arguments what the OpenCL specification asks.
#![allow(unsafe_code, non_snake_case, clippy::too_many_arguments, clippy::unused_unit)]

mod buffers;
mod devices;
mod extensions;
mod info;
mod kernels;
mod programs;
mod queues;
mod transfers;

use kernway_calls::*;

use crate::{Result, require};

pub struct Board;

mod offered {
    pub use super::buffers::*;
    pub use super::devices::*;
    pub use super::extensions::*;
    pub use super::kernels::*;
    pub use super::programs::*;
    pub use super::queues::*;
    pub use super::transfers::*;
}

macro_rules! answer {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty $(| $error:ident)?;)*) => {
        $(#[allow(dead_code, reason = "a function of the same name in `offered` hides it")]
        unsafe fn $name($(_: $type),*) -> Result<<$result as Returned>::Value> {
            Err(crate::complain(CL_INVALID_OPERATION, concat!("the emulated board has no ", stringify!($name))))
        })*

        impl Calls for Board {
            $(unsafe fn $name(&self, $($argument: $type),*) -> $result {
                #[allow(unused_imports)]
                use offered::*;
                // SAFETY: the arguments are passed on under the same contract, by which the error is null or writable.
                unsafe {
                    match $name($($argument),*) {
                        Ok(value) => {
                            $(put($error, CL_SUCCESS);)?
                            Returned::success(value)
                        }
                        Err(code) => fail(code, &[$($error)?]),
                    }
                }
            })*
        }
    };
}
for_each_call!(answer);

/// What a call returns, made from what its function here gives.
trait Returned {
    type Value;

    fn success(value: Self::Value) -> Self;
}

impl Returned for cl_int {
    type Value = ();

    fn success((): ()) -> Self {
        CL_SUCCESS
    }
}

impl Returned for *mut c_void {
    type Value = Self;

    fn success(value: Self) -> Self {
        value
    }
}

impl Returned for () {
    type Value = ();

    fn success((): ()) {}
}

/// The retain and release calls of one kind of object.
macro_rules! counted {
    ($kind:ty, $retain:ident, $release:ident) => {
        pub fn $retain(handle: *mut c_void) -> Result {
            <$kind>::retain(handle)
        }

        pub fn $release(handle: *mut c_void) -> Result {
            <$kind>::release(handle)
        }
    };
}
use counted;

/// # Safety
/// `place` is null or writable.
unsafe fn put<T>(place: *mut T, value: T) {
    if !place.is_null() {
        // SAFETY: the caller's promise.
        unsafe { place.write_unaligned(value) }
    }
}

/// A list that the program passed, which must not be empty.
///
/// # Safety
/// `items` is null or holds `count` items.
unsafe fn list<'a, T>(count: cl_uint, items: *const T) -> Result<&'a [T]> {
    require(count > 0 && !items.is_null(), CL_INVALID_VALUE)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(items, count as usize) })
}

/// The names and values of a list that ends with a zero.
///
/// # Safety
/// `list` is null or such a list.
unsafe fn pairs<T: Copy + Default + PartialEq>(list: *const T) -> Vec<[T; 2]> {
    // SAFETY: the caller's promise; each name has a value.
    let pair =
        |at| unsafe { (!list.is_null() && *list.add(at) != T::default()).then(|| [*list.add(at), *list.add(at + 1)]) };
    (0..).step_by(2).map_while(pair).collect()
}

/// Gives the program as many handles as it has room for, and their full count.
///
/// # Safety
/// `place` is null or has room for `room` handles, and `count` is null or writable.
unsafe fn give(
    handles: impl ExactSizeIterator<Item = *mut c_void>,
    room: cl_uint,
    place: *mut *mut c_void,
    count: *mut cl_uint,
) -> Result {
    require(if place.is_null() { !count.is_null() } else { room > 0 }, CL_INVALID_VALUE)?;
    let room = if place.is_null() { 0 } else { room as usize };
    // SAFETY: the caller's promise.
    unsafe {
        put(count, handles.len() as cl_uint);
        handles.take(room).enumerate().for_each(|(index, handle)| put(place.add(index), handle));
    }
    Ok(())
}

/// # Safety
/// `text` is null or terminated.
unsafe fn text(text: *const c_char) -> Result<String> {
    require(!text.is_null(), CL_INVALID_VALUE)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::ffi::CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
