//! Kernels are compiled, linked and run: the native library through its C interface, and OpenCL C on the system's driver.

mod card;
mod deadlocks;
mod device;
mod hls;
mod linking;
mod messages;
mod opencl;
#[path = "../../../../../tests/skip.rs"]
mod skip;
mod streams;
mod workshop;
