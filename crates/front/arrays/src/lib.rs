//! numpy's files of arrays, read into tensors and written from them.
//!
//! It knows nothing of models.

pub mod npy;
pub mod npz;

pub type Arrays = Vec<(String, kernway_base::Tensor)>;
