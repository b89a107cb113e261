//! rocBLAS and MIOpen: used while they agree with our own kernels, and dropped when they do not.

use std::collections::BTreeSet;

use crate::mock::{Machine, runs_cleanly};
use crate::sandbox::assert_mentions;

/// No two sizes of the convolution are equal, so that arguments which have changed places are noticed.
const MODEL: &str = "
    nodes = [node('Conv', ['x', 'w'], ['c'], group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 1, 0]),
             node('MatMul', ['shared', 'c'], ['p']), node('MatMul', ['p', 'last'], ['y'])]
    weights = {'w': floats(10, 4, 3, 2), 'shared': floats(12, 9), 'last': floats(11, 7)}
    save_model('m.onnx', nodes, {'x': ('f4', ['batch', 8, 17, 13])}, {'y': ('f4', ['batch', 10, 12, 7])}, weights)
    np.savez('x.npz', x=floats(3, 8, 17, 13))";

const RUN: &str = "run m.kwm --device hip:0 --inputs x.npz --output y.npz";

fn machine_with_module() -> Option<Machine> {
    let machine = Machine::with("gfx90a")?;
    machine.sandbox.python(MODEL);
    machine.kernway("compile m.onnx --target hip:gfx90a --libs rocblas,miopen -o m.kwm").succeeds();
    Some(machine)
}

#[test]
fn a_library_is_used_unless_it_disagrees_or_fails_and_the_answer_is_right_either_way() {
    let Some(machine) = machine_with_module() else { return };
    let trials: [(_, _, &[_], &[_]); 4] = [
        ("MOCK_WRONG", "none", &["miopen", "rocblas"], &[]),
        ("MOCK_WRONG", "rocblas", &["miopen"], &["dropping rocblas", "hip:0, rocblas_matmul gave", "own kernel gave"]),
        ("MOCK_WRONG", "miopen", &["rocblas"], &["dropping miopen", "hip:0, miopen_conv gave"]),
        ("MOCK_FAILING", "miopen", &["rocblas"], &["dropping miopen", "failed", "miopenStatusBadParm"]),
    ];
    for (fault, library, used, words) in trials {
        machine.sandbox.write("log", "");
        let printed = runs_cleanly(machine.kernway(RUN).env(fault, library).env("MOCK_LOG", "log"));
        assert_mentions(&printed.err, words);
        assert_eq!(printed.err.matches("warning:").count(), words.len().min(1), "{}", printed.err);
        let log = String::from_utf8(machine.sandbox.read("log")).unwrap();
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(log.lines())), used);
        machine.sandbox.assert_matches_onnxruntime("m.onnx", "x.npz", "y.npz");
    }
    for (variable, words) in
        [("KERNWAY_ROCBLAS", ["rocBLAS", "package rocblas"]), ("KERNWAY_MIOPEN", ["MIOpen", "miopen-hip"])]
    {
        machine.kernway(RUN).env(variable, "/absent").fails_saying(&[&["cannot open"], &words[..]].concat());
    }
}

#[test]
fn doctor_tries_the_libraries_in_every_precision_and_fails_one_that_is_dropped() {
    let Some(machine) = Machine::with("gfx90a") else { return };
    let doctor = "doctor --device hip:0 --libs rocblas,miopen --case product-odd --case conv-odd-channels";
    let printed = runs_cleanly(machine.kernway(doctor));
    assert!(!printed.err.contains("warning:"), "{}", printed.err);
    let printed = machine.kernway(&format!("{doctor} --precision f16")).env("MOCK_WRONG", "miopen").exits_with(1);
    assert_mentions(&printed.out, &["ok        f16     conv-odd-channels", "FAILED    miopen did not agree"]);
}
