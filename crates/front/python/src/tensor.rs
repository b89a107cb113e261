//! `kernway.Tensor`: a result, wherever it lies.

use kernway::{DType, DeviceTensor};
use numpy::PyArrayDescr;
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::errors::{Failure, Result, fail};
use crate::fork::Unshared;
use crate::{arrays, dlpack};

/// A dense array on some device. Sessions on that device take it as it is, and other libraries through DLPack.
#[pyclass(frozen, module = "kernway")]
pub struct Tensor(Elements);

enum Elements {
    Host(kernway::Tensor),
    Device { tensor: Unshared<DeviceTensor>, device: String },
}

pub enum Contents<'a> {
    Host(&'a kernway::Tensor),
    Device(&'a DeviceTensor),
}

impl Tensor {
    pub fn on_host(mut tensor: kernway::Tensor) -> Tensor {
        // Python may write to it, and a model can return its own input or constant: this copies such a one.
        tensor.bytes_mut();
        Tensor(Elements::Host(tensor))
    }

    pub fn on_device(tensor: DeviceTensor, device: String) -> Tensor {
        Tensor(Elements::Device { tensor: Unshared::new(tensor), device })
    }

    pub fn contents(&self) -> Result<Contents<'_>> {
        Ok(match &self.0 {
            Elements::Host(tensor) => Contents::Host(tensor),
            Elements::Device { tensor, .. } => Contents::Device(tensor.get("a tensor on a GPU or a node")?),
        })
    }

    pub fn array_of(py: Python<'_>, tensor: kernway::Tensor) -> Result<Bound<'_, PyAny>> {
        Tensor::numpy(&Bound::new(py, Tensor::on_host(tensor))?)
    }

    fn described(&self) -> Result<(DType, &[usize])> {
        Ok(match self.contents()? {
            Contents::Host(tensor) => (tensor.dtype(), tensor.shape()),
            Contents::Device(tensor) => (tensor.dtype(), tensor.shape()),
        })
    }

    fn unreachable(&self) -> Failure {
        PyBufferError::new_err(format!("other libraries cannot reach memory on {}; use .numpy()", self.device())).into()
    }
}

#[pymethods]
impl Tensor {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyTuple>> {
        Ok(PyTuple::new(py, self.described()?.1)?)
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyArrayDescr>> {
        arrays::descriptor(py, self.described()?.0).cloned()
    }

    #[getter]
    fn device(&self) -> &str {
        match &self.0 {
            Elements::Host(_) => "cpu",
            Elements::Device { device, .. } => device,
        }
    }

    /// The address of its elements, on the CPU or a CUDA device of this machine.
    fn data_ptr(&self) -> Result<u64> {
        match self.contents()? {
            Contents::Host(tensor) => Ok(tensor.bytes().as_ptr().expose_provenance() as u64),
            Contents::Device(tensor) => tensor.address().ok_or_else(|| self.unreachable()),
        }
    }

    /// On the CPU an array that shares its elements, and otherwise a copy of them.
    fn numpy<'py>(this: &Bound<'py, Tensor>) -> Result<Bound<'py, PyAny>> {
        match this.get().contents()? {
            Contents::Host(tensor) => arrays::view(this, tensor),
            Contents::Device(tensor) => Tensor::array_of(this.py(), this.py().detach(|| tensor.download())?),
        }
    }

    fn _copy_to_gpu(&self, py: Python<'_>, address: u64) -> Result<()> {
        match self.contents()? {
            Contents::Host(_) => {
                fail("InvalidInputError", "an output is bound to a GPU, but the session is on the CPU".into())
            }
            Contents::Device(tensor) => Ok(py.detach(|| tensor.copy_to(address))?),
        }
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        this: &Bound<'py, Tensor>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        if copy == Some(false) && matches!(this.get().0, Elements::Device { .. }) {
            return Err(PyValueError::new_err("a tensor on a device becomes an array only by a copy").into());
        }
        let (array, options) = (Tensor::numpy(this)?, PyDict::new(this.py()));
        options.set_item("copy", copy == Some(true))?;
        let dtype = dtype.map_or_else(|| array.getattr("dtype"), Ok)?;
        Ok(array.call_method("astype", (dtype,), Some(&options))?)
    }

    fn __dlpack_device__(&self) -> Result<(i32, i32)> {
        match self.device().strip_prefix("cuda:").map(str::parse) {
            Some(Ok(index)) => Ok((dlpack::CUDA, index)),
            _ if self.device() == "cpu" => Ok((dlpack::CPU, 0)),
            _ => Err(self.unreachable()),
        }
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyCapsule>> {
        // The run that wrote the elements has ended, so no stream needs to wait.
        drop(stream);
        let is_versioned = max_version.is_some_and(|(major, _)| major >= 1);
        let wanted = dl_device.map_or_else(|| self.__dlpack_device__(), Ok)?;
        let is_in_place = copy != Some(true) && self.__dlpack_device__().ok() == Some(wanted);
        let elements: Box<dyn Send> = match self.contents()? {
            Contents::Host(tensor) if is_in_place => Box::new(tensor.clone()),
            Contents::Device(tensor) if is_in_place => Box::new(Unshared::new(tensor.clone())),
            contents if copy != Some(false) && wanted == (dlpack::CPU, 0) => {
                let copy = Tensor::on_host(match contents {
                    Contents::Host(tensor) => tensor.clone(),
                    Contents::Device(tensor) => py.detach(|| tensor.download())?,
                });
                return copy.__dlpack__(py, None, max_version, None, None);
            }
            _ => return Err(PyBufferError::new_err("a tensor is shared where it lies, or copied to the CPU").into()),
        };
        Ok(dlpack::export(py, self.described()?, (wanted, self.data_ptr()?), elements, is_versioned)?)
    }

    fn __repr__(&self) -> Result<String> {
        let (dtype, shape) = self.described()?;
        Ok(format!("<kernway.Tensor {}{shape:?} on {}>", arrays::name_of(dtype), self.device()))
    }
}
