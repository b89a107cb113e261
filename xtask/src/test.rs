//! Sets up and runs the tests.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell::{cargo, root, run, side_by_side, succeeds, target_folder};
use crate::{opencl, piglit, python, rocm, system};

/// Parts of the names of tests that compute for minutes and wait for nothing. They run side by side, and
/// take whatever the other tests leave of the cores.
const LONG_TESTS: [&str; 4] =
    ["operators_compiled_for", "more_node_cases_pass", "doctors_suite_passes_with_metals_abilities", "_the_reference"];

/// Returns the tests' Python.
pub fn setup() -> Result<PathBuf> {
    let python = python::test_environment()?;
    system::install();
    rocm::unpack_headers();
    opencl::test_variables();
    python::hls_headers(&python)?;
    Ok(python)
}

pub fn test(arguments: &[&str]) -> Result<()> {
    // `cargo test` builds no shared library, and the tests load the OpenCL driver.
    let build = || run(&mut cargo(&["build", "--workspace", "--locked", "--lib", "--tests"]));
    let (python, ()) = side_by_side(setup, build)?;
    // The test harness has no way to skip at run time, so a test that cannot run appends its reason to this file.
    let skipped = target_folder().join("skipped-tests.txt");
    fs::write(&skipped, "")?;
    let nvrtc = match std::env::var_os("KERNWAY_NVRTC") {
        Some(chosen) => chosen.into(),
        None => python::packages_folder(&python)?,
    };
    let suite = Suite([
        ("KERNWAY_NVRTC", nvrtc.into()),
        ("KERNWAY_HLS_INCLUDE", python::hls_headers(&python)?.into()),
        ("KERNWAY_TEST_PYTHON", python.into()),
        ("KERNWAY_TEST_SKIPPED", skipped.clone().into()),
    ]);
    let result = if arguments.is_empty() { suite.run_all() } else { run(suite.command().args(arguments)) };
    let mut reasons = fs::read_to_string(&skipped)?;
    if !piglit::is_installed() {
        reasons.push_str("  piglit: it is not installed\n");
    }
    eprint!("tests skipped: {}\n{reasons}", reasons.lines().count());
    result
}

/// The variables that the tests need.
struct Suite([(&'static str, OsString); 4]);

impl Suite {
    fn command(&self) -> Command {
        let mut command = cargo(&["test", "--workspace", "--locked", "--no-fail-fast"]);
        command.envs(self.0.clone()).envs(opencl::test_variables());
        command
    }

    fn run_all(&self) -> Result<()> {
        // From here on nothing is built, so no program is replaced under a running test.
        run(self.command().args(["--no-run", "--quiet"]))?;
        let others = || {
            let skips = LONG_TESTS.into_iter().flat_map(|name| ["--skip", name]);
            let tested = run(self.command().arg("--").args(skips));
            tested.and(if piglit::is_installed() { piglit::sample() } else { Ok(()) })
        };
        side_by_side(|| self.run_long(&LONG_TESTS), others).map(drop)
    }

    fn run_long(&self, names: &[&str]) -> Result<()> {
        let Some((name, rest)) = names.split_first() else { return Ok(()) };
        side_by_side(|| self.run_long(rest), || self.run_meekly(name)).map(drop)
    }

    /// At the lowest priority, and with the output held back until the end.
    fn run_meekly(&self, name: &str) -> Result<()> {
        let (cargo, path) = (self.command(), target_folder().join(name).with_extension("log"));
        let lowering: &[_] =
            if succeeds("chrt", &["--idle", "0", "true"]) { &["chrt", "--idle", "0"] } else { &["nice"] };
        let mut meek = Command::new(lowering[0]);
        meek.args(&lowering[1..]).arg(cargo.get_program()).args(cargo.get_args()).args(["--tests", "--", name]);
        for (name, value) in cargo.get_envs() {
            match value {
                Some(value) => meek.env(name, value),
                None => meek.env_remove(name),
            };
        }
        let log = fs::File::create(&path)?;
        let result = run(meek.current_dir(root()).stdout(log.try_clone()?).stderr(log));
        let printed = String::from_utf8_lossy(&fs::read(&path)?).into_owned();
        let is_idle = |line: &str| ["", "running 0 tests"].contains(&line) || line.contains("ok. 0 passed");
        let lines: Vec<_> = printed.lines().filter(|line| !is_idle(line) && !line.contains("  Running ")).collect();
        eprintln!("{}", lines.join("\n"));
        result
    }
}
