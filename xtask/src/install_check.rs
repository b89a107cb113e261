//! Checks that `cargo install --git` gives a command that works away from the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{cargo, output_of, root, run, target_folder};

pub fn check() -> Result<()> {
    let folder = std::env::temp_dir().join(format!("kernway-install-check-{}", std::process::id()));
    fs::create_dir(&folder)?;
    let result = install_and_run(&folder);
    fs::remove_dir_all(&folder)?;
    result
}

fn install_and_run(folder: &Path) -> Result<()> {
    let url = format!("file://{}", root().display());
    run(cargo(&["install", "--locked", "--git", &url, "--root"])
        .arg(folder)
        .arg("--target-dir")
        .arg(target_folder().join("install-check"))
        .current_dir(folder))?;
    for name in ["digits.onnx", "zero_to_nine.npz"] {
        fs::copy(root().join("examples/digits").join(name), folder.join(name))?;
    }

    // Cargo's variables, its library path above all, would help the command in ways that a user's shell does not.
    let shell_variables = ["HOME", "PATH", "RUSTUP_HOME"].map(|name| Some((name, std::env::var_os(name)?)));
    let printed = output_of(
        Command::new(folder.join("bin/kernway"))
            .args(["run", "digits.onnx", "--inputs", "zero_to_nine.npz"])
            .current_dir(folder)
            .env_clear()
            .envs(shell_variables.into_iter().flatten())
            .env("XDG_CACHE_HOME", folder.join("cache")),
    )?;
    print!("{printed}");
    ensure!(printed.contains("0 1 2 3 4 5 6 7 8 9"), "the installed command misread the digits");
    println!("the installed command works outside the checkout");
    Ok(())
}
