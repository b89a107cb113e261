//! The module file: what a compiled model holds, and how it is stored.
//!
//! It knows neither how the code was made nor how a device runs it.

mod arena;
mod error;
pub mod flow;
mod flow_text;
mod format;
pub mod plan;
mod read;
mod validate;
mod validate_flow;
mod weight;
mod write;

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

pub use arena::{Arena, plan_arena};
pub use error::{Error, SizeError};
pub use format::{FORMAT_VERSION, MAGIC};
pub use kernway_base::{Durability, write_atomically};
use kernway_base::{Isa, Tensor};
pub use weight::Weight;

/// Weights and intermediate buffers start at multiples of this: a cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;

/// A model compiled for one target. The compiler hands over its weights as tensors.
#[derive(Clone, Debug)]
pub struct Program<W = Tensor> {
    pub target: Isa,
    pub plan: plan::Plan,
    /// For a CPU, position-independent machine code with its constants, needing no relocation. It is loaded at a page
    /// boundary. For a GPU, one [`kernway_base::GpuKernel`] for each kernel.
    pub code: Vec<u8>,
    pub weights: Vec<W>,
    /// `None` if the plan is the whole model.
    pub flow: Option<flow::Flow>,
}

/// One model's programs, one for each target, with valid plans. Clones share the weights.
#[derive(Clone, Debug)]
pub struct Module {
    programs: Vec<Program<Weight>>,
    unknown_targets: Vec<String>,
    file: Option<Arc<read::MappedFile>>,
}

/// The bytes of a module's file, wherever they lie.
pub struct FileImage<'a> {
    /// The hash of the header, and through the header's checksums that of all the contents.
    pub digest: [u8; 32],
    /// End to end, they are the file.
    pub pieces: Vec<Cow<'a, [u8]>>,
}

impl Module {
    /// A module that lives in memory until it is saved. No weight is copied.
    pub fn from_programs(programs: Vec<Program>) -> Result<Module, Error> {
        let programs: Vec<_> = programs
            .into_iter()
            .map(|Program { target, plan, code, weights, flow }| {
                let weights = weights.into_iter().map(Weight::from).collect();
                Program { target, plan, code, weights, flow }
            })
            .collect();
        if programs.is_empty() {
            return Err(Error::Invalid { cause: "it holds no program".into() });
        }
        validate::programs(&programs).map_err(|cause| Error::Invalid { cause })?;
        Ok(Module { programs, unknown_targets: Vec::new(), file: None })
    }

    /// Maps a module file, and verifies all of it but the weights, which are not touched.
    ///
    /// The file may be deleted or renamed over while in use, but not changed in place.
    pub fn open(path: impl AsRef<Path>) -> Result<Module, Error> {
        read::open(path.as_ref())
    }

    /// Like [`Module::open`], from a copy of the file's contents.
    pub fn from_bytes(bytes: &[u8]) -> Result<Module, Error> {
        read::copy(bytes)
    }

    /// Writes the module whole, or leaves `path` as it was.
    pub fn save(&self, path: impl AsRef<Path>, durability: Durability) -> Result<(), Error> {
        let path = path.as_ref();
        write_atomically(path, durability, |file| match &self.file {
            // A plain copy keeps the programs of unknown targets, and the checksum that the weights first had.
            Some(mapped) => std::io::Write::write_all(file, mapped.bytes()),
            None => write::programs(file, &self.programs),
        })
        .map_err(|cause| Error::Write { path: path.into(), cause })
    }

    /// What [`Module::save`] writes. It reads the weights only of a module that has no file.
    pub fn image(&self) -> Result<FileImage<'_>, Error> {
        let pieces = match &self.file {
            Some(mapped) => vec![Cow::Borrowed(mapped.bytes())],
            None => write::pieces(&self.programs).map_err(|cause| Error::Invalid { cause: cause.to_string() })?,
        };
        Ok(FileImage { digest: format::checksum(&pieces[0][..format::HEADER_BYTES]), pieces })
    }

    /// Empty only if all the file's targets are [unknown](Module::unknown_targets).
    pub fn programs(&self) -> &[Program<Weight>] {
        &self.programs
    }

    /// The targets that the file has code for, but this version of Kernway does not know.
    pub fn unknown_targets(&self) -> &[String] {
        &self.unknown_targets
    }

    /// The file that this was opened from.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_deref().and_then(read::MappedFile::path)
    }

    /// Reads all the weights of the file and compares them with its checksum. A module with no file passes.
    pub fn verify_weights(&self) -> Result<(), Error> {
        self.file.as_deref().map_or(Ok(()), read::MappedFile::verify_weights)
    }
}
