//! What a user of TVM brings along. `fixtures/tvm.params` was written by TVM 0.27's `save_param_dict`.

use kernway::tvm::{parse_target, read_params};
use kernway::{DType, ErrorKind, Library, Target, Tensor, f16};

use crate::sandbox::{Kernway, Sandbox, assert_mentions};

const PARAMS: &[u8] = include_bytes!("fixtures/tvm.params");

fn compile(sandbox: &Sandbox, target: &str, options: &str) -> Kernway {
    let mut command = sandbox.kernway(&format!("compile digits.onnx {options} --target"));
    command.0.arg(target);
    command
}

#[test]
fn target_strings_name_our_targets() {
    let pairs = [
        ("llvm", "cpu"),
        ("  LLVM -mcpu=native --num-cores=4 -keys=cpu\r\n", "cpu"),
        ("llvm -mcpu=skylake-avx512", "x86-64-v4"),
        ("llvm -mcpu=cascadelake", "x86-64-v4-vnni"),
        ("llvm -mcpu core-avx2", "x86-64-v3"),
        ("llvm -mcpu=znver3 -mtriple=x86_64-linux-gnu", "x86-64-v3"),
        ("llvm -mcpu=ivybridge", "x86-64"),
        ("llvm -mtriple=x86_64-linux-gnu", "x86-64"),
        ("llvm -mattr=+avx2,+fma", "x86-64-v3"),
        ("llvm -mattr=+avx512f,+avx512bw,+avx512vnni", "x86-64-v4-vnni"),
        ("llvm -mcpu=cascadelake -mattr=+avx512bw", "x86-64-v4-vnni"),
        ("llvm -mcpu=sapphirerapids -mattr=-avx512f", "x86-64-v3"),
        ("llvm -mcpu=haswell -mattr=-fma", "x86-64"),
        ("llvm -mtriple=aarch64-linux-gnu -mattr=+neon", "aarch64"),
        ("cuda -arch=sm_90", "cuda:sm_90"),
        ("cuda -keys=cuda,gpu -arch=sm_86 -max_num_threads=1024 -host='llvm -mcpu=znver1'", "cuda:sm_86"),
        ("cuda -arch=sm_80, llvm -mcpu=haswell", "cuda:sm_80"),
        ("nvptx -mcpu=sm_75", "cuda:sm_75"),
        ("nvidia/nvidia-h100", "cuda:sm_90"),
        ("nvidia/nvidia-a100", "cuda:sm_80"),
        ("nvidia/nvidia-a10g", "cuda:sm_86"),
        ("rocm -mcpu=gfx90a", "hip:gfx90a"),
        ("rocm -mcpu=gfx942:xnack- -mtriple=amdgcn-amd-amdhsa-hcc -thread_warp_size=64", "hip:gfx942"),
        ("opencl -device=mali", "opencl"),
        ("metal", "wgpu"),
        ("apple/m2-gpu", "wgpu"),
        ("vulkan -from_device=0 -supports_float16=1 -vulkan_api_version=4206592 -device_name=llvmpipe", "wgpu"),
        ("webgpu -max_num_threads=256", "wgpu"),
        (r#"{"kind": "llvm", "tag": "", "keys": ["cpu"], "mcpu": "haswell", "mattr": ["+avx2"]}"#, "x86-64-v3"),
        (r#"{"kind":"cuda","thread_warp_size":32,"l2_cache_size_bytes":52428800,"arch":"sm_90a"}"#, "cuda:sm_90"),
        (r#"{"tag": "nvidia/nvidia-t4", "host": {"kind": "llvm"}}"#, "cuda:sm_75"),
    ];
    for (theirs, ours) in pairs {
        assert_eq!(theirs.parse::<Target>().unwrap().to_string(), ours, "{theirs}");
    }
    assert_eq!(parse_target("cuda -arch=sm_90 -libs=cudnn,cublas").unwrap().1, [Library::Cudnn, Library::Cublas]);
    assert_eq!(parse_target("rocm -mcpu=gfx90a -libs=miopen,rocblas").unwrap().1, [Library::Miopen, Library::Rocblas]);
    assert_eq!(parse_target("metal -libs=mps").unwrap(), (Target::Wgpu, vec![Library::Mps]));
    assert!("llvm -libs=cblas".parse::<Target>().is_err(), "a library must not be dropped silently");
}

#[test]
fn a_target_string_compiles_as_our_name_does() {
    let sandbox = Sandbox::new();
    let plan = |target, options| compile(&sandbox, target, &format!("--emit plan {options}")).succeeds().out;
    assert_eq!(plan("llvm -mcpu=skylake-avx512", ""), plan("x86-64-v4", ""));
    assert_ne!(plan("llvm -mcpu=skylake-avx512", ""), plan("x86-64", ""));
    assert_eq!(plan("llvm -libs=cblas", ""), plan("cpu", "--libs blas"));
    assert_mentions(&plan("cuda -arch=sm_90 -libs=cublas", ""), &["cublas_matmul"]);
}

#[test]
fn targets_that_this_version_lacks_are_refused_by_our_name() {
    let sandbox = Sandbox::new();
    let refusals = [
        ("rocm -mcpu=gfx906", "no code for gfx906"),
        ("llvm -mtriple=aarch64-pc-windows-msvc", "name a Linux triple"),
        ("llvm -mtriple=riscv64-unknown-linux-gnu", "riscv64"),
        ("llvm -mcpu=z80", "-mcpu=z80"),
        ("llvm -mcup=haswell", "-mcup"),
        ("llvm -libs=thrust", "thrust"),
        ("nvidia/nvidia-v100", "sm_75 or later"),
        ("{\"kind\": ", "JSON"),
    ];
    for (target, word) in refusals {
        assert_mentions(&compile(&sandbox, target, "-o m.kwm").exits_with(2).err, &["is not supported", word]);
    }
}

#[test]
fn params_read_as_the_tensors_that_tvm_saved() {
    let sandbox = Sandbox::new();
    sandbox.write("saved", PARAMS);
    let mut tensors = read_params(sandbox.path("saved")).unwrap();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let expected = [
        ("empty", Tensor::zeros(DType::F64, &[0, 3])),
        ("flag", Tensor::new(&[3], &[true, false, true])),
        ("half", Tensor::new(&[2], &[1.5, -2.0].map(f16::from_f32))),
        ("ids", Tensor::new(&[1, 2], &[-7i64, 1 << 40])),
        ("scalar", Ok(Tensor::scalar(200u8))),
        ("x", Tensor::new(&[2, 3], &[0.0f32, 0.25, 0.5, 0.75, 1.0, 1.25])),
    ];
    assert_eq!(tensors, expected.map(|(name, tensor)| (name.to_owned(), tensor.unwrap())));
    assert_mentions(&sandbox.kernway("inspect saved").succeeds().out, &["TVM", "x: f32 [2, 3]", "flag: bool [3]"]);

    sandbox.python(
        "
        ports = {'x': ('f4', [2, 3]), 'half': ('f2', [2]), 'ids': ('i8', [1, 2]), 'flag': ('?', [3]),
                 'scalar': ('u1', []), 'empty': ('f8', [0, 3])}
        save_model('m.onnx', [node('Neg', ['x'], ['y'])], ports, {'y': ports['x']})",
    );
    assert_mentions(&sandbox.kernway("run m.onnx --inputs saved").succeeds().out, &["-0.25 -0.5 -0.75 -1.0 -1.25"]);
}

#[test]
fn params_that_are_cut_off_or_claim_too_much_are_refused() {
    let sandbox = Sandbox::new();
    let read = |bytes: &[u8]| {
        sandbox.write("bad.params", bytes);
        read_params(sandbox.path("bad.params"))
    };
    for length in 0..PARAMS.len() {
        assert_eq!(read(&PARAMS[..length]).unwrap_err().kind(), ErrorKind::InvalidInput, "{length}");
    }
    sandbox.kernway("run digits.onnx --inputs bad.params").fails_saying(&["bad.params", "cut off"]);

    // Wherever a huge number is put, no more is read than the file holds.
    for (at, huge) in (0..PARAMS.len() - 8).flat_map(|at| [(at, 1u64 << 40), (at, u64::MAX)]) {
        let bytes = [&PARAMS[..at], &huge.to_le_bytes(), &PARAMS[at + 8..]].concat();
        let tensors = read(&bytes).unwrap_or_default();
        assert!(tensors.iter().map(|(_, tensor)| tensor.bytes().len()).sum::<usize>() < PARAMS.len(), "{at}");
    }
    let many = [&PARAMS[..16], &u64::MAX.to_le_bytes()].concat();
    assert_eq!(read(&many).unwrap_err().kind(), ErrorKind::Limit);
}
