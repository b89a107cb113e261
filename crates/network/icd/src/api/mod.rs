//! The calls as C makes them. Each checks its arguments, with the specification's error codes, and hands on to `core`.
//!
//! A call is the function of its own name in one of the modules here. It takes the same arguments, except that an info
//! query's last three come as a [`Query`] and a command's as [`Events`], and that its error is returned.
//!
//! # Safety
//! Handles may be anything. Every other pointer must be null, or as the specification describes it.
#![allow(unsafe_code, non_snake_case, clippy::too_many_arguments, clippy::unused_unit)]

mod arguments;
mod buffer;
mod collectives;
mod context;
mod device;
mod event;
mod extensions;
mod image;
mod image_shape;
mod kernel;
mod launch;
mod nodes;
mod platform;
mod program;
mod query;
mod queue;
mod recording;
mod rectangle;
mod sampler;
mod transfer;

use kernway_calls::*;

use crate::core::Result;
use arguments::Events;
use query::Query;

mod present {
    pub use super::{buffer::*, context::*, device::*, event::*, extensions::*, image::*, kernel::*, launch::*};
    pub use super::{platform::*, program::*, queue::*, rectangle::*, sampler::*, transfer::*};
}

pub struct Driver;

/// Turns a C call's arguments into its function's. Each name comes twice: once to be matched, and once to be used.
macro_rules! call {
    ($function:ident($($done:expr),*) $(errcode_ret $_error:ident)?) => { $function($($done),*) };
    ($function:ident($($done:expr),*) param_value_size $room:ident $_a:ident $value:ident param_value_size_ret $size:ident) => {
        $function($($done,)* Query::new($room, $value, $size))
    };
    ($function:ident($($done:expr),*) num_events_in_wait_list $count:ident $_a:ident $list:ident event $event:ident $($rest:ident)*) => {
        call!($function($($done,)* Events::new($count, $list, $event)) $($rest)*)
    };
    ($function:ident($($done:expr),*) $_name:ident $argument:ident $($rest:ident)*) => {
        call!($function($($done,)* $argument) $($rest)*)
    };
}

/// Stands in for a call with no function: those of SVM, pipes, native kernels, device-side queues and graphics sharing.
macro_rules! absent {
    ($name:ident -> $result:ty; $($done:ident)*; $(errcode_ret)?) => {
        #[allow(dead_code)]
        fn $name($(_: absent!(@any $done)),*) -> Result<$result> {
            Err(CL_INVALID_OPERATION)
        }
    };
    (@any $_name:ident) => { impl Sized };
    ($name:ident -> $result:ty; $($done:ident)*; param_value_size $_value:ident param_value_size_ret) => {
        absent!($name -> $result; $($done)* query;);
    };
    ($name:ident -> $result:ty; $($done:ident)*; num_events_in_wait_list $_list:ident event $($rest:ident)*) => {
        absent!($name -> $result; $($done)* events; $($rest)*);
    };
    ($name:ident -> $result:ty; $($done:ident)*; $argument:ident $($rest:ident)*) => {
        absent!($name -> $result; $($done)* $argument; $($rest)*);
    };
}

macro_rules! implement {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty $(| $error:ident)?;)*) => {
        impl Calls for Driver {
            $(unsafe fn $name(&self, $($argument: $type),*) -> $result {
                absent!($name -> $result;; $($argument)*);
                // SAFETY: the functions ask no more of their arguments than the specification does.
                unsafe {
                    #[allow(unused_imports)]
                    use present::*;
                    finish(stringify!($name), call!($name() $($argument $argument)*), &[$($error)?])
                }
            })*
        }
    };
}
for_each_call!(implement);

/// What a function gives when it succeeds, as C gets it.
trait Success<R> {
    /// With the code for the call's error argument.
    fn for_c(self) -> (R, cl_int);
}

impl<R> Success<R> for R {
    fn for_c(self) -> (R, cl_int) {
        (self, CL_SUCCESS)
    }
}

impl Success<cl_int> for () {
    fn for_c(self) -> (cl_int, cl_int) {
        (CL_SUCCESS, CL_SUCCESS)
    }
}

/// An object that is given even with an error.
impl Success<*mut c_void> for (*mut c_void, cl_int) {
    fn for_c(self) -> (*mut c_void, cl_int) {
        self
    }
}

unsafe fn finish<R: Outcome>(name: &str, result: Result<impl Success<R>>, error_argument: &[*mut cl_int]) -> R {
    let (value, code) = result.map_or_else(|code| (R::failure(code), code), Success::for_c);
    if code != CL_SUCCESS {
        crate::core::log::debug(format_args!("{name} gives error {code}"));
    }
    // SAFETY: the caller's error argument is null or writable.
    error_argument.iter().for_each(|&error| unsafe { arguments::put(error, code) });
    value
}
