//! The OpenCL API as one trait, so that a driver, a layer over it and the system's library all look alike.
//!
//! It knows the calls' signatures, and nothing of what they mean.
#![allow(unsafe_code, non_snake_case, clippy::too_many_arguments, clippy::missing_safety_doc, clippy::unused_unit)]

mod list;
mod native;

pub use std::ffi::{c_char, c_void};

pub use native::Native;
pub use opencl_sys::cl_egl::{CLeglDisplayKHR, CLeglImageKHR, CLeglSyncKHR, cl_egl_image_properties_khr};
pub use opencl_sys::cl_icd::cl_icd_dispatch;
pub use opencl_sys::*;

pub type ContextCallback = Option<unsafe extern "C" fn(*const c_char, *const c_void, usize, *mut c_void)>;
pub type EventCallback = Option<unsafe extern "C" fn(cl_event, cl_int, *mut c_void)>;
/// Given a context, a memory object or a program, and the user's data.
pub type ObjectCallback = Option<unsafe extern "C" fn(*mut c_void, *mut c_void)>;
pub type NativeKernel = Option<unsafe extern "C" fn(*mut c_void)>;
pub type SvmFreeCallback = Option<unsafe extern "C" fn(cl_command_queue, cl_uint, *mut *mut c_void, *mut c_void)>;

/// For `clGetEventInfo`, between layers: the execution status, with no flush and no error counted as reported.
pub const CL_EVENT_STATUS_UNSEEN_KERNWAY: cl_event_info = 0x4B57_0000;
/// For `clGetEventInfo`, between layers: the name of the compute unit that ran a kernel.
pub const CL_EVENT_COMPUTE_UNIT_KERNWAY: cl_event_info = 0x4B57_0001;

macro_rules! declare {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty $(| $error:ident)?;)*) => {
        /// A call that is not overridden goes to [`Calls::below`], or fails with `CL_INVALID_OPERATION`.
        ///
        /// # Safety
        /// Each call asks of its arguments what the OpenCL specification asks.
        pub trait Calls: Sync {
            fn below(&self) -> Option<&dyn Calls> {
                None
            }

            $(unsafe fn $name(&self, $($argument: $type),*) -> $result {
                // SAFETY: the arguments are passed on unchanged, under the same contract.
                unsafe {
                    match self.below() {
                        Some(below) => below.$name($($argument),*),
                        None => fail(CL_INVALID_OPERATION, &[$($error)?]),
                    }
                }
            })*
        }
    };
}
for_each_call!(declare);

/// What an OpenCL call returns.
pub trait Outcome {
    fn failure(code: cl_int) -> Self;
}

impl Outcome for cl_int {
    fn failure(code: cl_int) -> cl_int {
        code
    }
}

impl Outcome for *mut c_void {
    fn failure(_: cl_int) -> *mut c_void {
        std::ptr::null_mut()
    }
}

impl Outcome for () {
    fn failure(_: cl_int) {}
}

/// Fails a call with `code`, which goes to its error argument if it has one.
///
/// # Safety
/// The pointer, if any, is null or writable.
pub unsafe fn fail<R: Outcome>(code: cl_int, error_argument: &[*mut cl_int]) -> R {
    // SAFETY: the caller's promise.
    if let Some(error) = error_argument.first().and_then(|error| unsafe { error.as_mut() }) {
        *error = code;
    }
    R::failure(code)
}
