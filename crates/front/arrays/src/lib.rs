//! numpy's files of arrays, read into tensors and written from them.
//!
//! It knows nothing of models.

pub mod npy;
pub mod npz;

use kernway_base::{DType, Tensor};

pub type Arrays = Vec<(String, Tensor)>;

/// Gives arrays of bytes the narrow types that `declared` has for their names, which a file cannot state.
pub fn with_narrow_types<'a>(
    mut arrays: Arrays,
    declared: impl Iterator<Item = (&'a str, DType)>,
) -> anyhow::Result<Arrays> {
    for (wanted, dtype) in declared.filter(|(_, dtype)| dtype.is_narrow()) {
        for (_, tensor) in arrays.iter_mut().filter(|(name, tensor)| name == wanted && tensor.dtype() == DType::U8) {
            *tensor = Tensor::from_bytes(dtype, tensor.shape(), tensor.bytes())?;
        }
    }
    Ok(arrays)
}
