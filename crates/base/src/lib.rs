//! The vocabulary that every layer shares: element types, symbolic dimensions, host tensors and targets.
//!
//! It knows nothing of graphs, kernels, files or devices.

mod dim;
mod dtype;
mod gpu_kernel;
mod target;
mod tensor;

pub use dim::{Atom, Dim, Requirement, Shape, Symbol, Term, contiguous_strides, display_shape, element_count};
pub use dtype::{DType, Element};
pub use half::{bf16, f16};
pub use gpu_kernel::{GpuKernel, TensorAccess, TensorMap};
pub use target::{CpuCaches, CpuLevel, GpuLevel, Isa, Precision};
pub use tensor::{Tensor, TensorError};
