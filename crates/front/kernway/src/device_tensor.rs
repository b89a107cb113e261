use kernway_executor::Resident;

use crate::{DType, Error, Result, Tensor};

/// A tensor in a device's memory, from [`Session::upload`](crate::Session::upload) or
/// [`Session::run_on_device`](crate::Session::run_on_device). On the CPU it is a host tensor.
///
/// Any session on that device can take it, and it may outlive them all. Clones share its elements, which never change.
#[derive(Clone, Debug)]
pub struct DeviceTensor(pub(crate) Resident);

impl DeviceTensor {
    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// Its extent along each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// Brings its elements to the host.
    pub fn download(&self) -> Result<Tensor> {
        self.0.download().map_err(Error::from_executor)
    }
}
