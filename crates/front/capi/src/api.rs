//! The exported functions. Each checks what C gave it, and leaves the work to the safe core.
//!
//! Their comments become the header's. All share one condition of safety: a pointer is null or is what it claims.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{mem, ptr};

use kernway_base::Tensor;
use kernway_cpu::MAX_THREADS;
use kernway_module::Module;

use crate::failure::{Failure, Result, Status, guard, last_message, status_of};
use crate::outputs::Outputs;
use crate::port::Port;
use crate::session::{Cache, Session};
use crate::view::{View, dtype_of, slice, text};

/// A flag for opening: do not read the weights to compare them with their checksum.
pub const KERNWAY_TRUST_WEIGHTS: u32 = 1;

/// This library's version, such as "1.2.3".
#[unsafe(no_mangle)]
pub extern "C" fn kernway_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The cause of this thread's last failure, for people. It lasts until the next, and is empty before the first.
#[unsafe(no_mangle)]
pub extern "C" fn kernway_last_error() -> *const c_char {
    last_message()
}

/// The bytes in one element of a `kernway_type`, or 0 for any other number.
#[unsafe(no_mangle)]
pub extern "C" fn kernway_type_size(dtype: u32) -> usize {
    dtype_of(dtype).map_or(0, |dtype| dtype.size())
}

/// Maps a module file, which must not change in place while the session lasts. A module is native code: trust it as
/// you would a program.
///
/// `threads` counts the caller; 0 means one for each core that the process may use. `flags` is 0 or
/// `KERNWAY_TRUST_WEIGHTS`. After a failure `*session` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernway_open(
    path: *const c_char,
    threads: usize,
    flags: u32,
    session: *mut *mut Session,
) -> Status {
    // SAFETY: the pointers are what they claim.
    unsafe {
        let path = || text(path, "path").map(CStr::to_bytes).map(OsStr::from_bytes);
        create(session, "session", || load(|| Ok(Module::open(path()?)?), threads, flags))
    }
}

/// Like `kernway_open`, from the contents of a module file. They are copied, and may be freed at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernway_open_memory(
    data: *const c_void,
    bytes: usize,
    threads: usize,
    flags: u32,
    session: *mut *mut Session,
) -> Status {
    // SAFETY: the pointers are what they claim.
    unsafe {
        let data = || slice(data.cast(), bytes, "data");
        create(session, "session", || load(|| Ok(Module::from_bytes(data()?)?), threads, flags))
    }
}

/// Stops the session's threads and frees it. No run of it may be in progress. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn kernway_close(session: Option<Box<Session>>) {
    free(session);
}

/// The one of the module's targets that was chosen, such as "x86-64-v3".
#[unsafe(no_mangle)]
pub extern "C" fn kernway_target(session: Option<&Session>) -> *const c_char {
    guard(|| Ok(given(session, "session")?.target.as_ptr())).unwrap_or(ptr::null())
}

#[unsafe(no_mangle)]
pub extern "C" fn kernway_input_count(session: Option<&Session>) -> usize {
    guard(|| Ok(given(session, "session")?.inputs.len())).unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn kernway_input(session: Option<&Session>, index: usize) -> Option<&Port> {
    guard(|| Ok(&element(&given(session, "session")?.inputs, index, "input")?.port)).ok()
}

#[unsafe(no_mangle)]
pub extern "C" fn kernway_output_count(session: Option<&Session>) -> usize {
    guard(|| Ok(given(session, "session")?.outputs.len())).unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn kernway_output(session: Option<&Session>, index: usize) -> Option<&Port> {
    guard(|| Ok(&element(&given(session, "session")?.outputs, index, "output")?.port)).ok()
}

/// Runs the model on `count` inputs in any order. They are copied first, so they may point into `outputs`.
///
/// What `outputs` held is replaced, and after a failure it holds nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernway_run(
    session: Option<&Session>,
    inputs: *const View,
    count: usize,
    outputs: Option<&mut Outputs>,
) -> Status {
    // SAFETY: the pointers are what they claim.
    status_of(|| unsafe { run(session, Ok(None), inputs, count, outputs) })
}

/// Holds nothing until a run fills it. It may serve any session, and outlast it.
#[unsafe(no_mangle)]
pub extern "C" fn kernway_outputs_new() -> Box<Outputs> {
    Box::default()
}

/// NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn kernway_outputs_free(outputs: Option<Box<Outputs>>) {
    free(outputs);
}

/// How many tensors the run gave: one for each output, unless some are sequences or optional.
#[unsafe(no_mangle)]
pub extern "C" fn kernway_outputs_count(outputs: Option<&Outputs>) -> usize {
    guard(|| Ok(given(outputs, "outputs")?.views.len())).unwrap_or(0)
}

/// A result, in the model's order. It lasts until `outputs` is given to another run, or freed.
#[unsafe(no_mangle)]
pub extern "C" fn kernway_outputs_at(outputs: Option<&Outputs>, index: usize) -> Option<&View> {
    guard(|| element(&given(outputs, "outputs")?.views, index, "output")).ok()
}

/// Like `kernway_outputs_at`, by name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernway_outputs_find(outputs: Option<&Outputs>, name: *const c_char) -> Option<&View> {
    // SAFETY: the pointers are what they claim.
    guard(|| given(outputs, "outputs")?.find(unsafe { text(name, "name") }?)).ok()
}

/// An empty cache with room for `capacity` positions, which grows, for a module compiled with `--keep-cache`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernway_cache_new(
    session: Option<&Session>,
    capacity: usize,
    cache: *mut *mut Cache,
) -> Status {
    // SAFETY: the pointers are what they claim.
    unsafe { create(cache, "cache", || given(session, "session")?.cache(capacity)) }
}

/// NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn kernway_cache_free(cache: Option<Box<Cache>>) {
    free(cache);
}

/// How many positions of each sequence it holds.
#[unsafe(no_mangle)]
pub extern "C" fn kernway_cache_positions(cache: Option<&Cache>) -> usize {
    guard(|| Ok(given(cache, "cache")?.held.positions())).unwrap_or(0)
}

/// Forgets all but the first `positions`.
#[unsafe(no_mangle)]
pub extern "C" fn kernway_cache_truncate(cache: Option<&mut Cache>, positions: usize) -> Status {
    status_of(|| given(cache, "cache").map(|cache| cache.held.truncate(positions)))
}

/// Like `kernway_run`, with `cache` as the past, to which it adds this run's positions unless it fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernway_run_cached(
    session: Option<&Session>,
    cache: Option<&mut Cache>,
    inputs: *const View,
    count: usize,
    outputs: Option<&mut Outputs>,
) -> Status {
    // SAFETY: the pointers are what they claim.
    status_of(|| unsafe { run(session, given(cache, "cache").map(Some), inputs, count, outputs) })
}

fn given<T>(pointer: Option<T>, what: &str) -> Result<T> {
    pointer.ok_or_else(|| Failure::null(what))
}

fn element<'a, T>(list: &'a [T], index: usize, what: &str) -> Result<&'a T> {
    list.get(index).ok_or_else(|| Failure::argument(format!("there is no {what} {index}: the count is {}", list.len())))
}

fn free<T>(object: T) {
    status_of(|| {
        drop(object);
        Ok(())
    });
}

fn load(read: impl FnOnce() -> Result<Module>, threads: usize, flags: u32) -> Result<Session> {
    if flags & !KERNWAY_TRUST_WEIGHTS != 0 {
        return Err(Failure::argument(format!("flags is {flags:#x}; pass 0 or KERNWAY_TRUST_WEIGHTS")));
    }
    if threads > MAX_THREADS {
        return Err(Failure::argument(format!("threads is {threads}; pass 0, or at most {MAX_THREADS}")));
    }
    let module = read()?;
    if flags & KERNWAY_TRUST_WEIGHTS == 0 {
        module.verify_weights()?;
    }
    Session::load(&module, Some(threads).filter(|threads| *threads > 0))
}

/// Stores in `place` a new object, or null.
///
/// # Safety
/// `place` must be null or writable.
unsafe fn create<T>(place: *mut *mut T, what: &str, make: impl FnOnce() -> Result<T>) -> Status {
    status_of(|| {
        // SAFETY: the caller's promise. What is there need not be initialised.
        let place = given(unsafe { place.cast::<mem::MaybeUninit<*mut T>>().as_mut() }, what)?;
        place.write(ptr::null_mut());
        place.write(Box::into_raw(Box::new(make()?)));
        Ok(())
    })
}

/// # Safety
/// `inputs` must be null or point to `count` tensors, whose own pointers are what they claim.
unsafe fn run(
    session: Option<&Session>,
    cache: Result<Option<&mut Cache>>,
    inputs: *const View,
    count: usize,
    outputs: Option<&mut Outputs>,
) -> Result<()> {
    let outputs = given(outputs, "outputs")?;
    let mut copies = mem::take(&mut outputs.inputs);
    let copy_and_run = || {
        let (session, cache) = (given(session, "session")?, cache?);
        copies.truncate(count);
        // SAFETY: the caller's promise. Nothing that the inputs may point into changes until all are copied.
        for (index, input) in unsafe { slice(inputs, count, "inputs") }?.iter().enumerate() {
            if index == copies.len() {
                copies.push((String::new(), Tensor::scalar(0u8)));
            }
            // SAFETY: as above.
            unsafe { input.copy_to(&mut copies[index]) }?;
        }
        // Even a panic must leave no view of a tensor that is gone.
        outputs.views.clear();
        session.run_with(cache, &copies, outputs)
    };
    let result = copy_and_run();
    outputs.inputs = copies;
    result.inspect_err(|_| outputs.clear())
}
