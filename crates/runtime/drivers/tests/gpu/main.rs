//! The GPU drivers, with small kernels written for the purpose. CUDA's tests need a GPU and `nvcc`.

mod contract;
mod cuda;
mod opencl;
#[path = "../../../../../tests/skip.rs"]
mod skip;
mod support;
