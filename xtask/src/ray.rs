//! `kernway.ray` on a local cluster, in an environment of its own, since Ray is too large for every test run.

use std::process::Command;

use anyhow::Result;

use crate::shell::{cargo, root, run, target_folder};
use crate::{opencl, python, system};

/// `chosen` are unittest's names, in place of all the tests.
pub fn test(chosen: &[&str]) -> Result<()> {
    system::install();
    run(script("tests/python/ray_cluster.py")?.args(chosen).envs(opencl::test_variables()))
}

pub fn bench(arguments: &[&str]) -> Result<()> {
    run(script("bench/ray_data.py")?.args(arguments))
}

/// The debug build does: both sides of the benchmark spend their time in the same generated kernels.
fn script(path: &str) -> Result<Command> {
    let (package, built) = (target_folder().join("ray/package"), target_folder().join("debug"));
    let python = python::environment(&target_folder().join("ray/env"), "xtask/requirements-ray.txt")?;
    run(&mut cargo(&["build", "--workspace", "--locked", "--lib", "--bin", "kernway", "--example", "xtask"]))?;
    let library = built.join(format!("libkernway_python.{}", std::env::consts::DLL_EXTENSION));
    run(Command::new(&python).arg(root().join("tests/python/package/stage.py")).arg(&package).arg(library))?;
    let mut command = Command::new(python);
    command.arg(root().join(path)).arg(built.join("kernway"));
    command.env("PYTHONPATH", std::env::join_paths([package, root().join("bench")])?);
    Ok(command)
}
