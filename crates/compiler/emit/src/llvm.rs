//! LLVM's C API, opened at run time.
#![allow(unsafe_code)]

use std::error::Error as _;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::OnceLock;

use kernway_base::{CpuLevel, GpuLevel, Isa};
use libloading::Library;

use crate::{Error, Result, locate};

/// Templates choose loops and vectors, so LLVM only tidies up. No pass here can introduce a library call.
const PASSES: &CStr = c"function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),early-cse)";
/// Before LLVM 18 `instcombine` took no such option.
const OLD_PASSES: &CStr = c"function(sroa,early-cse,instcombine,simplifycfg,loop-mssa(licm),early-cse)";
/// AMD's target adds passes of its own to this list, such as that which finds the hidden parameters that go unused.
const AMD_PASSES: &CStr = c"default<O2>";
/// The first that spells all that [`print_amd_ir`](crate::print_amd_ir) prints.
const OLDEST_FOR_AMD: u32 = 19;
const OPTIMIZE_DEFAULT: c_int = 2;
const RELOCATE_PIC: c_int = 2;
/// On Arm it addresses constants from the instruction, not from its page, so code can be placed anywhere.
const CODE_MODEL_TINY: c_int = 2;
const CODE_MODEL_SMALL: c_int = 3;

pub(crate) fn triple(isa: Isa) -> &'static CStr {
    match isa {
        Isa::Cpu(level) if level.is_arm() => c"aarch64-unknown-linux-gnu",
        Isa::Cpu(_) => c"x86_64-unknown-linux-gnu",
        Isa::Gpu(_) => c"amdgcn-amd-amdhsa",
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Output {
    Assembly = 0,
    Object = 1,
}

type Handle = *mut c_void;
type Message = *mut *mut c_char;

api! {
    create_context = "LLVMContextCreate"() -> Handle;
    dispose_context = "LLVMContextDispose"(Handle);
    create_buffer = "LLVMCreateMemoryBufferWithMemoryRangeCopy"(*const c_char, usize, *const c_char) -> Handle;
    buffer_start = "LLVMGetBufferStart"(Handle) -> *const u8;
    buffer_size = "LLVMGetBufferSize"(Handle) -> usize;
    dispose_buffer = "LLVMDisposeMemoryBuffer"(Handle);
    parse = "LLVMParseIRInContext"(Handle, Handle, *mut Handle, Message) -> c_int;
    find_target = "LLVMGetTargetFromTriple"(*const c_char, *mut Handle, Message) -> c_int;
    create_machine = "LLVMCreateTargetMachine"(Handle, *const c_char, *const c_char, *const c_char, c_int, c_int, c_int) -> Handle;
    dispose_machine = "LLVMDisposeTargetMachine"(Handle);
    create_layout = "LLVMCreateTargetDataLayout"(Handle) -> Handle;
    set_layout = "LLVMSetModuleDataLayout"(Handle, Handle);
    dispose_layout = "LLVMDisposeTargetData"(Handle);
    create_options = "LLVMCreatePassBuilderOptions"() -> Handle;
    dispose_options = "LLVMDisposePassBuilderOptions"(Handle);
    run_passes = "LLVMRunPasses"(Handle, *const c_char, Handle, Handle) -> Handle;
    error_message = "LLVMGetErrorMessage"(Handle) -> *mut c_char;
    dispose_error_message = "LLVMDisposeErrorMessage"(*mut c_char);
    emit = "LLVMTargetMachineEmitToMemoryBuffer"(Handle, Handle, c_int, Message, *mut Handle) -> c_int;
    dispose_message = "LLVMDisposeMessage"(*mut c_char);
}

/// The process's LLVM. Each compile has its own context, so any number can run at once.
pub struct Llvm {
    pub path: PathBuf,
    /// Major, minor and patch; `None` before LLVM 16, which cannot say.
    pub version: Option<[u32; 3]>,
    api: Api,
    library: Library,
}

/// An LLVM object and the function that frees it.
struct Owned(Handle, unsafe extern "C" fn(Handle));

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: it is built only from a new object and that object's own disposer.
        unsafe { (self.1)(self.0) }
    }
}

impl Llvm {
    pub fn get() -> Result<&'static Llvm> {
        static OPENED: OnceLock<Result<Llvm>> = OnceLock::new();
        OPENED.get_or_init(Llvm::search).as_ref().map_err(Error::clone)
    }

    /// The same, if it can compile for AMD's GPUs.
    pub fn for_amd() -> Result<&'static Llvm> {
        let llvm = Llvm::get()?;
        // SAFETY: the function is only looked for.
        let has_target = unsafe { llvm.library.get::<unsafe extern "C" fn()>("LLVMInitializeAMDGPUTarget") }.is_ok();
        let is_able = has_target && llvm.version.is_some_and(|[major, ..]| major >= OLDEST_FOR_AMD);
        if is_able { Ok(llvm) } else { Err(Error::NoAmdgpu { path: llvm.path.clone() }) }
    }

    fn search() -> Result<Llvm> {
        let mut tried = Vec::new();
        for path in locate::llvm_candidates() {
            match Llvm::open(&path) {
                Ok(llvm) => return Ok(llvm),
                Err(cause) if path.components().count() > 1 => tried.push(format!("tried {}: {cause}", path.display())),
                Err(_) => {}
            }
        }
        if tried.is_empty() {
            tried.push(
                "none was found through KERNWAY_LLVM, LLVM_CONFIG, the Rust toolchain or the system's libraries".into(),
            );
        }
        Err(Error::NoLlvm { tried })
    }

    fn open(path: &Path) -> Result<Llvm, String> {
        let describe = |error: libloading::Error| error.source().map_or(error.to_string(), ToString::to_string);
        // SAFETY: the path is LLVM by its name or by the user's word, and LLVM's initialisers have no preconditions.
        let library = unsafe { Library::new(path) }.map_err(describe)?;
        let api = Api::find(&library).map_err(describe)?;
        // SAFETY: it is only looked for. It came with the opaque pointers that our IR uses.
        unsafe { library.get::<*const c_void>("LLVMPointerTypeIsOpaque") }.map_err(|_| "it is older than LLVM 15")?;
        // SAFETY: these take no arguments, or three integers to fill; `get` runs them on one thread.
        let version = unsafe {
            // A build of LLVM may lack a target, which then fails only the compiles for it.
            for target in ["X86", "AArch64", "AMDGPU"] {
                for part in ["TargetInfo", "Target", "TargetMC", "AsmPrinter"] {
                    let name = format!("LLVMInitialize{target}{part}");
                    library.get::<unsafe extern "C" fn()>(name.as_str()).iter().for_each(|init| init());
                }
            }
            let query = library.get::<unsafe extern "C" fn(*mut c_uint, *mut c_uint, *mut c_uint)>("LLVMGetVersion");
            query.ok().map(|query| {
                let [mut major, mut minor, mut patch] = [0; 3];
                query(&raw mut major, &raw mut minor, &raw mut patch);
                [major, minor, patch]
            })
        };
        Ok(Llvm { path: path.to_owned(), version, api, library })
    }

    pub(crate) fn compile(&self, ir: &str, isa: Isa, output: Output) -> Result<Vec<u8>, String> {
        let api = &self.api;
        let (cpu, code_model) = match isa {
            Isa::Cpu(level) if level.is_arm() => ("generic", CODE_MODEL_TINY),
            Isa::Cpu(level) => (level.base().name(), CODE_MODEL_SMALL),
            Isa::Gpu(GpuLevel::Hip(gfx)) => (gfx.name(), CODE_MODEL_SMALL),
            Isa::Gpu(other) => return Err(format!("code for {other} does not come from LLVM")),
        };
        let (cpu, triple) = (CString::new(cpu).map_err(|error| error.to_string())?, triple(isa));
        let features = match isa {
            // Apple's systems keep x18 for themselves.
            Isa::Cpu(CpuLevel::Aarch64) => c"+neon,+reserve-x18",
            Isa::Cpu(CpuLevel::Aarch64Dot) => c"+neon,+dotprod,+reserve-x18",
            Isa::Cpu(CpuLevel::X86_64V3Vnni) => c"+avxvnni",
            Isa::Cpu(CpuLevel::X86_64V4Vnni) => c"+avx512vnni",
            Isa::Cpu(CpuLevel::X86_64V4Bf16) => c"+avx512vnni,+avx512bf16",
            _ => c"",
        };
        let passes = match (isa, self.version) {
            (Isa::Gpu(_), _) => AMD_PASSES,
            (_, Some([major, ..])) if major >= 18 => PASSES,
            _ => OLD_PASSES,
        };
        let (mut module, mut target, mut result, mut message) = (null_mut(), null_mut(), null_mut(), null_mut());
        // SAFETY: every handle comes from the call before it, and is used only if that call succeeded. Parsing takes
        // over the text buffer; the context, dropped last, frees the module; the result is copied before it is freed.
        unsafe {
            let context = Owned((api.create_context)(), api.dispose_context);
            let text = (api.create_buffer)(ir.as_ptr().cast(), ir.len(), c"kernel".as_ptr());
            if (api.parse)(context.0, text, &raw mut module, &raw mut message) != 0
                || (api.find_target)(triple.as_ptr(), &raw mut target, &raw mut message) != 0
            {
                return Err(take_message(message, api.dispose_message));
            }
            let (features, triple) = (features.as_ptr(), triple.as_ptr());
            let machine = (api.create_machine)(
                target,
                triple,
                cpu.as_ptr(),
                features,
                OPTIMIZE_DEFAULT,
                RELOCATE_PIC,
                code_model,
            );
            let machine = Owned(machine, api.dispose_machine);
            let layout = Owned((api.create_layout)(machine.0), api.dispose_layout);
            (api.set_layout)(module, layout.0);
            let options = Owned((api.create_options)(), api.dispose_options);
            let error = (api.run_passes)(module, passes.as_ptr(), machine.0, options.0);
            if !error.is_null() {
                return Err(take_message((api.error_message)(error), api.dispose_error_message));
            }
            if (api.emit)(machine.0, module, output as c_int, &raw mut message, &raw mut result) != 0 {
                return Err(take_message(message, api.dispose_message));
            }
            let result = Owned(result, api.dispose_buffer);
            Ok(std::slice::from_raw_parts((api.buffer_start)(result.0), (api.buffer_size)(result.0)).to_vec())
        }
    }
}

/// # Safety
/// `message` is a C string from LLVM that `dispose` frees.
unsafe fn take_message(message: *mut c_char, dispose: unsafe extern "C" fn(*mut c_char)) -> String {
    // SAFETY: as the caller promises; it is copied before it is freed.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        dispose(message);
        text
    }
}
