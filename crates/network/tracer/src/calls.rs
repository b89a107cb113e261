//! The outer layer: the time and the result of every call.
#![allow(unsafe_code, non_snake_case, clippy::unused_unit)]

use std::cell::Cell;

use kernway_calls::*;

use crate::format::Record;
use crate::log;

pub struct Timed(pub &'static dyn Calls);

thread_local!(static IS_UNRECORDED: Cell<bool> = const { Cell::new(false) });

/// Records a call of an extension. If it is built on other calls, their commands are recorded, but they are not.
pub fn extension_call<T>(name: &str, call: impl FnOnce() -> Result<T, cl_int>) -> Result<T, cl_int> {
    let start_ns = log::now_ns();
    let result = unrecorded(call);
    record(name, start_ns, result.as_ref().err().copied().unwrap_or(CL_SUCCESS));
    result
}

/// For calls that are not the program's.
pub fn unrecorded<T>(calls: impl FnOnce() -> T) -> T {
    let was_unrecorded = IS_UNRECORDED.replace(true);
    let result = calls();
    IS_UNRECORDED.set(was_unrecorded);
    result
}

fn record(name: &str, start_ns: u64, code: cl_int) {
    if !IS_UNRECORDED.get() {
        let duration_ns = log::now_ns() - start_ns;
        log::append(&Record::Call { name, thread: log::thread_number(), start_ns, duration_ns, code });
    }
}

/// The error code in what a call returns, if that is where the call puts it.
trait Returned {
    fn code(&self) -> cl_int {
        CL_SUCCESS
    }
}

impl Returned for cl_int {
    fn code(&self) -> cl_int {
        *self
    }
}

impl Returned for *mut c_void {}
impl Returned for () {}

macro_rules! time {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty $(| $error:ident)?;)*) => {
        impl Calls for Timed {
            $(unsafe fn $name(&self, $($argument: $type),*) -> $result {
                $(let mut unwanted = CL_SUCCESS;
                let $error = if $error.is_null() { &raw mut unwanted } else { $error };)?
                let start_ns = log::now_ns();
                // SAFETY: the same contract, and the error argument is readable because it is writable.
                unsafe {
                    let result = self.0.$name($($argument),*);
                    record(stringify!($name), start_ns, result.code() $(| *$error)?);
                    result
                }
            })*
        }
    };
}
for_each_call!(time);
