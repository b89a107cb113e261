use std::fmt;
use std::sync::Arc;

use crate::{DType, Element};

/// A dense, row-major array in host memory. Clones share their elements until one is written.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    storage: Arc<Storage>,
}

enum Storage {
    /// Bytes that start on a cache line, so that no vector straddles two.
    ///
    /// They are found inside a larger allocation, because only one of ordinary alignment comes zeroed at no cost.
    Own(Vec<u8>),
    Lent(Arc<dyn AsRef<[u8]> + Send + Sync>),
}

impl Storage {
    const ALIGNMENT: usize = 64;

    fn zeroed(size: usize) -> Option<Storage> {
        bytemuck::allocation::try_zeroed_vec(size + Storage::ALIGNMENT).ok().map(Storage::Own)
    }

    fn holding(bytes: &[u8]) -> Storage {
        let mut storage = Storage::Own(vec![0; bytes.len() + Storage::ALIGNMENT]);
        storage.bytes_mut().copy_from_slice(bytes);
        storage
    }

    fn range(allocation: &[u8]) -> std::ops::Range<usize> {
        let start = allocation.as_ptr().addr().wrapping_neg() % Storage::ALIGNMENT;
        start..start + allocation.len() - Storage::ALIGNMENT
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Storage::Own(allocation) => &allocation[Storage::range(allocation)],
            Storage::Lent(bytes) => (**bytes).as_ref(),
        }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Storage::Own(allocation) => {
                let range = Storage::range(allocation);
                &mut allocation[range]
            }
            Storage::Lent(_) => {
                *self = self.clone();
                self.bytes_mut()
            }
        }
    }
}

impl Clone for Storage {
    fn clone(&self) -> Storage {
        Storage::holding(self.bytes())
    }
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
        Tensor { dtype: T::DTYPE, shape: Vec::new(), storage: Arc::new(Storage::holding(bytemuck::bytes_of(&value))) }
    }

    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Tensor, TensorError> {
        let storage = Storage::zeroed(byte_size(dtype, shape)?);
        let storage = storage.ok_or_else(|| TensorError::TooLarge { dtype, shape: shape.to_vec() })?;
        Ok(Tensor { dtype, shape: shape.to_vec(), storage: Arc::new(storage) })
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

    /// Like [`Tensor::from_bytes`], but reads the elements where they lie, until the tensor is written.
    ///
    /// Only elements that are not aligned to their size, or `bool`s other than 0 and 1, are copied.
    pub fn lent(
        dtype: DType,
        shape: &[usize],
        owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    ) -> Result<Tensor, TensorError> {
        let bytes = (*owner).as_ref();
        let is_usable = bytes.len() == byte_size(dtype, shape)?
            && bytes.as_ptr().addr().is_multiple_of(dtype.size())
            && (dtype != DType::Bool || bytes.iter().fold(0, |bits, byte| bits | byte) <= 1);
        if !is_usable {
            return Tensor::from_bytes(dtype, shape, bytes);
        }
        Ok(Tensor { dtype, shape: shape.to_vec(), storage: Arc::new(Storage::Lent(owner)) })
    }

    /// Whether its elements are still those given to [`Tensor::lent`].
    pub fn is_lent(&self) -> bool {
        matches!(*self.storage, Storage::Lent(_))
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
        self.storage.bytes()
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        Arc::make_mut(&mut self.storage).bytes_mut()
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
            && (Arc::ptr_eq(&self.storage, &other.storage) || self.bytes() == other.bytes())
    }
}

impl Eq for Tensor {}

/// Hashes a sample of the bytes, so that looking up a large weight is cheap.
impl std::hash::Hash for Tensor {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape).hash(state);
        self.bytes().chunks(8).step_by(self.bytes().len() / (8 * 61) + 1).for_each(|word| word.hash(state));
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?})", self.dtype, self.shape)
    }
}
