//! Tensors that stay on a device between runs.

use std::fmt;
use std::sync::Arc;

use kernway_base::{DType, Tensor};
use kernway_device::{Buffer, Memory};

use crate::Error;
use crate::inputs::Input;

/// What messages call a device that has no memory of its own.
pub(crate) const HOST: &str = "cpu";

/// A tensor where a device's kernels can reach it. Clones share its elements, which never change.
#[derive(Clone)]
pub struct Resident(Storage);

#[derive(Clone)]
enum Storage {
    Host(Tensor),
    Device { dtype: DType, shape: Vec<usize>, device: String, buffer: Arc<dyn Buffer> },
}

impl Resident {
    pub(crate) fn on_host(tensor: Tensor) -> Resident {
        Resident(Storage::Host(tensor))
    }

    pub(crate) fn in_memory(memory: &dyn Memory, dtype: DType, shape: &[usize], buffer: Box<dyn Buffer>) -> Resident {
        Resident(Storage::Device { dtype, shape: shape.to_vec(), device: memory.name().into(), buffer: buffer.into() })
    }

    pub fn dtype(&self) -> DType {
        match &self.0 {
            Storage::Host(tensor) => tensor.dtype(),
            Storage::Device { dtype, .. } => *dtype,
        }
    }

    pub fn shape(&self) -> &[usize] {
        match &self.0 {
            Storage::Host(tensor) => tensor.shape(),
            Storage::Device { shape, .. } => shape,
        }
    }

    /// What `--device` calls the device that holds it.
    pub fn device(&self) -> &str {
        match &self.0 {
            Storage::Host(_) => HOST,
            Storage::Device { device, .. } => device,
        }
    }

    pub fn download(&self) -> Result<Tensor, Error> {
        match &self.0 {
            Storage::Host(tensor) => Ok(tensor.clone()),
            Storage::Device { dtype, shape, buffer, .. } => {
                let mut tensor = Tensor::zeros(*dtype, shape).map_err(Error::Download)?;
                buffer.download(tensor.bytes_mut())?;
                Ok(tensor)
            }
        }
    }

    /// `None` on the host.
    pub fn buffer(&self) -> Option<&dyn Buffer> {
        match &self.0 {
            Storage::Host(_) => None,
            Storage::Device { buffer, .. } => Some(&**buffer),
        }
    }
}

impl Input for Resident {
    fn dtype(&self) -> DType {
        self.dtype()
    }

    fn shape(&self) -> &[usize] {
        self.shape()
    }
}

impl fmt::Debug for Resident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} on {}", self.dtype(), self.shape(), self.device())
    }
}
