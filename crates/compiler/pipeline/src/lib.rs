//! The compiler from graph to program, as one list of steps.

use kernway_base::{CpuCaches, CpuLevel};
use kernway_graph::Graph;
use kernway_module::Program;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub level: CpuLevel,
    pub caches: CpuCaches,
}

/// A point in the compiler at which its state can be printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Graph,
    Optimized,
    Packed,
    Plan,
    Kir,
    Llvm,
    Asm,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Graph(#[from] kernway_graph::Error),
}

/// The LLVM in use.
pub struct LlvmInfo {
    pub path: std::path::PathBuf,
    pub version: String,
}

/// Compiles `graph`, telling `progress` of each long step as it starts.
pub fn compile(_graph: Graph, _target: &Target, _progress: &(dyn Fn(&str) + Sync)) -> Result<Program, Error> {
    todo!()
}

/// The compiler's state after `stage`, as text.
pub fn emit(_graph: Graph, _target: &Target, _stage: Stage) -> Result<String, Error> {
    todo!()
}

/// Opens LLVM; the error says where it was sought and how to get it.
pub fn llvm() -> Result<LlvmInfo, Error> {
    todo!()
}
