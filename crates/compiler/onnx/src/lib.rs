//! Reads ONNX models into graphs.
//!
//! It owns the file format and the meaning of ONNX's operators, which it spells in the graph's few. Arithmetic on shapes
//! is done here, so free dimensions stay free. It knows no device, and leaves all optimisation to the passes.

mod bounds;
mod build;
mod custom;
mod describe;
mod error;
mod expr;
mod external;
mod file;
mod fold;
mod functions;
mod host;
mod inputs;
mod keep;
mod limits;
mod lower;
mod mapping;
mod merged;
mod model;
mod node;
mod ops;
mod order;
mod outputs;
mod pins;
mod proto;
mod ratio;
mod repeat;
mod sparse;
mod tensor;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use describe::{Declaration, Description, describe, describe_bytes};
pub use error::{Error, Unsupported};
use external::ExternalData;
use kernway_graph::Graph;
pub use model::{Model, Options};
use prost::bytes::Bytes;

/// Reads the model at `path`, with its external data.
pub fn import_model(path: &Path, options: &Options) -> Result<Model, Error> {
    lower_with_kept(file::read(path)?, options, &ExternalData::beside(path))
}

/// Like [`import_model`], for a model in memory, which cannot have external data.
pub fn import_model_bytes(bytes: &[u8], options: &Options) -> Result<Model, Error> {
    lower_with_kept(file::decode(Bytes::copy_from_slice(bytes))?, options, &ExternalData::default())
}

/// Like [`import_model`], for a model that is one graph.
pub fn import(path: &Path, shapes: &[(String, Vec<usize>)]) -> Result<Graph, Error> {
    import_model(path, &Options::with_shapes(shapes))?.into_graph()
}

/// Like [`import`], for a model in memory.
pub fn import_bytes(bytes: &[u8], shapes: &[(String, Vec<usize>)]) -> Result<Graph, Error> {
    import_model_bytes(bytes, &Options::with_shapes(shapes))?.into_graph()
}

/// The external data files that a model names, relative to its folder and sorted. They need not exist yet.
pub fn external_files(path: &Path) -> Result<Vec<PathBuf>, Error> {
    external::locations(&file::read(path)?.graph)
}

fn lower_with_kept(mut model: file::Model, options: &Options, external: &ExternalData) -> Result<Model, Error> {
    if !options.kept.is_empty() {
        keep::add_outputs(&mut model.graph, &options.kept)?;
    }
    lower::model(&model, options, external)
}
