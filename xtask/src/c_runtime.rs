//! Builds the small runtime's libraries, and lays them out as C programs expect.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{cargo, root, run, target_folder};

const PROFILE: &str = "small";
const MOST_BYTES: u64 = 1_000_000;

/// Writes `include/kernway.h`, `lib/libkernway_runtime.{so,a}` and `lib/pkgconfig/kernway.pc` under `prefix`.
pub fn build(prefix: &Path) -> Result<()> {
    run(&mut compile())?;
    install(&target_folder(), prefix, "")
}

/// With the `rlib` among its types, the crate would get no link-time optimisation.
pub fn compile() -> Command {
    cargo(&["rustc", "--locked", "--package", "kernway-capi", "--profile", PROFILE, "--crate-type", "cdylib,staticlib"])
}

/// `built` holds the folders of cargo's profiles. `tools` starts the names of the target's binutils.
pub fn install(built: &Path, prefix: &Path, tools: &str) -> Result<()> {
    lay_out(&built.join(PROFILE), prefix, tools)?;
    let bytes = prefix.join("lib/libkernway_runtime.so").metadata()?.len();
    ensure!(bytes < MOST_BYTES, "the small runtime has grown to {bytes} bytes, and must stay under {MOST_BYTES}");
    eprintln!("libkernway_runtime.so has {bytes} bytes");
    Ok(())
}

/// From the folder of any profile, whatever the size.
pub fn lay_out(libraries: &Path, prefix: &Path, tools: &str) -> Result<()> {
    run(Command::new(root().join("crates/front/capi/install.sh")).arg(libraries).arg(prefix).arg(tools))
}
