//! All that a user chooses about a compile, in a form that the cache can hash.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kernway::{Compiler, Device, Library, Precision, Records, Target, Tensor};

/// A model that is not yet compiled.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    File(&'a Path),
    /// An ONNX model with no external data.
    Bytes(&'a [u8]),
}

/// Each field is as for the method of [`Compiler`] that has its name.
pub struct Settings {
    pub device: Device,
    pub targets: Vec<Target>,
    pub precision: Precision,
    pub libraries: BTreeSet<Library>,
    pub shapes: Vec<(String, Vec<usize>)>,
    pub values: Vec<(String, Tensor)>,
    /// Each with its `.kw` file.
    pub operators: Vec<(String, PathBuf)>,
    pub keep_cache: bool,
    /// A file in place of the user's own.
    pub records: Option<PathBuf>,
    pub no_tuning: bool,
}

impl Settings {
    pub fn compiler(&self) -> Result<Compiler> {
        let compiler = Compiler::new().device(self.device.clone()).precision(self.precision);
        let compiler = self.targets.iter().cloned().fold(compiler.keep_cache(self.keep_cache), Compiler::target);
        let compiler = self.libraries.iter().copied().fold(compiler, Compiler::library);
        let compiler = self.shapes.iter().fold(compiler, |compiler, (name, shape)| compiler.shape(name, shape));
        let operators = crate::operators(&self.operators)?.into_iter();
        let compiler = operators.fold(compiler, |compiler, (name, program)| compiler.operator(&name, program));
        let compiler = self.values.iter().fold(compiler, |compiler, (name, value)| compiler.value(name, value.clone()));
        Ok(if self.no_tuning || self.records.is_some() { compiler.records(self.records_in_use()) } else { compiler })
    }

    pub fn records_in_use(&self) -> Option<Records> {
        self.records.clone().map(Records::at).or_else(Records::of_user).filter(|_| !self.no_tuning)
    }
}
