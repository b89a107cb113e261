//! GPUs. OpenCL runs on whatever is `opencl:0`, which is PoCL where there is no GPU; CUDA is only compiled.

use crate::skip::skip;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::hub::check_minilm;
use crate::sandbox::{Sandbox, assert_mentions};

static DEVICES: LazyLock<Value> = LazyLock::new(|| Sandbox::new().kernway("devices --json").json());

pub fn find(device: &str) -> Option<&'static Value> {
    DEVICES.as_array().unwrap().iter().find(|listed| listed["name"] == device)
}

/// If it is missing, the test counts as skipped.
pub fn has_opencl(test: &str) -> bool {
    let found = find("opencl:0").is_some();
    if !found {
        skip(&format!("{test}: there is no OpenCL device"));
    }
    found
}

fn has_nvrtc(test: &str) -> bool {
    let (_, printed) = Sandbox::new().kernway("doctor").finish();
    let found = printed.out.lines().any(|line| line.split_whitespace().take(2).eq(["ok", "nvrtc"]));
    if !found {
        skip(&format!("{test}: there is no NVRTC"));
    }
    found
}

fn assert_suite_passes(device: &str) {
    let printed = Sandbox::new().kernway(&format!("doctor --device {device}")).succeeds();
    let cases = ["map-", "reduce-", "cumsum", "softmax-", "layer-norm-", "pool-", "product-", "conv-", "attention-"];
    assert_mentions(&printed.out, &cases);
    assert!(!printed.out.contains("FAILED"), "{}", printed.out);
}

#[test]
fn doctors_suite_passes_on_the_cpu() {
    assert_suite_passes("cpu");
}

#[test]
fn doctors_suite_passes_on_opencl() {
    if has_opencl("doctor's suite") {
        assert_suite_passes("opencl:0");
    }
}

#[test]
fn doctor_runs_only_the_cases_asked_for() {
    let sandbox = Sandbox::new();
    let printed = sandbox.kernway("doctor --device cpu --case pool --case cumsum").succeeds();
    assert_eq!(printed.out.lines().filter(|line| line.contains("  error ")).count(), 3, "{}", printed.out);
    assert_mentions(&sandbox.kernway("doctor --device cpu --case pol1").exits_with(1).err, &["no case starts with"]);
}

#[test]
fn the_example_matches_onnxruntime_on_opencl() {
    if !has_opencl("the example") {
        return;
    }
    assert_eq!(find("opencl:0").unwrap()["targets"], json!(["opencl"]));
    let sandbox = Sandbox::new();
    let on_opencl = |verb, options| {
        sandbox.kernway(&format!("{verb} digits.onnx --inputs zero_to_nine.npz --device opencl:0 {options}"))
    };
    let on_cpu = sandbox.kernway("bench digits.onnx --inputs zero_to_nine.npz --seconds 0 --json").json();
    assert_eq!((&on_cpu["cache"], &on_cpu["device_median_ms"]), (&json!("miss"), &Value::Null));
    for cache in ["miss", "hit"] {
        let figures = on_opencl("bench", "--seconds 0 --json -o out.npz").json();
        assert_eq!((&figures["cache"], &figures["target"]), (&json!(cache), &json!("opencl")));
        assert!(figures["device_median_ms"].is_f64(), "{figures}");
        sandbox.assert_matches_onnxruntime("digits.onnx", "zero_to_nine.npz", "out.npz");
    }
    let profile = on_opencl("profile", "--seconds 0 --json").json();
    assert!(profile["steps"].as_array().unwrap().iter().any(|step| step["flops"] != 0), "{profile}");
    on_opencl("run", "--precision f16").fails_saying(&["f16", "cuda:sm_80", "the target is opencl"]);
}

#[test]
fn minilm_matches_onnxruntime_on_opencl() {
    if has_opencl("MiniLM") {
        check_minilm("opencl:0", &[(1, 128), (3, 21)]);
    }
}

#[test]
fn one_saved_module_runs_on_the_cpu_and_on_opencl_with_no_compiler() {
    if !has_opencl("a saved module") {
        return;
    }
    let sandbox = Sandbox::with_linear_model();
    sandbox.kernway("compile linear.onnx -o m.kwm --target opencl --target cpu").succeeds();
    let described = sandbox.kernway("inspect m.kwm --json").json();
    assert_eq!(
        (&described["targets"][1]["name"], &described["targets"][1]["runs_here"]),
        (&json!("opencl"), &json!(true))
    );
    for device in ["cpu", "opencl:0"] {
        let run = sandbox.kernway(&format!("run m.kwm --inputs x.npz -o y.npz --device {device}"));
        run.env("KERNWAY_LLVM", "absent.so").succeeds();
        sandbox.assert_matches_onnxruntime("linear.onnx", "x.npz", "y.npz");
    }
}

#[test]
fn a_bad_index_on_opencl_names_its_node() {
    if !has_opencl("a bad index") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.python(
        "
        nodes = [node('Gather', ['table', 'ids'], ['y'], name='embed')]
        save_model('m.onnx', nodes, {'ids': ('i8', [3])}, {'y': ('f4', [3, 8])}, {'table': floats(5, 8)})
        np.savez('ids.npz', ids=np.array([1, 77, 2]))",
    );
    sandbox.kernway("run m.onnx --inputs ids.npz --device opencl:0").fails_saying(&["embed", "77"]);
}

#[test]
fn cuda_is_compiled_without_a_gpu_and_each_precision_is_cached_apart() {
    if !has_nvrtc("compiling for CUDA") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.python("save_linear()");
    let compile = |options: &str| {
        let command = format!("compile linear.onnx --shape x=256x200 --target cuda:sm_90 {options}");
        sandbox.kernway(&command).env("CUDA_VISIBLE_DEVICES", "").env("KERNWAY_TENSOR_CORES", "")
    };
    for (options, entries) in [("", 1), ("--precision f32", 1), ("--precision f16", 2)] {
        compile(&format!("-o m.kwm {options}")).succeeds();
        assert_eq!(sandbox.list("cache/kernway/modules").len(), entries);
    }
    compile("-o warp.kwm --precision f16").env("KERNWAY_TENSOR_CORES", "warp").succeeds();
    assert_ne!(sandbox.read("warp.kwm"), sandbox.read("m.kwm"));

    let described = sandbox.kernway("inspect m.kwm --json").env("CUDA_VISIBLE_DEVICES", "").json();
    let target = &described["targets"][0];
    assert_eq!((&target["name"], &target["runs_here"]), (&json!("cuda:sm_90"), &json!(false)));
    assert_mentions(&compile("--emit source").succeeds().out, &["__global__"]);
    assert_mentions(&compile("--emit ptx --precision f16").succeeds().out, &[".target sm_90", "wgmma"]);
    assert!(!compile("--emit ptx").succeeds().out.contains("mma."), "f32 must not use the tensor cores");
}

#[test]
fn a_module_for_another_architecture_is_refused_with_the_remedy() {
    let sandbox = Sandbox::new();
    sandbox.kernway("compile digits.onnx -o opencl.kwm --target opencl").succeeds();
    sandbox.kernway("run opencl.kwm").fails_saying(&["has code for opencl", "--target x86-64"]);
    if has_opencl("a CPU module on a GPU") {
        sandbox.kernway("compile digits.onnx -o cpu.kwm --target x86-64").succeeds();
        sandbox.kernway("run cpu.kwm --device opencl:0").fails_saying(&["has code for x86-64", "--target opencl"]);
    }
}

#[test]
fn a_missing_gpu_or_driver_is_named() {
    let sandbox = Sandbox::new();
    sandbox.kernway("compile digits.onnx -o m.kwm").succeeds();
    for model in ["digits.onnx", "m.kwm"] {
        let cuda = if find("cuda:0").is_some() { "no device cuda:99" } else { "driver" };
        sandbox.kernway(&format!("run {model} --device cuda:99")).fails_saying(&[cuda]);
        let opencl = if find("opencl:0").is_some() { "no device opencl:99" } else { "install" };
        sandbox.kernway(&format!("run {model} --device opencl:99")).fails_saying(&[opencl]);
    }
    assert_mentions(&sandbox.kernway("doctor --device cuda:99").exits_with(1).out, &["FAILED"]);
}

#[test]
fn without_nvrtc_only_cuda_is_lost() {
    let sandbox = Sandbox::new();
    let without_nvrtc = |arguments| sandbox.kernway(arguments).env("KERNWAY_NVRTC", sandbox.path("absent.so"));
    without_nvrtc("compile digits.onnx -o m.kwm --target cuda:sm_90").fails_saying(&["absent.so", "pip install"]);
    assert_mentions(&without_nvrtc("doctor").succeeds().out, &["optional  nvrtc", "pip install"]);
    assert_mentions(&without_nvrtc("compile digits.onnx --target opencl --emit source").succeeds().out, &["kernel "]);
}

#[test]
fn a_lower_precision_is_refused_without_tensor_cores() {
    let sandbox = Sandbox::new();
    for (precision, target) in [("f16", "cpu"), ("bf16", "opencl"), ("tf32", "cuda:sm_75")] {
        let compile = format!("compile digits.onnx -o m.kwm --precision {precision} --target {target}");
        sandbox.kernway(&compile).fails_saying(&[precision, target, "cuda:sm_80 or later"]);
    }
    assert_mentions(&sandbox.kernway("doctor --device cpu --precision f16").exits_with(1).err, &["cuda:sm_80"]);
    sandbox.kernway("compile digits.onnx -o m.kwm").succeeds();
    sandbox.kernway("run m.kwm --precision f16").fails_saying(&["already compiled", "--precision"]);
}

#[test]
fn a_stage_of_another_target_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.kernway("compile digits.onnx --emit ptx").fails_saying(&["llvm", "asm"]);
    sandbox.kernway("compile digits.onnx --target opencl --emit asm").fails_saying(&["source"]);
}
