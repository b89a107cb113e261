use std::io;
use std::path::PathBuf;

use crate::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {path}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    #[error("{path} is not a Kernway module: {cause}; make one with `kernway compile`")]
    Foreign { path: PathBuf, cause: &'static str },
    #[error("{path} is cut off: it has {found} bytes and needs {needed}; copy or compile it again")]
    CutOff { path: PathBuf, found: u64, needed: u64 },
    #[error("{path} is damaged: {cause}; copy or compile it again")]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "{path} has format version {version}, and this Kernway reads up to {FORMAT_VERSION}; \
         upgrade Kernway, or compile the model again"
    )]
    NewerVersion { path: PathBuf, version: u32 },
    #[error("cannot build a module: {cause}")]
    Invalid { cause: String },
}

/// Why a plan's size has no usable value at some values of the free dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SizeError {
    #[error("comes to {0}, which is negative; the inputs are too small for this model")]
    Negative(i64),
    #[error("is too large for memory; use smaller inputs")]
    Overflow,
}

impl SizeError {
    /// The value of `size`, if it can be a count of bytes or elements.
    pub fn evaluate(size: &kernway_base::Dim, symbols: &[i64]) -> Result<usize, SizeError> {
        match size.eval(symbols) {
            None => Err(SizeError::Overflow),
            Some(value @ ..0) => Err(SizeError::Negative(value)),
            Some(value) => usize::try_from(value).map_err(|_| SizeError::Overflow),
        }
    }
}
