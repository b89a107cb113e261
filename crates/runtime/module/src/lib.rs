//! The module file: what a compiled model holds, and how it is stored.
//!
//! It knows neither how the code was made nor how a device runs it.

pub mod plan;

use kernway_base::{CpuLevel, Tensor};

/// A model compiled for one target, as the compiler hands it over.
#[derive(Clone, Debug)]
pub struct Program {
    pub target: CpuLevel,
    pub plan: plan::Plan,
    /// Position-independent machine code with its constants, needing no relocation. It is loaded at a page boundary.
    pub code: Vec<u8>,
    pub weights: Vec<Tensor>,
}
