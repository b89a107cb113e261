//! What `compile` makes for AMD's GPUs, with no ROCm at all, as LLVM's own tools read it.

use std::env;
use std::process::Command;

use kernway_base::GpuRecord;
use kernway_module::Module;

use crate::sandbox::{Sandbox, assert_mentions};
use crate::skip::skip;
use crate::{TARGETS, large_models, models};

const SHARED_BYTES: usize = 64 << 10;
/// In the metadata's MessagePack: this key, and zero.
const NO_SPILLS: &[u8] = b".private_segment_fixed_size\0";

/// Each kernel's name and code object, and the most shared memory that a step asks for.
fn compile(sandbox: &Sandbox, [model, inputs]: &[String; 2], options: &str) -> (Vec<(String, Vec<u8>)>, usize) {
    let command = sandbox.kernway(&format!("compile {model} --inputs {inputs} -o m.kwm {options}"));
    command.env("KERNWAY_HIP", "/absent").succeeds();
    let module = Module::open(sandbox.path("m.kwm")).unwrap();
    let [program] = module.programs() else { panic!("one target gives one program") };
    let kernels = program.plan.kernels.iter().map(|entry| {
        let record = postcard::from_bytes(&program.code[entry.offset as usize..]).unwrap();
        let GpuRecord::Kernel(kernel) = record else { panic!("{} is no kernel", entry.name) };
        (entry.name.clone(), kernel.image)
    });
    (kernels.collect(), program.plan.steps.iter().map(|step| step.scratch_bytes.as_usize().unwrap()).max().unwrap())
}

#[test]
fn models_in_f16_use_matrix_instructions_and_fit_in_registers_and_shared_memory() {
    let objdump = env::var_os("LLVM_OBJDUMP").unwrap_or("llvm-objdump".into());
    if Command::new(&objdump).arg("--version").output().is_err() {
        return skip("llvm-objdump is not installed");
    }
    // Debian 12's llvm-objdump knows only the first.
    let (sandbox, targets) = (Sandbox::new(), if large_models().is_empty() { &TARGETS[..1] } else { &TARGETS });
    for (model, target) in models().iter().flat_map(|model| targets.iter().map(move |target| (model, target))) {
        let instruction = if *target == "gfx1100" { "v_wmma_f32_16x16x16" } else { "v_mfma_f32_16x16x16" };
        let (kernels, shared_bytes) = compile(&sandbox, model, &format!("--target hip:{target} --precision f16"));
        let mut with_instruction = 0;
        for (name, code_object) in &kernels {
            sandbox.write("kernel.co", code_object);
            let output = Command::new(&objdump).arg("--disassemble").arg(sandbox.path("kernel.co")).output().unwrap();
            let listing = String::from_utf8_lossy(&output.stdout);
            assert_mentions(&listing, &[&format!("<{name}>:"), "s_endpgm"]);
            assert_eq!(listing.contains(instruction), name.starts_with("matrix_"), "{name} for {target}");
            assert!(!listing.contains("\tflat_"), "{name} for {target} does not know its address spaces");
            assert!(code_object.windows(NO_SPILLS.len()).any(|bytes| bytes == NO_SPILLS), "{name} spills on {target}");
            with_instruction += usize::from(listing.contains(instruction));
        }
        assert!(with_instruction > 0 && shared_bytes <= SHARED_BYTES, "{model:?} for {target}");
        let (model, count) = (&model[0], kernels.len());
        println!(
            "{model} for {target}: {with_instruction} of {count} kernels use {instruction}; {shared_bytes} bytes of LDS"
        );
    }
}

#[test]
fn what_hip_lacks_is_refused_with_what_it_has() {
    let sandbox = Sandbox::new();
    let compile = |options: &str| sandbox.kernway(&format!("compile digits.onnx {options}"));
    compile("--target hip:gfx90a --precision tf32 -o m.kwm").fails_saying(&["only for CUDA", "f32, f16 or bf16"]);
    compile("--target hip:gfx90a --emit ptx").fails_saying(&["HIP", "`llvm` or `asm`"]);
    compile("--target hip:gfx90a --libs cublas -o m.kwm").fails_saying(&["library cublas needs CUDA"]);
    compile("--target cuda:sm_90 --libs miopen -o m.kwm").fails_saying(&["library miopen needs HIP"]);
    let unknown = compile("--target hip:gfx803 -o m.kwm").exits_with(2).err;
    assert_mentions(&unknown, &["no code for gfx803", "gfx90a, gfx942, gfx1100", "opencl"]);
}
