//! Turns kernel IR into machine code: prints LLVM IR, has LLVM compile it, and links the result into plain bytes.
//! An AMD GPU's code comes from LLVM too. For other GPUs it prints CUDA, which NVRTC compiles, or OpenCL C or WGSL,
//! which the device's driver will.
//!
//! It makes no choice of tiles or vectors, and knows nothing of graphs.

#[macro_use]
mod api;
mod c_family;
mod code_object;
mod link;
mod llvm;
mod llvm_ir;
mod locate;
mod nvrtc;
mod wgsl;

use std::path::PathBuf;

use kernway_base::{CpuLevel, Gfx, GpuKernel, GpuLevel};
use kernway_kir::Kernel;
pub use link::CODE_ALIGNMENT;
pub use llvm::Llvm;
pub use llvm_ir::{print_amd_ir, print_llvm_ir};
pub use nvrtc::Nvrtc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot open LLVM, which compiling needs\n{}\n  install it ({}), or set KERNWAY_LLVM to the path of \
         libLLVM, version 15 or later",
        indented(.tried),
        locate::llvm_package()
    )]
    NoLlvm { tried: Vec<String> },
    #[error(
        "{} cannot compile for HIP, which needs LLVM 19 or later with its AMDGPU target\n  install Rust through rustup or \
         such an LLVM (Debian: libllvm19), or set KERNWAY_LLVM to the library's path",
        .path.display()
    )]
    NoAmdgpu { path: PathBuf },
    #[error(
        "cannot open NVRTC, which compiling for CUDA needs\n{}\n  install it (pip install nvidia-cuda-nvrtc, or a CUDA \
         toolkit from 12.1 on), or set KERNWAY_NVRTC to the library's path",
        indented(.tried)
    )]
    NoNvrtc { tried: Vec<String> },
    #[error(
        "{} cannot compile for sm_{capability}; it knows {supported}\n  choose one of those, or set KERNWAY_NVRTC to \
         the NVRTC of a CUDA release that supports this GPU",
        .path.display()
    )]
    NoArchitecture { capability: u32, path: PathBuf, supported: String },
    #[error("cannot build the kernel {entry:?}, or call it with these arguments: {log}")]
    Foreign { entry: String, log: String },
    #[error("cannot generate kernel {kernel}: {cause}\n  this is a bug in Kernway; please report it with the model")]
    Bug { kernel: String, cause: String },
}

fn indented(lines: &[String]) -> String {
    lines.iter().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}

impl Error {
    fn bug(kernel: &Kernel, cause: impl ToString) -> Error {
        Error::Bug { kernel: kernel.name.clone(), cause: cause.to_string() }
    }
}

/// Position-independent code that starts with the kernel's entry. It must be placed at a multiple of [`CODE_ALIGNMENT`].
pub fn machine_code(kernel: &Kernel, level: CpuLevel) -> Result<Vec<u8>> {
    let object = Llvm::get()?.compile(&print_llvm_ir(kernel, level)?, level.into(), llvm::Output::Object);
    object.and_then(|object| link::link(&object)).map_err(|cause| Error::bug(kernel, cause))
}

pub fn assembly(kernel: &Kernel, level: CpuLevel) -> Result<String> {
    let text = Llvm::get()?.compile(&print_llvm_ir(kernel, level)?, level.into(), llvm::Output::Assembly);
    let text = text.map_err(|cause| Error::bug(kernel, cause))?;
    // Pinned values leave these markers of empty inline assembly.
    Ok(String::from_utf8_lossy(&text).replace("\t#APP\n\t#NO_APP\n", "").replace("\t//APP\n\t//NO_APP\n", ""))
}

/// The source of `kernel`, for a plan that has this many free dimensions.
pub fn print_source(kernel: &Kernel, level: GpuLevel, symbols: usize) -> Result<String> {
    if level == GpuLevel::Wgpu { wgsl::print(kernel) } else { c_family::print_source(kernel, level, symbols) }
}

/// What a driver loads, for a plan that has this many free dimensions.
pub fn gpu_kernel(kernel: &Kernel, level: GpuLevel, symbols: usize) -> Result<GpuKernel> {
    if let GpuLevel::Hip(gfx) = level {
        let object = compile_for_amd(kernel, gfx, symbols, llvm::Output::Object)?;
        let image = code_object::link(&object).map_err(|cause| Error::bug(kernel, cause))?;
        return Ok(GpuKernel {
            threads: kernel.threads,
            starts_early: false,
            tensor_maps: Vec::new(),
            grid: None,
            image,
        });
    }
    let source = print_source(kernel, level, symbols)?;
    let image = match level {
        GpuLevel::Cuda(capability) => Nvrtc::get()?.compile(kernel, &source, capability, nvrtc::Output::Cubin)?,
        _ => source.into_bytes(),
    };
    let grid = kernel.call.as_ref().map(|call| call.grid.clone());
    let starts_early = c_family::starts_early(level) && grid.is_none();
    Ok(GpuKernel { threads: kernel.threads, starts_early, tensor_maps: kernel.tensor_maps.clone(), grid, image })
}

pub fn ptx(kernel: &Kernel, capability: u32, symbols: usize) -> Result<String> {
    let source = print_source(kernel, GpuLevel::Cuda(capability), symbols)?;
    Ok(nvrtc::text(&Nvrtc::get()?.compile(kernel, &source, capability, nvrtc::Output::Ptx)?) + "\n")
}

pub fn amd_assembly(kernel: &Kernel, gfx: Gfx, symbols: usize) -> Result<String> {
    Ok(String::from_utf8_lossy(&compile_for_amd(kernel, gfx, symbols, llvm::Output::Assembly)?).into_owned())
}

fn compile_for_amd(kernel: &Kernel, gfx: Gfx, symbols: usize, output: llvm::Output) -> Result<Vec<u8>> {
    let compiled = Llvm::for_amd()?.compile(&print_amd_ir(kernel, gfx, symbols)?, GpuLevel::Hip(gfx).into(), output);
    compiled.map_err(|cause| Error::bug(kernel, cause))
}
