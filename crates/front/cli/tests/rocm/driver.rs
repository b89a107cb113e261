//! Devices, runs, `doctor` and nodes, on the mock.

use crate::mock::{Machine, runs_cleanly};
use crate::node::Node;
use crate::sandbox::{Sandbox, assert_mentions};
use crate::{TARGETS, large_models, models};

#[test]
fn a_missing_or_old_rocm_is_reported_with_what_to_install() {
    let sandbox = Sandbox::new();
    let run = |library| sandbox.kernway("run digits.onnx --device hip:0").env("KERNWAY_HIP", library);
    run("/absent/libamdhip64.so").fails_saying(&["cannot open HIP", "/absent/", "hip-runtime-amd", "KERNWAY_HIP"]);
    run("libc.so.6").fails_saying(&["it lacks hipGetDevicePropertiesR0000", "ROCm 6.0 or later"]);
}

#[test]
fn devices_keep_their_numbers_and_those_without_code_are_refused_by_name() {
    let Some(machine) = Machine::with("gfx1036,gfx1100") else { return };
    let listed = machine.kernway("devices").succeeds().out;
    assert_mentions(&listed, &["hip:1 ", "Mock GPU 1: hip:gfx1100, 110 processors, 64 KiB"]);
    assert!(!listed.contains("hip:0"), "{listed}");
    let run = |device| machine.kernway(&format!("run digits.onnx --device {device}"));
    run("hip:0").fails_saying(&["hip:0 (Mock GPU 0) is a gfx1036", "gfx90a, gfx942, gfx1100", "opencl:N"]);
    run("hip:2").fails_saying(&["there is no device hip:2"]);
    run("hip:0").env("MOCK_GPUS", "").fails_saying(&["finds none", "rocminfo", "/dev/kfd"]);
}

#[test]
fn a_module_for_every_target_matches_onnxruntime_on_each() {
    let Some(machine) = Machine::with(&TARGETS.join(",")) else { return };
    let targets = TARGETS.map(|target| format!("--target hip:{target}")).join(" ");
    for [model, inputs] in models() {
        let compile = machine.kernway(&format!("compile {model} --inputs {inputs} -o m.kwm {targets}"));
        compile.env("MOCK_GPUS", "").succeeds();
        // Both of CDNA's have the same IR, so large models leave out one.
        for device in (0..TARGETS.len()).skip(large_models().len().min(1)) {
            runs_cleanly(machine.kernway(&format!("run m.kwm --device hip:{device} --inputs {inputs} --output y.npz")));
            machine.sandbox.assert_matches_onnxruntime(&model, &inputs, "y.npz");
        }
    }
}

#[test]
fn models_in_f16_are_near_onnxruntime_on_both_kinds_of_matrix_instruction() {
    let Some(machine) = Machine::with("gfx90a,gfx1100") else { return };
    for [model, inputs] in models() {
        for device in ["hip:0", "hip:1"] {
            let options = format!("--device {device} --precision f16 --inputs {inputs} --output y.npz");
            runs_cleanly(machine.kernway(&format!("run {model} {options}")));
            machine.sandbox.python(&format!(
                "
                session = onnxruntime.InferenceSession({model:?})
                for ours, theirs in zip(np.load('y.npz').values(), session.run(None, dict(np.load({inputs:?})))):
                    assert np.linalg.norm(ours - theirs) <= 1e-2 * np.linalg.norm(theirs), ({model:?}, {device:?})"
            ));
        }
    }
}

/// Each case is run again from its graph, and those that are free at a second shape.
#[test]
fn doctor_finds_the_templates_right() {
    let Some(machine) = Machine::with("gfx90a,gfx1100") else { return };
    let few = "--case map-16-bit --case map-gather-free --case map-integers --case reduce-free --case product-odd";
    let (devices, cases) = if large_models().is_empty() { (1, few) } else { (2, "") };
    for device in 0..devices {
        let report = runs_cleanly(machine.kernway(&format!("doctor --device hip:{device} {cases}"))).out;
        assert_mentions(&report, &["hip:0 is Mock GPU 0", "ok        bf16    product-odd"]);
    }
}

#[test]
fn a_node_offers_its_gpu_and_runs_code_compiled_for_it() {
    let Some(machine) = Machine::with("gfx942") else { return };
    let node = machine.variables.iter().fold(Node::setup(), |setup, (name, value)| setup.env(name, value)).start();
    let address = &node.address;
    let client = |arguments: String| {
        machine.kernway(&arguments).env("KERNWAY_HIP", "/absent").env("KERNWAY_KEY_FILE", node.key_file())
    };
    let listed = client(format!("devices --nodes {address}")).succeeds().out;
    assert_mentions(&listed, &[&format!("{address}/hip:0"), "hip:gfx942"]);

    machine.sandbox.python("save_linear()");
    client(format!("run linear.onnx --device any/hip --nodes {address} --inputs x.npz --output y.npz")).succeeds();
    machine.sandbox.assert_matches_onnxruntime("linear.onnx", "x.npz", "y.npz");
    client("compile linear.onnx --target hip:gfx90a -o other.kwm".into()).succeeds();
    client(format!("run other.kwm --device {address}/hip:0 --inputs x.npz"))
        .fails_saying(&["hip:gfx90a", "hip:gfx942"]);
    assert!(!node.log().contains("mock:"), "{}", node.log());
}
