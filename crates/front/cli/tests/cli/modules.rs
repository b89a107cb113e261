//! Module files: their shapes, their targets and their damage.

use kernway_base::{CpuLevel, GpuRecord};
use serde_json::json;

use crate::sandbox::{Sandbox, flip_byte};
use crate::skip::{runs_here, skip};

#[test]
fn a_module_runs_without_its_model_or_llvm() {
    let sandbox = Sandbox::with_linear_model();
    sandbox.kernway("compile linear.onnx -o any-name").succeeds();
    std::fs::rename(sandbox.path("linear.onnx"), sandbox.path("moved.onnx")).unwrap();
    sandbox.kernway("run any-name --inputs x.npz -o y.npz").env("KERNWAY_LLVM", "absent.so").succeeds();
    sandbox.assert_matches_onnxruntime("moved.onnx", "x.npz", "y.npz");
    sandbox.kernway("compile any-name -o again.kwm").fails_saying(&["already compiled"]);
    sandbox.kernway("run any-name --target x86-64").fails_saying(&["already compiled"]);
}

#[test]
fn free_dimensions_stay_free_unless_shapes_or_inputs_fix_them() {
    let sandbox = Sandbox::with_linear_model();
    for (options, rows) in [("", json!("rows")), ("--shape x=7x200", json!(7)), ("--inputs x.npz", json!(3))] {
        sandbox.kernway(&format!("compile linear.onnx -o m.kwm {options}")).succeeds();
        assert_eq!(sandbox.kernway("inspect m.kwm --json").json()["outputs"][0]["shape"], json!([rows, 500]));
    }
}

#[test]
fn a_module_for_several_targets_picks_the_best_that_runs() {
    let sandbox = Sandbox::new();
    sandbox.kernway("compile digits.onnx -o m.kwm --target x86-64-v3 --target x86-64-v4 --target x86-64").succeeds();
    assert_eq!(sandbox.kernway("inspect m.kwm --json").json()["targets"].as_array().unwrap().len(), 3);
    for level in sandbox.kernway("devices --json").json()[0]["targets"].as_array().unwrap() {
        let bench = sandbox.kernway("bench m.kwm --inputs zero_to_nine.npz -o out.npz --seconds 0 --json");
        let level = level.as_str().unwrap();
        let base = level.trim_end_matches("-bf16").trim_end_matches("-vnni");
        assert_eq!(bench.env("KERNWAY_CPU_LEVEL", level).json()["target"], base);
        sandbox.assert_matches_onnxruntime("digits.onnx", "zero_to_nine.npz", "out.npz");
    }
}

#[test]
fn a_module_for_a_better_cpu_is_refused_with_the_remedy() {
    let sandbox = Sandbox::new();
    let on_an_old_cpu = |arguments| sandbox.kernway(arguments).env("KERNWAY_CPU_LEVEL", "x86-64");
    on_an_old_cpu("compile digits.onnx -o m.kwm --target x86-64-v4").succeeds();
    sandbox.write("out.npz", "precious");
    on_an_old_cpu("run m.kwm -o out.npz").fails_saying(&["x86-64-v4", "--target x86-64"]);
    assert_eq!(sandbox.read("out.npz"), b"precious");
    assert_eq!(on_an_old_cpu("inspect m.kwm --json").json()["targets"][0]["runs_here"], false);
}

#[test]
fn a_damaged_module_is_refused() {
    let sandbox = Sandbox::with_linear_model();
    sandbox.kernway("compile linear.onnx -o whole.kwm").succeeds();
    let whole = sandbox.read("whole.kwm");
    sandbox.write("out.npz", "precious");
    let assert_refused = |cause: &str| {
        sandbox.kernway("run m.kwm -o out.npz").fails_saying(&["m.kwm", cause]);
        assert_eq!(sandbox.read("out.npz"), b"precious");
        sandbox.kernway("inspect m.kwm").fails_saying(&["m.kwm", cause]);
    };
    for (length, cause) in [(0, "empty"), (5, "cut off"), (300, "cut off"), (whole.len() - 1, "cut off")] {
        sandbox.write("m.kwm", &whole[..length]);
        assert_refused(cause);
    }
    for (position, cause) in [(1, "not a Kernway module"), (30, "damaged"), (400, "damaged")] {
        sandbox.write("m.kwm", &whole);
        flip_byte(&sandbox.path("m.kwm"), |_| position);
        assert_refused(cause);
    }
    sandbox.write("m.kwm", &whole);
    flip_byte(&sandbox.path("m.kwm"), |length| length - 1000);
    assert_refused("weights");
}

/// If this fails, the format or the kernels' contract has changed. Do not make the fixture again.
#[test]
fn a_module_of_format_version_1_still_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("m.kwm", include_bytes!("fixtures/version1.kwm"));
    assert_eq!(sandbox.read("m.kwm")[8..12], 1u32.to_le_bytes());
    let module = sandbox.kernway("inspect m.kwm --json").json();
    assert_eq!(module["outputs"], json!([{ "name": "y", "dtype": "f32", "shape": ["n", 2] }]));
    sandbox.python("np.save('good.npy', np.array([2, 0, -1])); np.save('bad.npy', np.array([4]))");
    for level in [CpuLevel::X86_64, CpuLevel::X86_64V3].into_iter().filter(|&level| runs_here(level)) {
        let kernway = |arguments| sandbox.kernway(arguments).env("KERNWAY_CPU_LEVEL", level.name());
        assert_eq!(kernway("bench m.kwm --seconds 0 --json").json()["target"], level.name());
        kernway("run m.kwm --inputs ids=good.npy -o out.npz").succeeds();
        sandbox.python("assert np.load('out.npz')['y'].tolist() == [[44, 22], [8, 4], [62, 31]]");
        kernway("run m.kwm --inputs ids=bad.npy").fails_saying(&["lookup", "4", "out of range"]);
    }
}

/// As above, for the records of GPU kernels and the way that they are launched.
#[test]
fn a_module_of_format_version_1_with_gpu_programs_still_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("m.kwm", include_bytes!("fixtures/version1-gpu.kwm"));
    assert_eq!(sandbox.read("m.kwm")[8..12], 1u32.to_le_bytes());
    let module = kernway_module::Module::open(sandbox.path("m.kwm")).unwrap();
    let (devices, programs) = (sandbox.kernway("devices --json").json(), module.programs());
    assert_eq!(programs.iter().map(|program| program.target.to_string()).collect::<Vec<_>>(), ["cuda:sm_90", "opencl"]);
    sandbox.python("np.save('good.npy', np.array([2, 0, -1])); np.save('bad.npy', np.array([4]))");
    for (program, mark) in programs.iter().zip([&b"\x7fELF"[..], b"kernel"]) {
        // This much needs no device.
        for entry in &program.plan.kernels {
            let record = postcard::from_bytes(&program.code[entry.offset as usize..]).unwrap();
            let GpuRecord::Kernel(kernel) = record else { panic!("{} is not a kernel", entry.name) };
            assert!(kernel.threads > 0 && kernel.image.windows(mark.len()).any(|bytes| bytes == mark));
        }
        let target = program.target.to_string();
        let Some(device) = devices.as_array().unwrap().iter().find(|device| device["targets"][0] == target) else {
            skip(&format!("no device runs {target}"));
            continue;
        };
        let run =
            |options| sandbox.kernway(&format!("run m.kwm --device {} {options}", device["name"].as_str().unwrap()));
        run("--inputs ids=good.npy -o out.npz").succeeds();
        sandbox.python("assert np.load('out.npz')['y'].tolist() == [[44, 22], [8, 4], [62, 31]]");
        run("--inputs ids=bad.npy").fails_saying(&["lookup", "4", "out of range"]);
    }
}
