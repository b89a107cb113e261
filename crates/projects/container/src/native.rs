//! The C interface between the board and a container's native library. [`HEADER`] states the contract.

use std::ffi::{c_char, c_int, c_void};

/// The text of `kernway_kernels.h`.
pub const HEADER: &str = include_str!("kernway_kernels.h");

pub const VERSION: u32 = 1;

#[repr(C)]
pub struct Argument {
    pub data: *mut c_void,
    pub size: usize,
}

#[repr(C)]
pub struct Launch {
    pub kernel: *const c_char,
    pub compute_unit: *const c_char,
    pub arguments: *const Argument,
    pub argument_count: usize,
    pub dimensions: usize,
    pub global_offset: [usize; 3],
    pub global_size: [usize; 3],
    pub local_size: [usize; 3],
}

pub type Open = unsafe extern "C" fn(version: u32, error: *mut c_char, error_size: usize) -> c_int;
pub type Announce = unsafe extern "C" fn(queued: i32, waiting: i32);
pub type Run = unsafe extern "C" fn(launch: *const Launch, error: *mut c_char, error_size: usize) -> c_int;
pub type Close = unsafe extern "C" fn();
