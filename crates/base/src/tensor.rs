use std::fmt;
use std::sync::Arc;

use crate::{DType, Element};

/// A dense, row-major array in host memory. Clones share their elements until one is written.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    // Words, so that the bytes are aligned for every element type.
    words: Arc<Vec<u64>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TensorError {
    #[error("shape {shape:?} holds {expected} {unit}, but {found} were given")]
    Length { shape: Vec<usize>, expected: usize, found: usize, unit: &'static str },
    #[error("a {dtype} tensor of shape {shape:?} is too large for memory")]
    TooLarge { dtype: DType, shape: Vec<usize> },
    #[error("the tensor holds {found}, not {wanted}")]
    Type { found: DType, wanted: DType },
    #[error("a bool tensor holds a byte that is neither 0 nor 1")]
    InvalidBool,
}

impl Tensor {
    /// A tensor of `shape` holding a copy of `values`.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Tensor, TensorError> {
        let expected = byte_size(T::DTYPE, shape)? / T::DTYPE.size();
        if expected != values.len() {
            return Err(TensorError::Length { shape: shape.to_vec(), expected, found: values.len(), unit: "values" });
        }
        Tensor::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Tensor {
        let mut word = [0; 8];
        word[..T::DTYPE.size()].copy_from_slice(bytemuck::bytes_of(&value));
        Tensor { dtype: T::DTYPE, shape: Vec::new(), words: Arc::new(vec![u64::from_ne_bytes(word)]) }
    }

    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Tensor, TensorError> {
        let words = bytemuck::allocation::try_zeroed_vec(byte_size(dtype, shape)?.div_ceil(8))
            .map_err(|()| TensorError::TooLarge { dtype, shape: shape.to_vec() })?;
        Ok(Tensor { dtype, shape: shape.to_vec(), words: Arc::new(words) })
    }

    /// Copies elements in this machine's byte order. For `bool`, every byte but 0 is true.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor, TensorError> {
        let expected = byte_size(dtype, shape)?;
        if expected != bytes.len() {
            return Err(TensorError::Length { shape: shape.to_vec(), expected, found: bytes.len(), unit: "bytes" });
        }
        let mut tensor = Tensor::zeros(dtype, shape)?;
        tensor.bytes_mut().copy_from_slice(bytes);
        if dtype == DType::Bool {
            tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len() * self.dtype.size()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let size = self.len() * self.dtype.size();
        &mut bytemuck::cast_slice_mut(Arc::make_mut(&mut self.words).as_mut_slice())[..size]
    }

    /// The elements, if they are of type `T`.
    pub fn values<T: Element>(&self) -> Result<&[T], TensorError> {
        self.expect_type::<T>()?;
        bytemuck::checked::try_cast_slice(self.bytes()).map_err(|_| TensorError::InvalidBool)
    }

    pub fn values_mut<T: Element>(&mut self) -> Result<&mut [T], TensorError> {
        self.expect_type::<T>()?;
        bytemuck::checked::try_cast_slice_mut(self.bytes_mut()).map_err(|_| TensorError::InvalidBool)
    }

    /// The same elements in another shape, without a copy.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Tensor, TensorError> {
        let expected = byte_size(self.dtype, shape)? / self.dtype.size();
        if expected != self.len() {
            return Err(TensorError::Length { shape: shape.to_vec(), expected, found: self.len(), unit: "values" });
        }
        Ok(Tensor { shape: shape.to_vec(), ..self.clone() })
    }

    fn expect_type<T: Element>(&self) -> Result<(), TensorError> {
        if T::DTYPE == self.dtype { Ok(()) } else { Err(TensorError::Type { found: self.dtype, wanted: T::DTYPE }) }
    }
}

/// Empty axes count as 1 in the overflow check, so that no partial product of a valid shape overflows.
fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize, TensorError> {
    let bound = shape.iter().try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent.max(1)));
    match bound {
        Some(bytes) if isize::try_from(bytes).is_ok() => Ok(if shape.contains(&0) { 0 } else { bytes }),
        _ => Err(TensorError::TooLarge { dtype, shape: shape.to_vec() }),
    }
}

/// Equality is of bits: NaN equals itself, and the two zeros differ.
impl PartialEq for Tensor {
    fn eq(&self, other: &Tensor) -> bool {
        self.dtype == other.dtype
            && self.shape == other.shape
            && (Arc::ptr_eq(&self.words, &other.words) || self.bytes() == other.bytes())
    }
}

impl Eq for Tensor {}

/// Hashes a sample of the bytes, so that looking up a large weight is cheap.
impl std::hash::Hash for Tensor {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape).hash(state);
        self.words.iter().step_by(self.words.len() / 61 + 1).for_each(|word| word.hash(state));
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?})", self.dtype, self.shape)
    }
}
