//! A loaded module, and its runs.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kernway::{Device, DeviceTensor, Extent, LoadOptions, Outputs, Port, PortKind};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::arrays;
use crate::devices::DeviceName;
use crate::errors::{Failure, Result, fail};
use crate::feed::{self, Given, Named, OnGpu};
use crate::fork::Unshared;
use crate::module::Module;
use crate::tensor::Tensor;
use crate::waiting::{OnSignal, RunOptions, duration, in_background, running};

/// The base of `kernway.Session`, which holds nothing until `_load`.
#[pyclass(frozen, subclass, module = "kernway._native")]
#[derive(Default)]
pub struct Session(Mutex<Option<Arc<Loaded>>>);

struct Loaded {
    running: Unshared<Running>,
    /// All that it takes to load it again in a child of `fork`.
    recipe: Recipe,
}

#[derive(Clone)]
struct Recipe {
    module: kernway::Module,
    device: DeviceName,
    threads: Option<usize>,
    /// Outputs to give as lists, even where the module has each tensor as an output of its own.
    sequences: Vec<String>,
}

struct Running {
    session: kernway::Session,
    device: Device,
    outputs: Vec<Port>,
}

/// A decoder's past keys and values, which stay on the device from run to run.
#[pyclass(frozen, module = "kernway")]
pub struct Cache(Unshared<Mutex<kernway::Cache>>);

#[derive(Clone, Copy, PartialEq)]
enum Results {
    Arrays,
    Tensors,
}

impl Session {
    /// It is locked only with the GIL held, and so never at a fork.
    fn slot(&self) -> MutexGuard<'_, Option<Arc<Loaded>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn load(&self, py: Python<'_>, recipe: Recipe) -> Result<Arc<Loaded>> {
        let (device, Recipe { module, threads, sequences, .. }) = (recipe.device.resolve()?, recipe.clone());
        let running = in_background(py, OnSignal::Abandon, move |_| {
            let options = threads.into_iter().fold(LoadOptions::new().device(device.clone()), LoadOptions::threads);
            let session = module.load_with(&options)?;
            Ok(Running { outputs: feed::regroup(session.outputs(), &sequences), session, device })
        })?;
        let loaded = Arc::new(Loaded { running: Unshared::new(running), recipe });
        let earlier = self.slot().replace(loaded.clone());
        drop(earlier);
        Ok(loaded)
    }

    fn with<T>(&self, py: Python<'_>, work: impl FnOnce(&Running) -> Result<T>) -> Result<T> {
        let loaded = self.slot().clone();
        let loaded = match loaded {
            Some(loaded) if loaded.running.is_inherited() => self.load(py, loaded.recipe.clone())?,
            Some(loaded) => loaded,
            None => return fail("UnsupportedError", "the model is compiled only once a run gives its inputs".into()),
        };
        work(loaded.running.get("a session")?)
    }

    /// If there is no module, or it does not serve these shapes, Python's `_specialized` may have another session.
    fn run_somewhere<'py>(
        this: &Bound<'py, Session>,
        names: Option<&Bound<'py, PyAny>>,
        inputs: &Bound<'py, PyAny>,
        options: Option<&Bound<'py, RunOptions>>,
        results: Results,
    ) -> Result<Bound<'py, PyList>> {
        let (py, options) = (this.py(), options.map(Bound::get));
        let run = |session: &Session| session.with(py, |running| running.run(names, inputs, options, results));
        let failure = match run(this.get()) {
            Err(failure) => failure,
            done => return done,
        };
        let needs_shapes = matches!(&failure, Failure::Kernway(error)
            if error.downcast_ref().is_some_and(kernway::Error::needs_fixed_shapes));
        if !needs_shapes && this.get().slot().is_some() {
            return Err(failure);
        }
        match this.call_method1("_specialized", (inputs,))?.cast::<Session>() {
            Ok(other) => run(other.get()),
            Err(_) => Err(failure),
        }
    }
}

impl Running {
    fn run<'py>(
        &self,
        names: Option<&Bound<'py, PyAny>>,
        inputs: &Bound<'py, PyAny>,
        options: Option<&RunOptions>,
        results: Results,
    ) -> Result<Bound<'py, PyList>> {
        let (py, session, ports) = (inputs.py(), &self.session, &self.outputs);
        let (selection, given) = (feed::select(names, ports)?, feed::read(inputs, session.inputs())?);
        let is_from_host = || given.iter().all(|(_, given)| matches!(given, Given::Host(_)));
        if self.device == Device::Cpu || (results == Results::Arrays && is_from_host()) {
            let inputs = feed::on_host(given)?;
            let outputs = running(py, options, || session.run(&inputs))?;
            return feed::deliver(py, outputs, ports, selection.as_deref(), |tensor| match results {
                Results::Arrays => Tensor::array_of(py, tensor),
                Results::Tensors => Ok(Tensor::on_host(tensor).into_bound_py_any(py)?),
            });
        }
        let inputs = self.place(py, given)?;
        let outputs = running(py, options, || session.run_on_device(&inputs))?;
        feed::deliver(py, outputs, ports, selection.as_deref(), |tensor| match results {
            Results::Arrays => Tensor::array_of(py, py.detach(|| tensor.download())?),
            Results::Tensors => Ok(Tensor::on_device(tensor, self.device.to_string()).into_bound_py_any(py)?),
        })
    }

    fn place<'a>(&self, py: Python<'_>, given: Named<'a, Given>) -> Result<Named<'a, DeviceTensor>> {
        let Running { session, device, .. } = self;
        let place = |(name, given): (Cow<'a, str>, Given)| {
            let placed = match given {
                Given::Host(tensor) => session.upload(&tensor),
                Given::Device(tensor) => Ok(tensor),
                Given::Gpu(OnGpu { dtype, shape, index, address, owner }) if *device == Device::Cuda(index) => {
                    session.borrow_tensor(dtype, &shape, address, Arc::new(owner))
                }
                Given::Gpu(OnGpu { index, .. }) => {
                    let problem = format!("is on cuda:{index}, but the model is loaded on {device}; move it");
                    return fail("InvalidInputError", format!("input {name:?} {problem}"));
                }
            };
            let placed = placed.map_err(|error| anyhow::Error::from(error).context(format!("input {name:?}")))?;
            Ok((name, placed))
        };
        py.detach(|| given.into_iter().map(place).collect())
    }
}

#[pymethods]
impl Session {
    /// The arguments are for a subclass's `__init__`.
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Session {
        Session::default()
    }

    fn _load(
        &self,
        py: Python<'_>,
        module: &Module,
        device: DeviceName,
        threads: Option<usize>,
        sequences: Vec<String>,
    ) -> Result<()> {
        self.load(py, Recipe { module: module.0.clone(), device, threads, sequences }).map(drop)
    }

    /// Runs the model, and returns the outputs of these names, or all of them for `None`, as numpy arrays.
    #[pyo3(signature = (output_names, input_feed, run_options = None))]
    fn run<'py>(
        this: &Bound<'py, Session>,
        output_names: Option<&Bound<'py, PyAny>>,
        input_feed: &Bound<'py, PyAny>,
        run_options: Option<&Bound<'py, RunOptions>>,
    ) -> Result<Bound<'py, PyList>> {
        Session::run_somewhere(this, output_names, input_feed, run_options, Results::Arrays)
    }

    /// Like `run`, but the outputs are `Tensor`s, which stay on the session's device.
    #[pyo3(signature = (output_names, input_feed, run_options = None))]
    fn run_on_device<'py>(
        this: &Bound<'py, Session>,
        output_names: Option<&Bound<'py, PyAny>>,
        input_feed: &Bound<'py, PyAny>,
        run_options: Option<&Bound<'py, RunOptions>>,
    ) -> Result<Bound<'py, PyList>> {
        Session::run_somewhere(this, output_names, input_feed, run_options, Results::Tensors)
    }

    /// Copies an array to the session's device, for many runs to read.
    fn upload(&self, array: &Bound<'_, PyAny>) -> Result<Tensor> {
        let (py, given) = (array.py(), vec![("array".into(), Given::read("array", array, None)?)]);
        let (_, tensor) = feed::on_host(given)?.remove(0);
        self.with(py, |Running { session, device, .. }| match device {
            Device::Cpu => Ok(Tensor::on_host(tensor)),
            _ => Ok(Tensor::on_device(py.detach(|| session.upload(&tensor))?, device.to_string())),
        })
    }

    /// An empty cache with room for `capacity` positions, for a module compiled with `keep_cache=True`.
    #[pyo3(signature = (capacity = 256))]
    fn cache(&self, py: Python<'_>, capacity: usize) -> Result<Cache> {
        self.with(py, |running| Ok(Cache(Unshared::new(Mutex::new(running.session.cache(capacity)?)))))
    }

    /// Like `run`, with `cache` as the past, to which it adds this run's positions.
    fn run_cached<'py>(
        &self,
        cache: &Cache,
        output_names: Option<&Bound<'py, PyAny>>,
        input_feed: &Bound<'py, PyAny>,
    ) -> Result<Bound<'py, PyList>> {
        let py = input_feed.py();
        self.with(py, |Running { session, .. }| {
            let selection = feed::select(output_names, session.outputs())?;
            let (inputs, mut outputs) = (feed::on_host(feed::read(input_feed, session.inputs())?)?, Outputs::default());
            let cache = &mut *cache.lock()?;
            running(py, None, || session.run_cached(cache, &inputs, &mut outputs))?;
            feed::deliver(py, outputs, session.outputs(), selection.as_deref(), |tensor| Tensor::array_of(py, tensor))
        })
    }

    /// The inputs, the outputs, the target and the number of threads.
    fn _describe<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let extent = |extent: &Extent| match extent {
            Extent::Fixed(size) => size.into_bound_py_any(py),
            free => free.to_string().into_bound_py_any(py),
        };
        let port = |port: &Port| {
            let kind = match port.kind {
                PortKind::Sequence => "sequence",
                PortKind::Optional => "optional",
                _ => "tensor",
            };
            let shape = port.shape.iter().map(extent).collect::<PyResult<Vec<_>>>()?;
            (&port.name, arrays::name_of(port.dtype), shape, kind).into_bound_py_any(py)
        };
        let list = |ports: &[Port]| ports.iter().map(port).collect::<PyResult<Vec<_>>>();
        self.with(py, |Running { session, outputs, .. }| {
            let (inputs, outputs) = (list(session.inputs())?, list(outputs)?);
            Ok((inputs, outputs, session.target().to_string(), session.threads()).into_bound_py_any(py)?)
        })
    }

    /// The fields of `kernway.Profile`, and of each of its steps.
    fn _profile<'py>(&self, inputs: &Bound<'py, PyAny>, seconds: f64) -> Result<Bound<'py, PyAny>> {
        let (py, duration) = (inputs.py(), duration(seconds)?);
        let profile = self.with(py, |Running { session, .. }| {
            let inputs = feed::on_host(feed::read(inputs, session.inputs())?)?;
            running(py, None, || session.profile_for(&inputs, duration))
        })?;
        let steps = profile.steps.iter().map(|step| {
            let kernway::StepProfile { kernel, nodes, time, calls, flops, bytes, weight_bytes, host, .. } = step;
            (kernel, nodes, time.as_secs_f64(), calls, flops, bytes, weight_bytes, host)
        });
        Ok((Vec::from_iter(steps), profile.runs, profile.run_time.as_secs_f64()).into_bound_py_any(py)?)
    }
}

impl Cache {
    fn lock(&self) -> Result<MutexGuard<'_, kernway::Cache>> {
        let busy = |_| fail("InvalidInputError", "the cache is in use by another run; give each thread its own".into());
        self.0.get("a cache")?.try_lock().or_else(busy)
    }
}

#[pymethods]
impl Cache {
    /// How many positions of each sequence it holds.
    #[getter]
    fn positions(&self) -> Result<usize> {
        Ok(self.lock()?.positions())
    }

    /// Forgets all but the first `positions`, and keeps the memory.
    fn truncate(&self, positions: usize) -> Result<()> {
        self.lock().map(|mut cache| cache.truncate(positions))
    }
}
