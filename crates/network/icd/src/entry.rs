//! The ways in: the exported functions, and the dispatch table that an ICD loader finds at the start of each object.
#![allow(unsafe_code, non_snake_case, clippy::unused_unit)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use kernway_calls::*;

/// Makes a call, and keeps a panic from reaching C.
///
/// # Safety
/// The call's error argument, if it has one, is null or writable.
pub unsafe fn guard<R: Outcome>(error_argument: &[*mut cl_int], call: impl FnOnce(&dyn Calls) -> R) -> R {
    // SAFETY: the caller's promise.
    catch_unwind(AssertUnwindSafe(|| call(crate::stack())))
        .unwrap_or_else(|_| unsafe { fail(CL_OUT_OF_RESOURCES, error_argument) })
}

macro_rules! enter {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty $(| $error:ident)?;)*) => {
        // The table must not hold the exported names: in a program with a loader they resolve to the loader's own.
        $(unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the program owes its arguments what the specification asks.
            unsafe { guard(&[$($error)?], |calls| calls.$name($($argument),*)) }
        })*

        mod exported {
            use kernway_calls::*;

            $(#[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> $result {
                // SAFETY: the same contract.
                unsafe { super::$name($($argument),*) }
            })*
        }

        pub fn dispatch_table() -> &'static cl_icd_dispatch {
            // SAFETY: every slot is an optional function or an integer, so zero is valid for those left empty.
            static TABLE: cl_icd_dispatch = cl_icd_dispatch { $($name: Some($name),)* ..unsafe { std::mem::zeroed() } };
            &TABLE
        }
    };
}
for_each_call!(enter);
