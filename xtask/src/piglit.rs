//! Piglit's OpenCL tests through a private node. None that passes on the machine's own driver may fail there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell::{cargo, run, target_folder};
use crate::{opencl, system};

const PIGLIT: &str = "/usr/bin/piglit";

/// Every test of the API and of building, and kernels with each kind of argument and of work size.
const SAMPLE: &[&str] = &[
    "^(api|custom)@",
    "^program@(build@|bitcoin|check|run)",
    "^program@execute@(get-|global-|image-|gegl-|scalar-load-|vector-(load|store)-)",
    "^program@execute@(attributes|calls-struct|constant-load|kernel_exec|local-memory|pyrit-wpa-psk|sampler)$",
    "^program@execute@(atomic_cmpxchg-global|atomic_int32_and-local|atomic_int64_add-global|program-scope-arrays)$",
    "^program@execute@store@store-(char4|long8|uchar16)-global$",
    "^program@execute@builtin@builtin-(float-fma|int-max)-",
];

/// For each test, whether it passed, and those of its subtests that did.
type Results = BTreeMap<String, (bool, BTreeSet<String>)>;

/// Runs the tests whose names match any of the patterns, or with none the whole profile.
pub fn profile(patterns: &[&str]) -> Result<()> {
    system::install();
    ensure!(is_installed(), "there is no {PIGLIT}; install it (apt install piglit)");
    run(&mut cargo(&["build", "--locked"]))?;
    compare(patterns, if patterns.is_empty() { 500 } else { 1 })
}

/// Runs a few minutes of the profile, with the program and the driver as they were last built.
pub fn sample() -> Result<()> {
    compare(SAMPLE, 90)
}

pub fn is_installed() -> bool {
    Path::new(PIGLIT).exists()
}

fn compare(patterns: &[&str], fewest_passes: usize) -> Result<()> {
    let folder = target_folder().join("piglit");
    fs::create_dir_all(&folder)?;
    let mut exec = Command::new(target_folder().join("debug/kernway"));
    exec.env_remove("KERNWAY_NODES").env_remove("DCL_NODE_FILE").args(["exec", "--", PIGLIT, "run"]);
    let remote = results_of(exec.args(patterns.iter().flat_map(|pattern| ["-t", pattern])), &folder, "kernway")?;

    let others: Vec<_> = remote.iter().filter(|(_, (passed, _))| !passed).map(|(name, _)| name.as_str()).collect();
    let mut native = Results::new();
    if !others.is_empty() {
        fs::write(folder.join("others.txt"), others.join("\n"))?;
        native = results_of(Command::new(PIGLIT).args(["run", "--test-list", "others.txt"]), &folder, "native")?;
    }
    let is_better = |name: &&str| match (native.get(*name), &remote[*name]) {
        (Some((passed, subtests)), (_, remote_subtests)) => *passed || !subtests.is_subset(remote_subtests),
        (None, _) => true,
    };
    let broken: Vec<_> = others.iter().copied().filter(is_better).collect();
    let (passes, place) = (remote.len() - others.len(), folder.display());
    eprintln!("piglit: {passes} of {} tests pass through Kernway; the results are in {place}", remote.len());
    ensure!(broken.is_empty(), "these do better natively than through Kernway:\n  {}", broken.join("\n  "));
    ensure!(passes >= fewest_passes, "only {passes} of piglit's tests passed, and at least {fewest_passes} should");
    Ok(())
}

/// `piglit_run` lacks only the profile and the place of the results, which is `name` in `folder`.
fn results_of(piglit_run: &mut Command, folder: &Path, name: &str) -> Result<Results> {
    piglit_run.args(["--all-concurrent", "--overwrite", "--log-level", "dummy", "--timeout", "600", "cl", name]);
    let kernel_cache = env::var_os("POCL_CACHE_DIR").unwrap_or_else(|| folder.join("pocl").into());
    piglit_run.current_dir(folder).envs(opencl::test_variables()).env("POCL_CACHE_DIR", kernel_cache);
    run(piglit_run.env("PIGLIT_COMPRESSION", "none"))?;

    let path = folder.join(name).join("results.json");
    let file: Value = serde_json::from_slice(&fs::read(&path).with_context(|| format!("no {}", path.display()))?)?;
    let tests = file["tests"].as_object().with_context(|| format!("{} lists no tests", path.display()))?;
    let result = |test: &Value| {
        let subtests = test["subtests"].as_object().into_iter().flatten();
        let passed = subtests.filter(|(_, result)| *result == "pass").map(|(name, _)| name.clone());
        (test["result"] == "pass", passed.collect())
    };
    Ok(tests.iter().map(|(name, test)| (name.clone(), result(test))).collect())
}
