//! From what Python passes as inputs to named tensors, and from a run's outputs to the list that was asked for.

use std::borrow::Cow;

use kernway::{DType, DeviceTensor, Outputs, Port, PortKind, Tensor};
use numpy::PyUntypedArray;
use pyo3::exceptions::PyException;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};

use crate::errors::{Result, fail};
use crate::tensor::{self, Contents};
use crate::{arrays, dlpack};

pub enum Given {
    Host(Tensor),
    Device(DeviceTensor),
    Gpu(OnGpu),
}

/// Another library's dense tensor on a CUDA device.
pub struct OnGpu {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub index: usize,
    pub address: u64,
    pub owner: Py<PyAny>,
}

pub type Named<'a, T> = Vec<(Cow<'a, str>, T)>;

impl Given {
    /// Python's own numbers and lists have no type, and take `port`'s. `name` is for errors.
    pub fn read(name: &str, value: &Bound<'_, PyAny>, port: Option<&Port>) -> Result<Given> {
        let py = value.py();
        if let Ok(array) = value.cast::<PyUntypedArray>() {
            return arrays::to_tensor(name, array).map(Given::Host);
        }
        if let Ok(own) = value.cast::<tensor::Tensor>() {
            return Ok(match own.get().contents()? {
                Contents::Host(tensor) => Given::Host(tensor.clone()),
                Contents::Device(tensor) => Given::Device(tensor.clone()),
            });
        }
        if let Some(unwrap) = value.get_type().getattr_opt(intern!(py, "_kernway_input"))? {
            return Given::read(name, &unwrap.call1((value,))?, port);
        }
        if value.hasattr(intern!(py, "__dlpack__"))? {
            return dlpack::import(name, value);
        }
        if let Some(pointer) = value.getattr_opt(intern!(py, "_kernway_cuda_pointer"))? {
            let (dtype, shape, index, address): (String, _, _, _) = pointer.extract()?;
            let Some(dtype) = arrays::named(&dtype) else {
                return fail("InputTypeError", format!("input {name:?} holds {dtype}, which no model can take"));
            };
            return Ok(Given::Gpu(OnGpu { dtype, shape, index, address, owner: value.clone().unbind() }));
        }
        let is_plain = is_list(value) || value.is_instance_of::<PyInt>() || value.is_exact_instance_of::<PyFloat>();
        if !is_plain && !value.hasattr(intern!(py, "__array__"))? {
            let (kind, remedy) = (value.get_type().name()?, "pass a numpy array, a list, or a tensor with DLPack");
            return fail("InputTypeError", format!("input {name:?} is a {kind}; {remedy}"));
        }
        let dtype = port.filter(|_| is_plain).map(|port| arrays::descriptor(py, port.dtype)).transpose()?;
        match py.import("kernway._arrays")?.call_method1("as_array", (value, dtype)) {
            Ok(array) => arrays::to_tensor(name, array.cast().map_err(PyErr::from)?).map(Given::Host),
            Err(cause) if cause.is_instance_of::<PyException>(py) => {
                fail("InvalidInputError", format!("input {name:?} cannot be made an array: {}", cause.value(py)))
            }
            Err(interrupt) => Err(interrupt.into()),
        }
    }

    fn dtype(&self) -> DType {
        match self {
            Given::Host(tensor) => tensor.dtype(),
            Given::Device(tensor) => tensor.dtype(),
            Given::Gpu(tensor) => tensor.dtype,
        }
    }
}

fn is_list(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>()
}

/// A sequence becomes its tensors, and `None` nothing. What else is wrong with the names is left to the run.
pub fn read<'a>(feed: &Bound<'_, PyAny>, ports: &'a [Port]) -> Result<Named<'a, Given>> {
    // A copy, because reading a value may run Python code that changes the original.
    let feed = match (feed.cast::<PyDict>(), feed) {
        (Ok(feed), _) => feed.copy()?,
        (_, feed) if feed.cast::<PyMapping>().is_ok() => {
            feed.py().get_type::<PyDict>().call1((feed,))?.cast_into().map_err(PyErr::from)?
        }
        _ => {
            let kind = feed.get_type().name()?;
            return fail("InputTypeError", format!("the inputs must be a dict from names to arrays, not a {kind}"));
        }
    };
    let mut given = Vec::with_capacity(ports.len());
    for (key, value) in feed.iter().filter(|(_, value)| !value.is_none()) {
        let Ok(name) = key.cast::<PyString>() else {
            return fail("InputTypeError", format!("an input's name must be a str, not {key:?}"));
        };
        let name = name.to_str()?;
        let port = ports.iter().find(|port| port.name == name);
        let mut add = |name: Cow<'a, str>, value: &Bound<'_, PyAny>| {
            let tensor = Given::read(&name, value, port)?;
            if let Some(port) = port.filter(|port| port.dtype != tensor.dtype()) {
                let (found, wanted) = (arrays::name_of(tensor.dtype()), arrays::name_of(port.dtype));
                return fail(
                    "InputTypeError",
                    format!("input {name:?} holds {found}, but the model takes {wanted}; convert it"),
                );
            }
            given.push((name, tensor));
            Ok(())
        };
        match port {
            Some(Port { kind: PortKind::Sequence, .. }) if is_list(&value) => {
                let mut parts = value.try_iter()?.enumerate();
                parts.try_for_each(|(index, part)| add(format!("{name}.{index}").into(), &part?))?;
            }
            Some(Port { kind: PortKind::Sequence, .. }) => {
                return fail("InputTypeError", format!("input {name:?} is a sequence; pass a list of arrays"));
            }
            Some(port) => add(port.name.as_str().into(), &value)?,
            None => add(name.to_owned().into(), &value)?,
        }
    }
    Ok(given)
}

/// For what takes its inputs from the host alone.
pub fn on_host<'a>(given: Named<'a, Given>) -> Result<Named<'a, Tensor>> {
    let download = |(name, given)| match given {
        Given::Host(tensor) => Ok((name, tensor)),
        Given::Device(tensor) => Ok((name, tensor.download()?)),
        Given::Gpu(OnGpu { index, .. }) => {
            fail("InvalidInputError", format!("input {name:?} is on cuda:{index}, but is needed on the CPU; move it"))
        }
    };
    given.into_iter().map(download).collect()
}

/// Makes one port of `NAME.0`, `NAME.1` and so on, for each of `sequences`.
pub fn regroup(ports: &[Port], sequences: &[String]) -> Vec<Port> {
    let whole = |mut port: Port| {
        let stem = port.name.rsplit_once('.').filter(|(_, index)| index.parse::<usize>().is_ok()).map(|(stem, _)| stem);
        if let Some(name) = sequences.iter().find(|name| Some(name.as_str()) == stem) {
            (port.name, port.kind, port.shape) = (name.clone(), PortKind::Sequence, Vec::new());
        }
        port
    };
    let mut ports: Vec<_> = ports.iter().cloned().map(whole).collect();
    ports.dedup_by(|later, first| later.kind == PortKind::Sequence && later.name == first.name);
    ports
}

/// The positions of the outputs that are asked for. `None` stands for all, as does an empty list in ONNX Runtime.
pub fn select(names: Option<&Bound<'_, PyAny>>, ports: &[Port]) -> Result<Option<Vec<usize>>> {
    let Some(names) = names else { return Ok(None) };
    let listed = names.try_iter().ok().filter(|_| !names.is_instance_of::<PyString>());
    let Some(listed) = listed else {
        return fail("InputTypeError", format!("the outputs' names must be a list or None, not {names:?}"));
    };
    let position = |name: PyResult<Bound<'_, PyAny>>| {
        let name = name?;
        let text = name.extract::<&str>().ok();
        ports.iter().position(|port| Some(port.name.as_str()) == text).map_or_else(
            || {
                let known = Vec::from_iter(ports.iter().map(|port| &port.name));
                fail("InvalidInputError", format!("the model has no output {name:?}; its outputs are {known:?}"))
            },
            Ok,
        )
    };
    Ok(Some(listed.map(position).collect::<Result<Vec<_>>>()?).filter(|positions| !positions.is_empty()))
}

/// One entry for each selected port: what `convert` makes of its tensor, a list of such, or `None`.
pub fn deliver<'py, T>(
    py: Python<'py>,
    outputs: Outputs<T>,
    ports: &[Port],
    selection: Option<&[usize]>,
    convert: impl Fn(T) -> Result<Bound<'py, PyAny>>,
) -> Result<Bound<'py, PyList>> {
    let mut names = outputs.iter().map(|(name, _)| name).peekable();
    let count = |port: &Port| match port.kind {
        PortKind::Sequence => {
            (0..).map_while(|at| names.next_if_eq(&&*format!("{}.{at}", port.name)).map(drop)).count()
        }
        _ => names.next_if(|name| *name == port.name).iter().count(),
    };
    let counts: Vec<_> = ports.iter().map(count).collect();
    drop(names);
    let mut tensors = outputs.into_tensors().into_iter();
    let entry = |(position, (port, count)): (usize, (&Port, usize))| {
        let mut own = tensors.by_ref().take(count);
        match port.kind {
            _ if selection.is_some_and(|selection| !selection.contains(&position)) => {
                own.for_each(drop);
                Ok(py.None().into_bound(py))
            }
            PortKind::Sequence => Ok(PyList::new(py, own.map(&convert).collect::<Result<Vec<_>>>()?)?.into_any()),
            _ => own.next().map_or_else(|| Ok(py.None().into_bound(py)), &convert),
        }
    };
    let entries = ports.iter().zip(counts).enumerate().map(entry).collect::<Result<Vec<_>>>()?;
    Ok(match selection {
        Some(selection) => PyList::new(py, selection.iter().map(|&position| &entries[position]))?,
        None => PyList::new(py, entries)?,
    })
}
