use kernway_executor::Resident;
use kernway_remote::RemoteTensor;

use crate::{DType, Error, Result, Tensor};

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

    /// Brings its elements to the host.
    pub fn download(&self) -> Result<Tensor> {
        match &self.0 {
            Place::Local(tensor) => tensor.download().map_err(Error::from_executor),
            Place::Remote(tensor) => tensor.download().map_err(Error::from_remote),
        }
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
