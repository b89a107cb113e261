use std::any::Any;
use std::sync::Arc;

use kernway_device::Loan;
use kernway_executor::Resident;
use kernway_remote::RemoteTensor;

use crate::session::Engine;
use crate::{DType, Error, ErrorKind, Result, Session, Tensor};

/// A tensor in a device's memory, from [`Session::upload`](crate::Session::upload) or
/// [`Session::run_on_device`](crate::Session::run_on_device). On this machine's CPU it is a host tensor.
///
/// Any session on that device can take it, and it may outlive them all. Clones share its elements, which never change.
#[derive(Clone, Debug)]
pub struct DeviceTensor(pub(crate) Place);

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Local(Resident),
    Remote(RemoteTensor),
}

impl DeviceTensor {
    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        match &self.0 {
            Place::Local(tensor) => tensor.dtype(),
            Place::Remote(tensor) => tensor.dtype(),
        }
    }

    /// Its extent along each axis.
    pub fn shape(&self) -> &[usize] {
        match &self.0 {
            Place::Local(tensor) => tensor.shape(),
            Place::Remote(tensor) => tensor.shape(),
        }
    }

    /// The address of its elements, if it is on a CUDA device of this machine. They are ready for any stream.
    pub fn address(&self) -> Option<u64> {
        match &self.0 {
            Place::Local(tensor) => tensor.buffer()?.address(),
            Place::Remote(_) => None,
        }
    }

    /// Writes its elements over as many at `address`, which another library has on the same CUDA device.
    pub fn copy_to(&self, address: u64) -> Result<()> {
        let buffer = if let Place::Local(tensor) = &self.0 { tensor.buffer() } else { None };
        let buffer =
            buffer.ok_or_else(|| Error::new(ErrorKind::InvalidInput, "the tensor is not on a GPU of this machine"))?;
        let bytes = self.shape().iter().product::<usize>() * self.dtype().size();
        buffer.copy_to(Loan { address, bytes, owner: Arc::new(()) }).map_err(Error::from_device)
    }

    /// Brings its elements to the host.
    pub fn download(&self) -> Result<Tensor> {
        match &self.0 {
            Place::Local(tensor) => tensor.download().map_err(Error::from_executor),
            Place::Remote(tensor) => tensor.download().map_err(Error::from_remote),
        }
    }
}

impl Session {
    /// Like [`Session::upload`], for dense elements that another library has at `address` on this session's CUDA
    /// device. It copies nothing, and waits for the work on the device's default stream.
    ///
    /// `owner` is kept for as long as the result, and must keep the elements alive.
    pub fn borrow_tensor(
        &self,
        dtype: DType,
        shape: &[usize],
        address: u64,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<DeviceTensor> {
        let bytes = shape.iter().fold(dtype.size(), |bytes, &extent| bytes.saturating_mul(extent));
        let borrowed = match &self.engine {
            Engine::Local { executor, .. } => executor.borrow_tensor(dtype, shape, Loan { address, bytes, owner }),
            Engine::Remote(_) => None,
        };
        let refuse = || Error::new(ErrorKind::InvalidInput, "the session is not on a GPU of this machine");
        borrowed.ok_or_else(refuse)?.map(Place::Local).map(DeviceTensor).map_err(Error::from_executor)
    }
}

impl Place {
    /// The error for giving this as the input `name` of a model on `device`, which is elsewhere.
    pub fn misplaced(&self, name: &str, device: String) -> Error {
        let found = match self {
            Place::Local(tensor) => tensor.device().to_owned(),
            Place::Remote(tensor) => tensor.device().to_string(),
        };
        Error::from_executor(kernway_executor::Error::InputDevice { name: name.into(), expected: device, found })
    }
}
