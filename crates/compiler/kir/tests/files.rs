//! Runs the cases in `tests/files`. Cases are separated by blank lines, and comments say what to give and expect:
//!
//! - `# buffer f32 1 2 -> 3 4` gives a buffer, and what it must hold afterwards (by default, the same);
//! - `# symbols 5 7` and `# tasks 2` give the free dimensions and the number of tasks (by default, one);
//! - `# error text` expects parsing, verifying or running to fail with a message that contains the text.

use kernway_base::DType;
use kernway_kir::{Builder, Result, Type, interpret, parse};

const SCRATCH_BYTES: usize = 64;

fn encode(dtype: &str, numbers: &str) -> Vec<u8> {
    let encode_one = |number: &str| match dtype {
        "f32" => number.parse::<f32>().unwrap().to_le_bytes().to_vec(),
        "f64" => number.parse::<f64>().unwrap().to_le_bytes().to_vec(),
        _ => number.parse::<i128>().unwrap().to_le_bytes()[..dtype[1..].parse::<usize>().unwrap() / 8].to_vec(),
    };
    numbers.split_whitespace().flat_map(encode_one).collect()
}

fn directives<'a>(case: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    case.lines().filter_map(move |line| line.strip_prefix("# ")?.strip_prefix(name)?.strip_prefix(' '))
}

fn run(case: &str, buffers: &mut [Vec<u8>]) -> Result<()> {
    let kernel = parse(case)?;
    assert_eq!(parse(&kernel.to_string()).as_ref(), Ok(&kernel), "the printed form differs:\n{kernel}");
    let symbols: Vec<_> = directives(case, "symbols").flat_map(str::split_whitespace).flat_map(str::parse).collect();
    let tasks = directives(case, "tasks").next().map_or(1, |count| count.parse().unwrap());
    let mut buffers: Vec<_> = buffers.iter_mut().map(Vec::as_mut_slice).collect();
    (0..tasks).try_for_each(|task| interpret(&kernel, &mut buffers, &symbols, &mut [0xff; SCRATCH_BYTES], task))
}

fn check(file: &str) {
    for case in file.split("\n\n") {
        let (mut buffers, expected): (Vec<_>, Vec<_>) = directives(case, "buffer")
            .map(|line| {
                let (dtype, numbers) = line.split_once(' ').unwrap_or((line, ""));
                let (before, after) = numbers.split_once("->").unwrap_or((numbers, numbers));
                (encode(dtype, before), encode(dtype, after))
            })
            .unzip();
        match (run(case, &mut buffers), directives(case, "error").next()) {
            (Ok(()), None) => assert_eq!(buffers, expected, "in\n{case}"),
            (Err(error), Some(text)) if error.to_string().contains(text) => {}
            (outcome, _) => panic!("got {:?} from\n{case}", outcome.map_err(|error| error.to_string())),
        }
    }
}

#[test]
fn arithmetic_follows_the_definitions() {
    check(include_str!("files/arithmetic.kir"));
}

#[test]
fn loops_branches_and_masks_touch_only_what_they_should() {
    check(include_str!("files/control.kir"));
}

#[test]
fn undefined_behaviour_is_caught() {
    check(include_str!("files/faults.kir"));
}

#[test]
fn invalid_kernels_are_refused() {
    check(include_str!("files/invalid.kir"));
}

#[test]
fn syntax_errors_give_their_line() {
    check(include_str!("files/syntax.kir"));
}

#[test]
fn gpu_kernels_print_parse_back_and_are_verified() {
    check(include_str!("files/gpu.kir"));
}

#[test]
fn endless_nesting_is_refused() {
    let text = format!("kernel deep buffers 0 {{\n{}", "if v0 {\n".repeat(100_000));
    assert!(parse(&text).unwrap_err().to_string().contains("nested more than"));
}

#[test]
fn a_built_kernel_prints_parses_back_and_runs() {
    let b = Builder::new(1);
    let ty = Type::vector(DType::F32, 16);
    let mask = Some(b.lane_index(DType::I64, 16).less(3));
    let power = b.cell(b.number(ty, 1.0));
    b.repeat(3, |_| power.set(power.get() * b.buffer(0).load(ty, mask)));
    b.buffer(0).store(power.get(), mask);
    let kernel = b.finish("cube");

    assert_eq!(parse(&kernel.to_string()).unwrap(), kernel);
    let mut numbers = encode("f32", "2 -3 0.5");
    interpret(&kernel, &mut [&mut numbers], &[], &mut [], 0).unwrap();
    assert_eq!(numbers, encode("f32", "8 -27 0.125"));
}
