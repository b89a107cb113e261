//! The `.kw` files that are given as a model or as operators.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kernway::expr::Program;
use kernway_expr::is_source_file;

pub fn operators(files: &[(String, PathBuf)]) -> Result<Vec<(String, Program)>> {
    let read = |(name, file): &(String, PathBuf)| {
        Ok((name.clone(), Program::read(file).with_context(|| format!("cannot read the program for {name}"))?))
    };
    files.iter().map(read).collect()
}

/// Every file besides `model` that compiling it reads.
pub fn further_files(model: &Path, operators: &[(String, PathBuf)]) -> Result<Vec<PathBuf>> {
    let mut files = match is_source_file(model) {
        true => Program::read(model)?.files()[1..].to_vec(),
        false => kernway_onnx::external_files(model)?.into_iter().map(|file| model.with_file_name(file)).collect(),
    };
    files.extend(operator_files(operators)?);
    Ok(files)
}

pub(crate) fn operator_files(files: &[(String, PathBuf)]) -> Result<Vec<PathBuf>> {
    Ok(operators(files)?.iter().flat_map(|(_, program)| program.files().to_vec()).collect())
}
