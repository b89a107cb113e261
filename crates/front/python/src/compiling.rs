//! From a model's name or bytes to a module, by way of downloads and the compile cache.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Context;
use kernway::Compiler;
use kernway_onnx::{Declaration, Description};
use kernway_store::{Audience, Cache, ModelFile, Settings, Source};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::devices::DeviceName;
use crate::errors::{Result, fail};
use crate::module::Module;
use crate::waiting::{OnSignal, give_up_if, in_background};
use crate::{arrays, feed};

#[derive(FromPyObject)]
pub enum Model {
    Bytes(PyBackedBytes),
    File(PathBuf),
}

/// What `kernway._settings` makes of a caller's options.
#[derive(FromPyObject)]
pub struct Options<'py> {
    device: DeviceName,
    targets: Vec<String>,
    precision: String,
    libraries: Vec<String>,
    shapes: Vec<(String, Vec<usize>)>,
    values: Bound<'py, PyAny>,
    operators: Vec<(String, PathBuf)>,
    keep_cache: bool,
    records: Option<PathBuf>,
    no_tuning: bool,
}

impl Options<'_> {
    pub fn settings(self) -> Result<Settings> {
        let targets = self.targets.iter().map(|name| kernway::tvm::parse_target(name));
        let (targets, implied): (_, Vec<_>) = targets.collect::<kernway::Result<Vec<_>>>()?.into_iter().unzip();
        let libraries = self.libraries.iter().map(|name| name.parse()).chain(implied.into_iter().flatten().map(Ok));
        Ok(Settings {
            device: self.device.resolve()?,
            targets,
            precision: self.precision.parse()?,
            libraries: libraries.collect::<kernway::Result<_>>()?,
            shapes: self.shapes,
            values: copies(&self.values)?,
            operators: self.operators,
            keep_cache: self.keep_cache,
            records: self.records,
            no_tuning: self.no_tuning,
        })
    }
}

/// Named arrays, for work that may outlive the call.
pub fn copies(arrays: &Bound<'_, PyAny>) -> Result<Vec<(String, kernway::Tensor)>> {
    let copy = |(name, tensor): (std::borrow::Cow<'_, str>, kernway::Tensor)| {
        Ok((name.into_owned(), kernway::Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.bytes())?))
    };
    feed::on_host(feed::read(arrays, &[])?)?.into_iter().map(copy).collect()
}

/// Writes to the logger `kernway`, from any thread.
pub fn log(level: &str, text: &str) {
    Python::try_attach(|py| {
        let logger = py.import("logging").and_then(|logging| logging.call_method1("getLogger", ("kernway",)));
        if let Err(error) = logger.and_then(|logger| logger.call_method1(level, (text,))) {
            error.write_unraisable(py, None);
        }
    });
}

/// The flag says that the caller has gone.
struct Caller(Arc<AtomicBool>);

impl Audience for Caller {
    fn note(&self, text: &str) {
        log("info", text);
    }

    fn warn(&self, error: anyhow::Error) {
        log("warning", &format!("{error:#}"));
    }

    fn download(&self, _: &str, _: u64, source: Box<dyn Read>) -> Box<dyn Read> {
        Box::new(Download { source, stop: self.0.clone() })
    }
}

struct Download {
    source: Box<dyn Read>,
    stop: Arc<AtomicBool>,
}

impl Read for Download {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        if self.stop.load(Relaxed) { Err(io::Error::other("it was interrupted")) } else { self.source.read(to) }
    }
}

fn compiler(settings: &Settings, stop: Arc<AtomicBool>) -> anyhow::Result<Compiler> {
    Ok(settings.compiler()?.on_progress(move |_| give_up_if(&stop)))
}

/// The local file for a model's name, and whether it is a module.
#[pyfunction]
pub fn locate(py: Python<'_>, name: PathBuf) -> Result<(PathBuf, bool)> {
    let file = in_background(py, OnSignal::Abandon, move |stop| Ok(ModelFile::locate(&name, &Caller(stop))?))?;
    Ok((file.path, file.is_module))
}

/// `library` is this extension's file, by which the cache knows the compiler. Without it, the cache is not used.
#[pyfunction]
pub fn compile(py: Python<'_>, model: Model, options: Options<'_>, library: Option<PathBuf>) -> Result<Module> {
    let settings = options.settings()?;
    in_background(py, OnSignal::Abandon, move |stop| {
        let (source, name) = match &model {
            Model::Bytes(bytes) => (Source::Bytes(bytes), "the model".into()),
            Model::File(path) => (Source::File(path), path.display().to_string()),
        };
        let caller = Caller(stop.clone());
        let compile = || {
            caller.note(&format!("compiling {name}"));
            let module = match source {
                Source::Bytes(bytes) => compiler(&settings, stop)?.compile_bytes(bytes),
                Source::File(path) => compiler(&settings, stop)?.compile(path),
            };
            module.with_context(|| format!("cannot compile {name}"))
        };
        Ok(Module(match library {
            Some(library) => Cache::build(source, &settings, &library, &caller, compile)?.into_module(),
            None => compile()?,
        }))
    })
}

#[pyfunction]
pub fn emit(py: Python<'_>, model: PathBuf, options: Options<'_>, stage: &str) -> Result<String> {
    let (settings, stage) = (options.settings()?, stage.parse()?);
    in_background(py, OnSignal::Abandon, move |stop| Ok(compiler(&settings, stop)?.emit(model, stage)?))
}

/// What an ONNX model declares: the fields of `ModelMetadata`, its inputs and its outputs.
#[pyfunction]
pub fn describe(py: Python<'_>, model: Model) -> Result<Bound<'_, PyAny>> {
    let described = py.detach(|| match &model {
        Model::Bytes(bytes) => kernway_onnx::describe_bytes(bytes),
        Model::File(path) => kernway_onnx::describe(path),
    });
    let Description { producer, domain, version, text, graph_name, graph_text, properties, inputs, outputs } =
        described.or_else(|cause| fail("InvalidModelError", cause.to_string()))?;
    let port = |Declaration { name, form, dtype, shape }| {
        (name, dtype.map(arrays::name_of), shape, form.is_sequence, form.is_optional)
    };
    let [inputs, outputs] = [inputs, outputs].map(|ports| Vec::from_iter(ports.into_iter().map(port)));
    let metadata = (producer, graph_name, domain, text, graph_text, version, properties);
    Ok((metadata, inputs, outputs).into_bound_py_any(py)?)
}
