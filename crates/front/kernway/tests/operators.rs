//! Every operator, in each of its forms, against ONNX Runtime: with free shapes and fixed, interpreted and compiled.
//!
//! `tests/python/operator_cases.py` writes the cases. `KERNWAY_TEST_CASES=Conv` runs only those whose name holds that.
//! Unless it is set, the instruction sets below this machine's best get a sample of them, and a model with free
//! shapes is compiled for only one set of fixed ones.

#[path = "../../../../tests/skip.rs"]
mod skip;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use kernway::{Compiler, DType, Target, Tensor};
use kernway_base::CpuLevel;
use kernway_graph::{Op, reference};
use serde_json::Value;

/// Of the largest finite magnitude in the expected tensor.
const TOLERANCE: f64 = 1e-5;
const SAMPLE_STEP: usize = 5;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;
type Shapes = [(String, Vec<usize>)];

struct Case {
    name: String,
    model: Vec<u8>,
    /// Whether it imports with its dimensions left free.
    free: bool,
    /// Whether it is one graph, as the reference interpreter needs.
    interpreted: bool,
    runs: Vec<Run>,
}

struct Run {
    inputs: Vec<(String, Tensor)>,
    outputs: Vec<Tensor>,
}

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let python = env::var_os("KERNWAY_TEST_PYTHON").expect("KERNWAY_TEST_PYTHON is not set; run `cargo xtask test`");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/python/operator_cases.py");
    let folder = tempfile::tempdir().unwrap();
    let written = Command::new(python).arg(script).arg(folder.path()).output().unwrap();
    assert!(written.status.success(), "writing the cases failed:\n{}", String::from_utf8_lossy(&written.stderr));
    let read = |name: &str| fs::read(folder.path().join(name)).unwrap();
    let (index, data): (Vec<Value>, _) = (serde_json::from_slice(&read("cases.json")).unwrap(), read("data.bin"));
    let cases = index.iter().map(|case| Case {
        name: case["name"].as_str().unwrap().to_owned(),
        model: read(case["model"].as_str().unwrap()),
        free: case["free"].as_bool().unwrap(),
        interpreted: case["interpreted"].as_bool().unwrap(),
        runs: case["runs"].as_array().unwrap().iter().map(|run| read_run(run, &data)).collect(),
    });
    let wanted = env::var("KERNWAY_TEST_CASES").unwrap_or_default();
    cases.filter(|case| case.name.contains(&wanted)).collect()
});

#[test]
fn interpreted_operators_match_onnxruntime() {
    check_cases(1, |case, shapes, runs| {
        if !case.interpreted {
            return Ok(());
        }
        let graph = kernway_onnx::import_bytes(&case.model, shapes)?;
        runs.iter().try_for_each(|run| {
            let given = |name: &str| run.inputs.iter().find(|(input, _)| input == name).unwrap().1.clone();
            let inputs: Vec<_> = graph.inputs().iter().map(|port| given(&port.name)).collect();
            compare(&reference::run(&graph, &inputs)?, &run.outputs)
        })
    });
}

#[test]
fn operators_compiled_for_the_baseline_match_onnxruntime() {
    check_compiled(CpuLevel::X86_64, Target::X86_64);
}

#[test]
fn operators_compiled_for_avx2_match_onnxruntime() {
    check_compiled(CpuLevel::X86_64V3, Target::X86_64V3);
}

#[test]
fn operators_compiled_for_avx512_match_onnxruntime() {
    check_compiled(CpuLevel::X86_64V4, Target::X86_64V4);
}

fn check_compiled(level: CpuLevel, target: Target) {
    if !skip::runs_here(level) {
        return;
    }
    let is_best_here = kernway_drivers::cpu::host_level().unwrap().base() == level;
    let is_whole = env::var_os("KERNWAY_TEST_CASES").is_some();
    check_cases(if is_whole || is_best_here { 1 } else { SAMPLE_STEP }, |case, shapes, runs| {
        // Fixing the shapes does the same for every instruction set, so the lesser ones try only the harder form.
        let is_wanted = is_best_here && (is_whole || std::ptr::eq(&runs[0], &case.runs[0]));
        if !is_wanted && case.free && !shapes.is_empty() {
            return Ok(());
        }
        let compiler = Compiler::new().target(target.clone());
        let compiler = shapes.iter().fold(compiler, |compiler, (name, shape)| compiler.shape(name, shape));
        let session = compiler.compile_bytes(&case.model)?.load()?;
        runs.iter().try_for_each(|run| compare(&session.run(&run.inputs)?.into_tensors(), &run.outputs))
    });
}

/// Gives `check` every `step`th model: once with free shapes and all its runs, and once fixed to each run. Lists every
/// failure.
fn check_cases(step: usize, check: impl Fn(&Case, &Shapes, &[Run]) -> Outcome) {
    assert!(!CASES.is_empty(), "no case matches KERNWAY_TEST_CASES");
    let mut failures = Vec::new();
    for case in CASES.iter().step_by(step) {
        let fixed = case.runs.chunks(1).map(|run| {
            (run[0].inputs.iter().map(|(name, tensor)| (name.clone(), tensor.shape().to_vec())).collect(), run)
        });
        for (shapes, runs) in case.free.then_some((Vec::new(), &case.runs[..])).into_iter().chain(fixed) {
            let outcome = catch_unwind(AssertUnwindSafe(|| check(case, &shapes, runs)));
            if let Err(error) = outcome.unwrap_or_else(|_| Err("it panicked".into())) {
                failures.push(format!("{}, with fixed shapes {shapes:?}:\n    {error}", case.name));
                break;
            }
        }
    }
    assert!(failures.is_empty(), "{} of {} cases failed:\n{}", failures.len(), CASES.len(), failures.join("\n"));
}

fn compare(found: &[Tensor], expected: &[Tensor]) -> Outcome {
    let types = |tensors: &[Tensor]| tensors.iter().map(|one| (one.dtype(), one.shape().to_vec())).collect::<Vec<_>>();
    if types(found) != types(expected) {
        return Err(format!("the outputs are {found:?}, not {expected:?}").into());
    }
    for (output, (found, expected)) in found.iter().zip(expected).enumerate().filter(|(_, (a, b))| a != b) {
        let (ours, theirs) = (as_f64(found)?, as_f64(expected)?);
        if !expected.dtype().is_float() {
            return Err(format!("output {output} is {ours:?}, not {theirs:?}").into());
        }
        let allowed = TOLERANCE * theirs.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most));
        let agree = |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= allowed || a.is_nan() && b.is_nan();
        if let Some(at) = ours.iter().zip(&theirs).position(|pair| !agree(pair)) {
            return Err(
                format!("element {at} of output {output}, {found:?}, is {}, not {}", ours[at], theirs[at]).into()
            );
        }
    }
    Ok(())
}

fn as_f64(tensor: &Tensor) -> Outcome<Vec<f64>> {
    Ok(reference::eval(&Op::Cast(DType::F64), &[tensor], tensor.shape(), &[])?.values()?.to_vec())
}

fn read_run(run: &Value, data: &[u8]) -> Run {
    let inputs = run["inputs"].as_object().unwrap().iter();
    Run {
        inputs: inputs.map(|(name, array)| (name.clone(), read_tensor(array, data))).collect(),
        outputs: run["outputs"].as_array().unwrap().iter().map(|array| read_tensor(array, data)).collect(),
    }
}

fn read_tensor(array: &Value, data: &[u8]) -> Tensor {
    let number = |value: &Value| value.as_u64().unwrap() as usize;
    let dtype = DType::ALL.into_iter().find(|dtype| array["dtype"] == dtype.name()).unwrap();
    let shape: Vec<_> = array["shape"].as_array().unwrap().iter().map(number).collect();
    Tensor::from_bytes(dtype, &shape, &data[number(&array["offset"])..][..number(&array["length"])]).unwrap()
}
