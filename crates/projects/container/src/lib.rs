//! Kernel containers: `xclbin2` files, Kernway's and the vendor's, and the C interface of the library in ours.
//!
//! It neither compiles kernels nor runs them.

mod model;
pub mod native;

pub use model::*;

/// Why bytes are not a container, or a container cannot be written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Container {
    /// Reads an `xclbin2` file.
    pub fn read(bytes: &[u8]) -> Result<Self, Error> {
        serde_json::from_slice(bytes).map_err(|error| Error(error.to_string()))
    }

    /// Gives the `xclbin2` file. Equal containers give equal bytes.
    pub fn write(&self) -> Result<Vec<u8>, Error> {
        serde_json::to_vec(self).map_err(|error| Error(error.to_string()))
    }
}
