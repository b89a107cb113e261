//! One function for each subcommand.

mod compile;
mod devices;
mod doctor;
mod exec;
mod icd;
mod inspect;
mod key;
mod project;
mod run;
mod serve;
mod timing;

pub use compile::compile;
pub use devices::devices;
pub use doctor::doctor;
pub use exec::{ExecArgs, exec};
pub use icd::{IcdCommand, icd};
pub use inspect::inspect;
pub use key::{KeyArgs, key};
pub use project::{ProjectCommand, project, stand_in};
pub use run::run;
pub use serve::{ServeArgs, WorkerArgs, serve, worker};
pub use timing::{bench, profile};

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::arrays;

/// A slip of the hand must not replace a file with what was made from it.
fn refuse_to_overwrite(model: &Path, inputs: &[PathBuf], output: &Path) -> Result<()> {
    let Ok(existing) = fs::canonicalize(output) else { return Ok(()) };
    let refuse = |source: &Path, what: &str| {
        let same = fs::canonicalize(source).is_ok_and(|source| source == existing);
        ensure!(!same, "the output {} is {what}; name another file", output.display());
        Ok(())
    };
    refuse(model, "the model itself")?;
    // A file that is no ONNX model has no external data.
    for location in kernway_onnx::external_files(model).unwrap_or_default() {
        refuse(&model.with_file_name(location), "the model's external data")?;
    }
    inputs.iter().try_for_each(|source| refuse(arrays::file_of(source), "an input file"))
}
