//! The driver for Vulkan and Metal devices, through wgpu.
