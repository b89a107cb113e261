//! `--libs`, as far as it goes with no GPU.

use crate::sandbox::{Sandbox, assert_mentions};

#[test]
fn the_plan_names_the_libraries_calls() {
    let command = "compile digits.onnx --target cuda:sm_90 --emit plan";
    let sandbox = Sandbox::new();
    let plan = sandbox.kernway(&format!("{command} --libs cublas,cudnn")).succeeds().out;
    assert_mentions(&plan, &["= cublas_matmul_", "= cudnn_conv_"]);
    let plan = sandbox.kernway(command).succeeds().out;
    assert!(!plan.contains("cublas") && !plan.contains("cudnn"), "{plan}");
}

#[test]
fn integer_sums_go_to_no_library_that_would_round_them() {
    let sandbox = Sandbox::new();
    sandbox.python(
        "
        nodes, weights = [node('ConvInteger', ['x', 'w'], ['y'])], {'w': rng.integers(0, 255, (16, 16, 3, 3), 'u1')}
        save_model('m.onnx', nodes, {'x': ('u1', [1, 16, 9, 9])}, {'y': ('i4', [1, 16, 7, 7])}, weights)",
    );
    for (precision, is_called) in [("f32", true), ("f16", false), ("bf16", false)] {
        let command = format!("compile m.onnx --target cuda:sm_90 --libs cudnn --precision {precision} --emit plan");
        assert_eq!(sandbox.kernway(&command).succeeds().out.contains("cudnn_conv_"), is_called, "{precision}");
    }
}

#[test]
fn a_target_that_cannot_call_a_library_is_refused_by_name() {
    let sandbox = Sandbox::new();
    // The module in the cache must not answer for one with libraries.
    sandbox.kernway("compile digits.onnx -o m.kwm --target opencl").succeeds();
    let again = sandbox.kernway("compile digits.onnx -o m.kwm --target opencl --libs cudnn");
    again.fails_saying(&["library cudnn needs CUDA", "the target is opencl"]);
    sandbox.kernway("run digits.onnx --libs cublas").fails_saying(&["library cublas needs CUDA", "x86-64"]);
    let doctor = sandbox.kernway("doctor --device cpu --libs cublas --case cumsum").exits_with(1);
    assert_mentions(&doctor.err, &["library cublas needs CUDA"]);
    sandbox.kernway("run m.kwm --libs cublas").fails_saying(&["already compiled", "--libs"]);
}

#[test]
fn an_unknown_library_is_wrong_usage() {
    let printed = Sandbox::new().kernway("run digits.onnx --libs cublas,mkl").exits_with(2);
    assert_mentions(&printed.err, &["\"mkl\"", "cublas or cudnn"]);
}

#[test]
fn doctor_names_the_package_of_a_missing_library() {
    let sandbox = Sandbox::new();
    let doctor = sandbox.kernway("doctor --device cuda:0 --libs cublas").env("KERNWAY_CUBLAS", "/absent/libcublas.so");
    assert_mentions(&doctor.exits_with(1).out, &["cannot open cuBLAS", "/absent/", "pip install nvidia-cublas"]);
}
