use std::path::Path;

use anyhow::Result;

use super::args::ModelArgs;
use super::model::Model;
use crate::terminal;

pub fn compile(args: &ModelArgs, output: Option<&Path>) -> Result<()> {
    let model = Model::prepare(args)?;
    // With no output, `--emit` was all that was asked for.
    let Some(output) = output else { return Ok(()) };
    super::refuse_to_overwrite(&model.file.path, &args.inputs, output)?;
    let module = model.compiled()?;
    let _spinner = terminal::spinner(&format!("writing {}", output.display()));
    Ok(module.save(output)?)
}
