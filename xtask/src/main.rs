//! The project's tasks: set-up, tests, lints and benchmarks.
//!
//! It drives other programs, and links none of Kernway's crates.

mod arm;
mod bench;
mod c_runtime;
mod fuzz;
mod install_check;
mod macos;
mod opencl;
mod package;
mod peak;
mod piglit;
mod python;
mod python_programs;
mod ray;
mod rocm;
mod shell;
mod system;
mod test;

use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};

use crate::shell::{cargo, output_of, root, run, side_by_side};

const USAGE: &str = "\
usage: cargo xtask TASK

  setup            install what tests and lints need: Python packages under target/, PoCL and some Debian packages
  test [ARGS]      set up, then run every test; ARGS go to cargo test, and without any a sample of piglit follows
  piglit [REGEX]   run piglit's OpenCL tests through a node, and natively those that do not pass (slow)
  node-cases [..]  run ONNX's own node cases beside ONNX Runtime, as `test` does; --help lists the options
  large-model      compile and run a model with 2.4 GB of weights, and check the memory that it takes (slow)
  python-programs  run fastembed and torch.compile on the Python package, in the benchmark's environment (slow)
  operators        rewrite the tables of docs/operators.md from the registry
  ray [TEST]..     test kernway.ray on a local Ray cluster of two nodes (slow)
  lint             rustfmt, clippy, ruff and mypy, and a check of the build without the compiler
  bench [ARGS]     measure speed beside ONNX Runtime and OpenVINO; see bench/README.md
  bench generation measure greedy decoding beside ONNX Runtime
  bench remote     measure runs on a node beside plain TCP
  bench ray        measure Ray Data beside two plain processes
  fuzz NAME SECS   run a fuzz target: frames, 842, onnx or module
  c-runtime DIR    build the small runtime's libraries, and lay them out under DIR with their header
  arm build        cross-build the node and the small runtime for 64-bit Arm Linux
  arm check MODEL..  check the templates, and these models, on both under qemu-aarch64 (slow)
  macos [ARGS]     cargo check for aarch64-apple-darwin, from Linux
  rocm [--include DIR] [MODEL..]  check AMD code for the six models, or these, and run it on a mock of ROCm (slow)
  peak THREADS     measure this machine's f32 multiply-add peak, in GFLOP/s
  install --prefix DIR  build, and install the commands, libraries, manual and systemd unit; see docs/install.md
  package [wheel|deb]   build both packages, or one, into target/packages
  install-check [..]    build for release, and try the wheel, pip, the .deb, the README and cargo install (slow)";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["setup"] => test::setup().map(|python| println!("{}", python.display())),
        ["test", rest @ ..] => test::test(rest),
        ["piglit", patterns @ ..] => piglit::profile(patterns),
        ["node-cases", rest @ ..] => node_cases(rest),
        ["large-model"] => large_model(),
        ["python-programs", rest @ ..] => python_programs::check(rest),
        ["operators"] => operators(),
        ["lint"] => lint(),
        ["ray", rest @ ..] => ray::test(rest),
        ["bench", "ray", rest @ ..] => ray::bench(rest),
        ["bench", rest @ ..] => bench::bench(rest),
        ["fuzz", target, seconds] => fuzz::fuzz(target, seconds),
        ["c-runtime", prefix] => c_runtime::build(prefix.as_ref()),
        ["arm", "check", models @ ..] => arm::check(models),
        ["arm", "build"] => arm::build("release").map(|folder| println!("{}", folder.display())),
        ["macos", rest @ ..] => macos::check(rest),
        ["rocm", rest @ ..] => rocm::check(rest),
        ["peak", threads] => peak::print(threads),
        ["install", rest @ ..] => package::install(rest),
        ["package", rest @ ..] => package::package(rest),
        ["install-check", rest @ ..] => install_check::check(rest),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn node_cases(arguments: &[&str]) -> Result<()> {
    let python = python::test_environment()?;
    run(&mut cargo(&["build", "--workspace", "--locked", "--bin", "kernway"]))?;
    run(Command::new(python)
        .args(["-m", "node_cases", "--kernway"])
        .arg(shell::target_folder().join("debug/kernway"))
        .args(arguments)
        .env("PYTHONPATH", root().join("tests/python")))
}

fn large_model() -> Result<()> {
    let python = python::test_environment()?;
    run(&mut cargo(&["build", "--workspace", "--locked", "--bin", "kernway"]))?;
    let script = root().join("tests/python/large_model.py");
    run(Command::new(python).arg(script).arg(shell::target_folder().join("debug/kernway")))
}

fn operators() -> Result<()> {
    let test = ["test", "--locked", "--package", "kernway-onnx", "--lib", "the_documentation_lists_the_registry"];
    run(cargo(&test).env("KERNWAY_TEST_REWRITE", "1"))
}

fn lint() -> Result<()> {
    run(&mut cargo(&["fmt", "--all", "--check"]))?;
    let clippy = || {
        run(&mut cargo(&["clippy", "--workspace", "--all-targets", "--locked", "--", "-D", "warnings"]))?;
        lint_small_build()
    };
    side_by_side(lint_python, clippy).map(drop)
}

fn lint_python() -> Result<()> {
    let python = python::test_environment()?;
    let module = |arguments: &[&str]| run(Command::new(&python).current_dir(root()).arg("-m").args(arguments));
    module(&["ruff", "check", "."])?;
    module(&["ruff", "format", "--check", "."])?;
    let list = ["ls-files", "--cached", "--others", "--exclude-standard", "*.py", ":!*/tests/*", ":!tests/*"];
    let sources = output_of(Command::new("git").current_dir(root()).args(list))?;
    module(&["mypy"].into_iter().chain(sources.lines()).collect::<Vec<_>>())
}

/// The build for small boards must compile, and must hold no part of the compiler.
fn lint_small_build() -> Result<()> {
    run(&mut cargo(&["clippy", "--no-default-features", "--locked", "--", "-D", "warnings"]))?;
    let crates = output_of(&mut cargo(&["tree", "--no-default-features", "--locked", "--edges", "normal"]))?;
    ensure!(!crates.contains("crates/compiler/"), "the build without the feature `compiler` uses it:\n{crates}");
    Ok(())
}
