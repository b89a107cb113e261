//! The patterns of calling the node's own driver.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use kernway_calls::*;
use kernway_wire::opencl::objects::Info;

pub type Result<T> = std::result::Result<T, cl_int>;

/// A handle of the driver's.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Raw(pub *mut c_void);

// SAFETY: OpenCL lets any thread use any object. The exception is a kernel's arguments, which `Kernel` locks.
unsafe impl Send for Raw {}
// SAFETY: as above.
unsafe impl Sync for Raw {}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn check(code: cl_int) -> Result<()> {
    if code == CL_SUCCESS { Ok(()) } else { Err(code) }
}

/// Makes a call that returns an object and takes a place for its error.
pub fn create(call: impl FnOnce(*mut cl_int) -> *mut c_void) -> Result<Raw> {
    let mut code = CL_SUCCESS;
    let made = call(&mut code);
    check(code)?;
    if made.is_null() { Err(CL_OUT_OF_RESOURCES) } else { Ok(Raw(made)) }
}

/// Makes a `clGet*Info` call, given its last three arguments.
pub fn query(call: impl Fn(usize, *mut c_void, *mut usize) -> cl_int) -> Result<Vec<u8>> {
    let mut size = 0;
    check(call(0, null_mut(), &mut size))?;
    let mut bytes = vec![0u8; size];
    if size > 0 {
        check(call(size, bytes.as_mut_ptr().cast(), null_mut()))?;
    }
    Ok(bytes)
}

/// Makes a `clGet*Info` call for each of `names`, and keeps the answers that there are.
pub fn query_each(
    names: impl IntoIterator<Item = u32>,
    call: impl Fn(u32, usize, *mut c_void, *mut usize) -> cl_int,
) -> Info {
    let answer = |name| Some((name, query(|room, value, size| call(name, room, value, size)).ok()?.into()));
    names.into_iter().filter_map(answer).collect()
}

/// Makes a call that lists things, given its room, its array and its place for the count.
pub fn list<T: Clone>(empty: T, call: impl Fn(cl_uint, *mut T, *mut cl_uint) -> cl_int) -> Result<Vec<T>> {
    let mut count = 0;
    check(call(0, null_mut(), &mut count))?;
    let mut items = vec![empty; count as usize];
    if count > 0 {
        check(call(count, items.as_mut_ptr(), null_mut()))?;
    }
    Ok(items)
}
