//! The Python package under programs that are too large for every test run: fastembed and PyTorch.

use std::process::Command;

use anyhow::Result;

use crate::shell::{cargo, root, run, target_folder};
use crate::{bench, python};

/// What fastembed needs beyond the benchmark's environment.
const FASTEMBED: &str = "fastembed==0.10.0 certifi charset-normalizer loguru mmh3 py-rust-stemmers requests urllib3";
const SUITES: [&str; 4] = ["fastembed_swap", "torch_operators", "torch_models", "torch_cuda"];

/// `chosen` are unittest's names, in place of all the suites.
pub fn check(chosen: &[&str]) -> Result<()> {
    let python = bench::install_peers(&bench::folder().join("env"))?;
    let (packages, tests) = (target_folder().join("python-programs"), root().join("tests/python/package"));
    if !packages.join("fastembed").exists() {
        run(python::pip(&python, "install").args(FASTEMBED.split(' ')).args(["--no-deps", "--target"]).arg(&packages))?;
    }
    run(&mut cargo(&["build", "--workspace", "--locked", "--lib", "--example", "xtask"]))?;
    let library = format!("debug/libkernway_python.{}", std::env::consts::DLL_EXTENSION);
    run(Command::new(&python).arg(tests.join("stage.py")).arg(&packages).arg(target_folder().join(library)))?;
    run(Command::new(&python)
        .args(["-m", "unittest", "--verbose"])
        .args(if chosen.is_empty() { &SUITES } else { chosen })
        .env("PYTHONPATH", std::env::join_paths([packages, tests])?))
}
