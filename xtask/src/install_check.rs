//! Checks each way to install on a release build, away from the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use crate::package::with_scratch_folder;
use crate::shell::{cargo, output_of, root, run, target_folder};
use crate::{opencl, python, system};

/// All builds share the target folder, so dependencies are compiled once.
pub fn check(arguments: &[&str]) -> Result<()> {
    match arguments {
        [] => packages(&[]).and_then(|()| with_scratch_folder(cargo_install)),
        ["cargo"] => with_scratch_folder(cargo_install),
        ["packages", filters @ ..] => packages(filters),
        _ => bail!("name `cargo`, `packages` with perhaps some tests, or nothing for both"),
    }
}

/// The tests that `cargo xtask test` runs on the debug build, but with nothing built or installed beforehand.
fn packages(filters: &[&str]) -> Result<()> {
    let python = python::test_environment()?;
    system::install();
    let mut test = cargo(&["test", "--workspace", "--locked", "--test", "packages", "--"]);
    test.args(["--test-threads=1", "--nocapture"]).args(filters).envs(opencl::test_variables());
    run(test.env("KERNWAY_TEST_PYTHON", python).env("KERNWAY_TEST_FROM_SOURCE", "1"))
}

fn cargo_install(folder: &Path) -> Result<()> {
    let url = format!("file://{}", root().display());
    run(cargo(&["install", "--locked", "--git", &url, "--root"])
        .arg(folder)
        .arg("--target-dir")
        .arg(target_folder())
        .current_dir(folder))?;
    for name in ["digits.onnx", "zero_to_nine.npz"] {
        fs::copy(root().join("examples/digits").join(name), folder.join(name))?;
    }

    // Cargo's variables, its library path above all, would help the command in ways that a user's shell does not.
    let kernway = |arguments: &[&str]| {
        let shell_variables = ["HOME", "PATH", "RUSTUP_HOME"].map(|name| Some((name, std::env::var_os(name)?)));
        let mut command = Command::new(folder.join("bin/kernway"));
        command.args(arguments).current_dir(folder).env_clear().envs(shell_variables.into_iter().flatten());
        command.env("XDG_CACHE_HOME", folder.join("cache"));
        command
    };
    let printed = output_of(&mut kernway(&["run", "digits.onnx", "--inputs", "zero_to_nine.npz"]))?;
    print!("{printed}");
    ensure!(printed.contains("0 1 2 3 4 5 6 7 8 9"), "the installed command misread the digits");
    let complaint = String::from_utf8(kernway(&["exec", "--", "true"]).output()?.stderr)?;
    ensure!(complaint.contains("cargo build --release"), "`exec` did not say how to get the driver: {complaint}");
    println!("the installed command works outside the checkout");
    Ok(())
}
