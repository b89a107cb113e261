//! Runs a fuzz target under libFuzzer, with the stable toolchain. The targets hold no `unsafe`, so no sanitizer is needed.

use std::fs;

use anyhow::Result;

use crate::shell::{cargo, run, target_folder};

const FLAGS: &str = "--cfg fuzzing -C debug-assertions -C overflow-checks -C passes=sancov-module \
    -C llvm-args=-sanitizer-coverage-level=4 -C llvm-args=-sanitizer-coverage-inline-8bit-counters \
    -C llvm-args=-sanitizer-coverage-pc-table -C llvm-args=-sanitizer-coverage-trace-compares";

pub fn fuzz(target: &str, seconds: &str) -> Result<()> {
    let folder = target_folder().join("fuzz");
    let corpus = folder.join("corpus").join(target);
    fs::create_dir_all(&corpus)?;
    // Naming the target keeps the flags away from build scripts.
    let build = ["run", "--release", "--locked", "--target", "host-tuple", "--package", "kernway-fuzz"];
    run(cargo(&build)
        .args(["--features", "libfuzzer", "--example", "fuzz", "--"])
        .args([format!("-max_total_time={seconds}"), format!("-artifact_prefix={}/", folder.display())])
        .args(["-timeout=10", "-max_len=16384"])
        .arg(corpus)
        .env("CARGO_TARGET_DIR", &folder)
        .env("RUSTFLAGS", FLAGS)
        .env("KERNWAY_FUZZ_TARGET", target))
}
