//! Device drivers: each implements the device contract for one kind of hardware.
//!
//! They know nothing of module files, plans or the compiler.

mod catalog;
pub mod cpu;
pub mod cuda;
mod gpu;
mod hip;
pub mod opencl;
mod package;
#[cfg_attr(not(feature = "wgpu"), path = "wgpu/absent.rs")]
pub mod wgpu;

pub use catalog::{describe, find_library, list, open};
pub use gpu::trial::is_dropped;
