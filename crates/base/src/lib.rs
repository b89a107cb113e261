//! What every layer shares: element types, symbolic dimensions, host tensors, targets, trace events, and where and how
//! files are written.
//!
//! It knows nothing of graphs, kernels, file formats or devices.

mod atomic_write;
mod cost;
mod dim;
mod dtype;
mod folders;
mod gpu_kernel;
mod interrupt;
mod library;
mod seed;
mod target;
mod tensor;
mod trace;

pub use atomic_write::{Durability, write_atomically};
pub use cost::{Arithmetic, Cost};
pub use dim::{Atom, Dim, Requirement, Shape, Symbol, Term, contiguous_strides, display_shape, element_count};
pub use dtype::{DType, Element};
pub use folders::{cache_folder, config_folder, python_folders};
pub use gpu_kernel::{CheckedCall, GpuGrid, GpuKernel, GpuRecord, TensorAccess, TensorMap};
pub use half::{bf16, f16};
pub use interrupt::{interruptible, is_interrupted};
pub use library::{Convolution, Libraries, Library, LibraryCall, Operation, Product};
pub use seed::fresh_seed;
pub use target::{CpuCaches, CpuLevel, Gfx, GpuLevel, Isa, Precision};
pub use tensor::{Tensor, TensorError};
pub use trace::{TraceEvent, TraceKind};
