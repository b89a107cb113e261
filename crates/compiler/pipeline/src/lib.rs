//! The compiler from graph to program, as one list of steps.
//!
//! It knows neither where a graph came from nor how a program is stored or run.

mod listing;
mod schedule;

use kernway_emit::{CODE_ALIGNMENT, Llvm};
use kernway_graph::Graph;
pub use kernway_kernels::cpu::Cpu as Target;
use kernway_kernels::{check_support, cpu};
use kernway_kir::Kernel;
use kernway_module::Program;
use kernway_module::plan::{self, Plan};
use kernway_passes::{fold_constants, optimize};
use rayon::prelude::*;
pub use schedule::Schedule;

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
    #[error(transparent)]
    Emit(#[from] kernway_emit::Error),
}

/// The LLVM in use.
pub struct LlvmInfo {
    pub path: std::path::PathBuf,
    pub version: String,
}

/// Compiles `graph`, telling `progress` of each long step as it starts.
pub fn compile(graph: Graph, target: &Target, progress: &(dyn Fn(&str) + Sync)) -> Result<Program, Error> {
    let Schedule { mut plan, kernels, weights } = schedule(graph, target, progress)?;
    progress(&format!("compiling {} kernels", kernels.len()));
    let code = machine_code(&kernels, target, &mut plan)?;
    Ok(Program { target: target.level, plan, code, weights })
}

/// Everything but the machine code: the kernels are left as IR.
pub fn schedule(graph: Graph, target: &Target, progress: &(dyn Fn(&str) + Sync)) -> Result<Schedule, Error> {
    progress("optimising the graph");
    let graph = optimize(graph)?;
    progress("packing weights");
    let graph = pack(graph, target)?;
    Ok(Schedule::new(&graph, target))
}

/// The compiler's state after `stage`, as text.
pub fn emit(graph: Graph, target: &Target, stage: Stage) -> Result<String, Error> {
    let each_kernel = |graph, print: &(dyn Fn(&Kernel) -> kernway_emit::Result<String> + Sync)| {
        let texts: Result<Vec<_>, _> = schedule(graph, target, &|_| ())?.kernels.par_iter().map(print).collect();
        Ok(texts?.join("\n"))
    };
    match stage {
        Stage::Graph => Ok(graph.to_string()),
        Stage::Optimized => Ok(optimize(graph)?.to_string()),
        Stage::Packed => Ok(pack(optimize(graph)?, target)?.to_string()),
        Stage::Plan => Ok(listing::describe(&schedule(graph, target, &|_| ())?)),
        Stage::Kir => each_kernel(graph, &|kernel| Ok(kernel.to_string())),
        Stage::Llvm => each_kernel(graph, &|kernel| Ok(kernway_emit::print_llvm_ir(kernel, target.level))),
        Stage::Asm => each_kernel(graph, &|kernel| kernway_emit::assembly(kernel, target.level)),
    }
}

/// Refuses, with no need of LLVM, a graph that holds what no template computes.
pub fn check(graph: Graph) -> Result<(), Error> {
    Ok(check_support(&optimize(graph)?)?)
}

/// Opens LLVM; the error says where it was sought and how to get it.
pub fn llvm() -> Result<LlvmInfo, Error> {
    let llvm = Llvm::get()?;
    let version = llvm.version.map_or("15 or older".into(), |[major, minor, patch]| format!("{major}.{minor}.{patch}"));
    Ok(LlvmInfo { path: llvm.path.clone(), version })
}

fn pack(graph: Graph, target: &Target) -> Result<Graph, Error> {
    check_support(&graph)?;
    Ok(fold_constants(cpu::pack(&graph, target)?)?)
}

fn machine_code(kernels: &[Kernel], target: &Target, plan: &mut Plan) -> Result<Vec<u8>, Error> {
    let compile = |kernel| kernway_emit::machine_code(kernel, target.level);
    let pieces: Vec<_> = kernels.par_iter().with_max_len(1).map(compile).collect::<Result<_, _>>()?;
    let mut code = Vec::new();
    for (kernel, piece) in kernels.iter().zip(pieces) {
        code.resize(code.len().next_multiple_of(CODE_ALIGNMENT), 0);
        plan.kernels.push(plan::Kernel { name: kernel.name.clone(), offset: code.len() as u64 });
        code.extend(piece);
    }
    Ok(code)
}
