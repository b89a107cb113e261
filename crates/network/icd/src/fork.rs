//! A child of `fork` has none of the driver's threads, and shares its parent's links. So its calls fail, and touch nothing.
#![allow(unsafe_code, non_snake_case)]

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use kernway_calls::*;

use crate::core::{log, platform};

static IS_CHILD: AtomicBool = AtomicBool::new(false);

pub struct Child;

pub fn watch() {
    extern "C" fn in_child() {
        IS_CHILD.store(platform::has_connected(), Ordering::Relaxed);
    }
    // SAFETY: the handler touches only atomics, and the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// False in a child whose parent had not yet asked for devices.
pub fn is_child() -> bool {
    IS_CHILD.load(Ordering::Relaxed)
}

/// Destructors release the parent's objects when the child exits.
macro_rules! succeed {
    ($($name:ident),*) => {
        $(unsafe fn $name(&self, _: *mut c_void) -> cl_int {
            CL_SUCCESS
        })*
    };
}

impl Calls for Child {
    fn below(&self) -> Option<&dyn Calls> {
        static SAID: Once = Once::new();
        SAID.call_once(|| {
            log::error("OpenCL cannot be used after fork; fork before the first call, or exec in the child")
        });
        None
    }

    succeed!(clReleaseDevice, clReleaseContext, clReleaseCommandQueue, clReleaseMemObject);
    succeed!(clReleaseSampler, clReleaseProgram, clReleaseKernel, clReleaseEvent);
}
