//! The compiler from graph to program, as one list of steps.
//!
//! It knows neither where a graph came from nor how a program is stored or run.

mod caching;
mod cost;
mod gauge;
mod listing;
mod schedule;
mod segments;

pub use gauge::{GAUGE_INPUTS, GAUGE_PARTS, gauge};
use kernway_base::{CheckedCall, GpuLevel, GpuRecord, Isa, LibraryCall};
use kernway_emit::{CODE_ALIGNMENT, Llvm, Nvrtc};
use kernway_graph::{Graph, Tuning};
pub use kernway_kernels::cpu::Cpu;
pub use kernway_kernels::gpu::Gpu;
use kernway_kernels::{Launch, cpu, gpu, name_problems, written};
use kernway_kir::Kernel;
use kernway_module::Program;
use kernway_module::plan;
pub use kernway_passes::keep_caches;
use kernway_passes::{fold_constants, is_quantized, optimize, spell_out_quantized};
use rayon::prelude::*;
pub use schedule::{Schedule, interface};
pub use segments::compile_segments;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Cpu(Cpu),
    Gpu(Gpu),
}

impl Target {
    fn device(&self) -> written::Device {
        match self {
            Target::Cpu(cpu) => cpu.into(),
            Target::Gpu(gpu) => gpu.into(),
        }
    }

    pub fn isa(&self) -> Isa {
        match self {
            Target::Cpu(cpu) => Isa::Cpu(cpu.level),
            Target::Gpu(gpu) => Isa::Gpu(gpu.level),
        }
    }
}

/// What the environment asks [`Gpu::avoids_wgmma`] to be.
pub fn avoids_wgmma() -> bool {
    std::env::var_os("KERNWAY_TENSOR_CORES").is_some_and(|choice| choice == "warp")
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
    /// CUDA, OpenCL C or WGSL.
    Source,
    Ptx,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Graph(#[from] kernway_graph::Error),
    #[error(transparent)]
    Emit(#[from] kernway_emit::Error),
    #[error("compiling for {kind} does not go through that stage\n  to see its code, ask for {stages}")]
    NoSuchStage { kind: &'static str, stages: &'static str },
}

/// The LLVM or NVRTC in use.
pub struct LibraryInfo {
    pub path: std::path::PathBuf,
    pub version: String,
}

/// Compiles `graph`, telling `progress` of each long step as it starts.
pub fn compile(graph: Graph, target: &Target, progress: &(dyn Fn(&str) + Sync)) -> Result<Program, Error> {
    let tuning = graph.tuning.clone();
    let schedule = schedule(graph, target, progress)?;
    progress(&format!("compiling {} kernels", schedule.kernels.len()));
    let (code, kernels) = machine_code(&schedule, target, &tuning)?;
    let plan = plan::Plan { kernels, ..schedule.plan };
    Ok(Program { target: target.isa(), plan, code, weights: schedule.weights, flow: None })
}

/// Everything but the machine code: the kernels are left as IR.
pub fn schedule(graph: Graph, target: &Target, progress: &(dyn Fn(&str) + Sync)) -> Result<Schedule, Error> {
    progress("optimising the graph");
    let graph = optimize_once(graph)?;
    progress("packing weights");
    let graph = pack(graph, target)?;
    Ok(caching::keep_in_place(Schedule::new(&graph, target), &graph, target.isa())?)
}

/// The passes, whose work no target and no knob affects, unless they have run already.
pub fn optimize_once(graph: Graph) -> Result<Graph, Error> {
    let mut graph = if graph.is_optimized { graph } else { optimize(graph)? };
    graph.is_optimized = true;
    Ok(graph)
}

/// The compiler's state after `stage`, as text.
pub fn emit(graph: Graph, target: &Target, stage: Stage) -> Result<String, Error> {
    let each_kernel = |graph, print: &(dyn Fn(&Kernel, usize) -> kernway_emit::Result<String> + Sync)| {
        let Schedule { plan, kernels, .. } = schedule(graph, target, &|_| ())?;
        let texts: Result<Vec<_>, _> = kernels.par_iter().map(|kernel| print(kernel, plan.symbols.len())).collect();
        Ok(texts?.join("\n"))
    };
    match (stage, target.isa()) {
        (Stage::Graph, _) => Ok(graph.to_string()),
        (Stage::Optimized, _) => Ok(optimize(graph)?.to_string()),
        (Stage::Packed, _) => Ok(pack(optimize(graph)?, target)?.to_string()),
        (Stage::Plan, _) => Ok(listing::describe(&schedule(graph, target, &|_| ())?)),
        (Stage::Kir, _) => each_kernel(graph, &|kernel, _| Ok(kernel.to_string())),
        (Stage::Llvm, Isa::Cpu(level)) => each_kernel(graph, &|kernel, _| kernway_emit::print_llvm_ir(kernel, level)),
        (Stage::Asm, Isa::Cpu(level)) => each_kernel(graph, &|kernel, _| kernway_emit::assembly(kernel, level)),
        (Stage::Llvm, Isa::Gpu(GpuLevel::Hip(gfx))) => {
            each_kernel(graph, &|kernel, symbols| kernway_emit::print_amd_ir(kernel, gfx, symbols))
        }
        (Stage::Asm, Isa::Gpu(GpuLevel::Hip(gfx))) => {
            each_kernel(graph, &|kernel, symbols| kernway_emit::amd_assembly(kernel, gfx, symbols))
        }
        (_, Isa::Gpu(GpuLevel::Hip(_))) => Err(Error::NoSuchStage { kind: "HIP", stages: "`llvm` or `asm`" }),
        (Stage::Source, Isa::Gpu(level)) => {
            each_kernel(graph, &|kernel, symbols| kernway_emit::print_source(kernel, level, symbols))
        }
        (Stage::Ptx, Isa::Gpu(GpuLevel::Cuda(capability))) => {
            each_kernel(graph, &|kernel, symbols| kernway_emit::ptx(kernel, capability, symbols))
        }
        (_, Isa::Cpu(_)) => Err(Error::NoSuchStage { kind: "a CPU", stages: "`llvm` or `asm`" }),
        (_, Isa::Gpu(GpuLevel::Cuda(_))) => Err(Error::NoSuchStage { kind: "CUDA", stages: "`source` or `ptx`" }),
        (_, Isa::Gpu(GpuLevel::OpenCl)) => Err(Error::NoSuchStage { kind: "OpenCL", stages: "`source`" }),
        (_, Isa::Gpu(GpuLevel::Wgpu)) => Err(Error::NoSuchStage { kind: "wgpu", stages: "`source`" }),
    }
}

/// Opens LLVM; the error says where it was sought and how to get it.
pub fn llvm() -> Result<LibraryInfo, Error> {
    let llvm = Llvm::get()?;
    let version = llvm.version.map_or("15 or older".into(), |[major, minor, patch]| format!("{major}.{minor}.{patch}"));
    Ok(LibraryInfo { path: llvm.path.clone(), version })
}

/// Fails, with the remedy, unless that LLVM can compile for AMD's GPUs.
pub fn check_llvm_for_hip() -> Result<(), Error> {
    Ok(Llvm::for_amd().map(drop)?)
}

/// Opens NVRTC; the error says where it was sought and how to get it.
pub fn nvrtc() -> Result<LibraryInfo, Error> {
    let Nvrtc { path, version: [major, minor], .. } = Nvrtc::get()?;
    Ok(LibraryInfo { path: path.clone(), version: format!("{major}.{minor}") })
}

fn pack(mut graph: Graph, target: &Target) -> Result<Graph, Error> {
    graph = written::prepare(graph, target.device())?;
    let has_integer_sums = is_quantized(&graph);
    graph = spell_out_quantized(graph, &|graph, node| {
        matches!(target, Target::Cpu(_)) && cpu::has_quantized_kernel(graph, node)
    })?;
    name_problems(&mut graph);
    let packed = match target {
        Target::Cpu(cpu) => cpu::pack(&graph, cpu)?,
        Target::Gpu(gpu) if has_integer_sums => gpu::pack(&graph, &gpu.with_exact_sums())?,
        Target::Gpu(gpu) => gpu::pack(&graph, gpu)?,
    };
    // It holds the weights too, and folding can free each only if nothing else does.
    drop(graph);
    Ok(fold_constants(packed)?)
}

/// The code, and where in it each kernel and library call starts.
fn machine_code(schedule: &Schedule, target: &Target, tuning: &Tuning) -> Result<(Vec<u8>, Vec<plan::Kernel>), Error> {
    let encode = |record: GpuRecord| postcard::to_stdvec(&record).expect("every list in a record has a known length");
    let generate = |kernel: &Kernel| match target {
        Target::Cpu(cpu) => kernway_emit::machine_code(kernel, cpu.level),
        Target::Gpu(gpu) => {
            kernway_emit::gpu_kernel(kernel, gpu.level, schedule.plan.symbols.len()).map(GpuRecord::Kernel).map(encode)
        }
    };
    let compile = |kernel: &Kernel| match tuning.memory() {
        Some(memory) => {
            memory.code.get_or_make((kernel.name.clone(), schedule.plan.symbols.len()), || generate(kernel))
        }
        None => generate(kernel),
    };
    let mut pieces: Vec<_> = schedule.kernels.par_iter().with_max_len(1).map(compile).collect::<Result<_, _>>()?;
    let record_call = |(position, call): (usize, &LibraryCall)| {
        Ok::<_, Error>(match target {
            Target::Cpu(_) => postcard::to_extend(call, LibraryCall::CPU_MARK.to_vec()).expect("a call has no list"),
            Target::Gpu(gpu) if call.library.is_checked() => {
                let (own, Launch { tasks, scratch_bytes, .. }) = gpu::stand_in(call, gpu);
                let own = Kernel { name: schedule.name((schedule.kernels.len() + position) as u32), ..own };
                let own = kernway_emit::gpu_kernel(&own, gpu.level, schedule.plan.symbols.len())?;
                encode(GpuRecord::Checked(CheckedCall { call: call.clone(), own, tasks, scratch_bytes }.into()))
            }
            Target::Gpu(_) => encode(GpuRecord::Library(call.clone().into())),
        })
    };
    pieces.extend(schedule.calls.par_iter().enumerate().map(record_call).collect::<Result<Vec<_>, _>>()?);
    let (mut code, mut entries) = (Vec::new(), Vec::new());
    for (position, piece) in (0..).zip(pieces) {
        code.resize(code.len().next_multiple_of(CODE_ALIGNMENT), 0);
        entries.push(plan::Kernel { name: schedule.name(position), offset: code.len() as u64 });
        code.extend(piece);
    }
    Ok((code, entries))
}
