//! Noticing that weights which were compiled in have been written to since.

use kernway::Tensor;
use pyo3::prelude::*;

use crate::errors::Result;
use crate::feed::Given;

/// Each is a cache miss, in every call, for every weight.
const SAMPLES: usize = 4;

/// A few words of each of some arrays. PyTorch counts writes to a tensor, but not those through `.data` or numpy.
#[pyclass(frozen, module = "kernway._native")]
pub struct Watch(Vec<Option<(Tensor, [u64; SAMPLES])>>);

#[pymethods]
impl Watch {
    /// Arrays that are not dense and on the host go unwatched.
    #[new]
    fn new(arrays: Vec<Bound<'_, PyAny>>) -> Result<Watch> {
        let watch = |array: &Bound<'_, PyAny>| match Given::read("a weight", array, None)? {
            Given::Host(tensor) if tensor.is_lent() => Ok(Some((tensor.clone(), sample(&tensor)))),
            _ => Ok(None),
        };
        arrays.iter().map(watch).collect::<Result<_>>().map(Watch)
    }

    /// The positions of those that are seen to differ.
    fn changed(&self) -> Vec<usize> {
        let differs = |(tensor, before): &(Tensor, _)| sample(tensor) != *before;
        (0..self.0.len()).filter(|&position| self.0[position].as_ref().is_some_and(differs)).collect()
    }
}

fn sample(tensor: &Tensor) -> [u64; SAMPLES] {
    let bytes = tensor.bytes();
    std::array::from_fn(|at| {
        let start = bytes.len().saturating_sub(8) * at / (SAMPLES - 1);
        bytes[start..].iter().take(8).fold(0, |word, &byte| word << 8 | u64::from(byte))
    })
}
