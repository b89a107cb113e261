//! The vocabulary that every layer shares: element types, symbolic dimensions, host tensors and targets.
//!
//! It knows nothing of graphs, kernels, files or devices.

mod dim;
mod dtype;
mod gpu_kernel;
mod library;
mod target;
mod tensor;

pub use dim::{Atom, Dim, Requirement, Shape, Symbol, Term, contiguous_strides, display_shape, element_count};
pub use dtype::{DType, Element};
pub use gpu_kernel::{GpuKernel, GpuRecord, TensorAccess, TensorMap};
pub use half::{bf16, f16};
pub use library::{Convolution, Libraries, Library, LibraryCall, Operation, Product};
pub use target::{CpuCaches, CpuLevel, GpuLevel, Isa, Precision};
pub use tensor::{Tensor, TensorError};
