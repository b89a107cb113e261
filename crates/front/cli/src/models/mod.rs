//! The commands that take a model, and all that only they use. A build without the feature `compiler` leaves it out.

mod args;
mod arrays;
mod check;
mod compile;
mod doctor;
mod enclave;
mod generate;
mod inspect;
mod memory;
mod model;
mod profile;
mod run;
mod suite;
mod timing;
mod tune;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

pub use self::args::ModelCommand;

pub fn carry_out(command: ModelCommand) -> Result<()> {
    match command {
        ModelCommand::Compile { model, output } => compile::compile(&model, output.as_deref()),
        ModelCommand::Run { run, dump } => run::run(&run, &dump.patterns),
        ModelCommand::Check(args) => check::check(&args),
        ModelCommand::Generate(args) => generate::generate(args),
        ModelCommand::Bench(args) => timing::bench(&args),
        ModelCommand::Profile(args) => profile::profile(&args),
        ModelCommand::Inspect { file, shapes, operators, json } => inspect::inspect(&file, &shapes, &operators, json),
        ModelCommand::Tune(args) => tune::tune(args),
        ModelCommand::TuneWorker => kernway::Tuner::work(),
        ModelCommand::Records(args) => tune::records(args),
        ModelCommand::Enclave(args) => enclave::enclave(&args),
        ModelCommand::Doctor(args) => doctor::doctor(&args),
    }
}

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
    for file in kernway_store::further_files(model, &[]).unwrap_or_default() {
        refuse(&file, "the model's external data")?;
    }
    inputs.iter().try_for_each(|source| refuse(arrays::file_of(source), "an input file"))
}
