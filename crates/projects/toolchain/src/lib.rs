//! Compiling and linking accelerator kernels for emulation.
