//! One function for each subcommand.

mod compile;
mod inspect;
mod machine;
mod run;
mod timing;

pub use compile::compile;
pub use inspect::inspect;
pub use machine::{devices, doctor};
pub use run::run;
pub use timing::{bench, profile};

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

/// A slip of the hand must not replace the model with what was made from it.
fn refuse_to_overwrite(model: &Path, output: &Path) -> Result<()> {
    let same = fs::canonicalize(model).is_ok_and(|model| fs::canonicalize(output).is_ok_and(|output| output == model));
    ensure!(!same, "the output {} is the model itself; name another file", output.display());
    Ok(())
}
