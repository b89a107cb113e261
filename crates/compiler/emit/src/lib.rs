//! Turns kernel IR into machine code: prints LLVM IR, has LLVM compile it, and links the result into plain bytes.
//!
//! It makes no choice of tiles or vectors, and knows nothing of graphs.

mod link;
mod llvm;
mod llvm_ir;
mod locate;

use kernway_base::CpuLevel;
use kernway_kir::Kernel;
pub use link::CODE_ALIGNMENT;
pub use llvm::Llvm;
pub use llvm_ir::print_llvm_ir;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot open LLVM, which compiling needs\n{}\n  install Rust through rustup or LLVM 15 or later (Debian: libllvm19), \
         or set KERNWAY_LLVM to the library's path",
        .tried.iter().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
    )]
    NoLlvm { tried: Vec<String> },
    #[error("cannot generate kernel {kernel}: {cause}\n  this is a bug in Kernway; please report it with the model")]
    Bug { kernel: String, cause: String },
}

impl Error {
    fn bug(kernel: &Kernel, cause: impl ToString) -> Error {
        Error::Bug { kernel: kernel.name.clone(), cause: cause.to_string() }
    }
}

/// Position-independent code that starts with the kernel's entry. It must be placed at a multiple of [`CODE_ALIGNMENT`].
pub fn machine_code(kernel: &Kernel, level: CpuLevel) -> Result<Vec<u8>> {
    let object = Llvm::get()?.compile(&print_llvm_ir(kernel, level)?, level, llvm::Output::Object);
    object.and_then(|object| link::link(&object)).map_err(|cause| Error::bug(kernel, cause))
}

pub fn assembly(kernel: &Kernel, level: CpuLevel) -> Result<String> {
    let text = Llvm::get()?.compile(&print_llvm_ir(kernel, level)?, level, llvm::Output::Assembly);
    let text = text.map_err(|cause| Error::bug(kernel, cause))?;
    // Pinned values leave these markers of empty inline assembly.
    Ok(String::from_utf8_lossy(&text).replace("\t#APP\n\t#NO_APP\n", ""))
}
