//! The suite on a processor that has no node: each case goes by way of files through a `kernway-run`.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use kernway_base::Isa;
use kernway_pipeline::{Cpu, Target};
use rayon::prelude::*;

use super::{Case, F32_LIMIT, chosen_cases, relative_error, verdict, without_panic};
use crate::models::arrays::npz;
use crate::models::run::save;
use crate::terminal;

/// Prints a line for each case, and says which of them passed. `runner` is split as a shell would.
pub fn run_through(runner: &str, target: &kernway::Target, prefixes: &[String]) -> Result<Vec<bool>> {
    let Some(Isa::Cpu(level)) = Isa::parse(&target.to_string()) else {
        bail!("--runner needs the --target of a processor, such as aarch64 or x86-64-v3, and {target} is not one");
    };
    let words = shlex::split(runner).filter(|words| !words.is_empty());
    let words = words.context("--runner is not a command; write it as \"qemu-aarch64 ./kernway-run\"")?;
    let target = Target::Cpu(Cpu::new(level, level.typical_caches()));
    let cases = chosen_cases(prefixes)?;
    let errors: Vec<_> = {
        let _spinner = terminal::spinner("running the cases");
        cases.par_iter().with_max_len(1).map(|case| without_panic(|| error(case, &target, &words))).collect()
    };
    let width = cases.iter().map(|case| case.name.len()).max().unwrap_or(0);
    let report = |(case, error): (&Case, _)| {
        let (passed, status, text) = verdict(error, F32_LIMIT);
        terminal::print(format!("{status:8}  {:width$}  {text}", case.name)).map(|()| passed)
    };
    cases.iter().zip(errors).map(report).collect()
}

/// The worst over all runs and outputs, which are those of one session.
fn error(case: &Case, target: &Target, runner: &[String]) -> Result<f64> {
    let folder = tempfile::tempdir().context("cannot make a folder for the case; set TMPDIR")?;
    let [module, inputs, outputs] = ["case.kwm", "in", "out"].map(|name| folder.path().join(name));
    case.compile(target)?.save(&module)?;
    fs::create_dir(&inputs)?;
    let runs = || case.runs.iter().chain(case.runs.first()).zip((0..).map(|index| format!("{index:03}.npz")));
    for ((tensors, _), file) in runs() {
        save(case.graph.inputs().iter().map(|port| port.name.as_str()).zip(tensors), &inputs.join(file))?;
    }

    let ended = Command::new(&runner[0]).args(&runner[1..]).args([&module, &inputs, &outputs]).output();
    let ended = ended.with_context(|| format!("cannot start {}", runner[0]))?;
    ensure!(ended.status.success(), "{}\n{}", ended.status, String::from_utf8_lossy(&ended.stderr).trim_end());

    let mut worst = 0.0;
    for ((_, expected), file) in runs() {
        let found = npz::read(File::open(outputs.join(file)).context("the runner wrote no outputs")?)?;
        ensure!(found.len() == expected.len(), "there are {} outputs, not {}", found.len(), expected.len());
        for ((_, found), expected) in found.iter().zip(expected) {
            worst = relative_error(found, expected)?.max(worst);
        }
    }
    Ok(worst)
}
