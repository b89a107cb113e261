use std::ops::Range;
use std::sync::Arc;

use kernway_base::{DType, Tensor};

use crate::read::MappedFile;

/// A constant array of a program, in memory or in a mapped file. Clones share the elements.
#[derive(Clone, Debug)]
pub struct Weight(pub(crate) Storage);

#[derive(Clone, Debug)]
pub(crate) enum Storage {
    Memory(Tensor),
    Mapped { dtype: DType, shape: Vec<usize>, file: Arc<MappedFile>, range: Range<usize> },
}

impl Weight {
    pub fn dtype(&self) -> DType {
        match &self.0 {
            Storage::Memory(tensor) => tensor.dtype(),
            Storage::Mapped { dtype, .. } => *dtype,
        }
    }

    pub fn shape(&self) -> &[usize] {
        match &self.0 {
            Storage::Memory(tensor) => tensor.shape(),
            Storage::Mapped { shape, .. } => shape,
        }
    }

    /// Aligned to [`ALIGNMENT`](crate::ALIGNMENT) if mapped, and otherwise to the element type.
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Storage::Memory(tensor) => tensor.bytes(),
            Storage::Mapped { file, range, .. } => &file.bytes()[range.clone()],
        }
    }
}

impl From<Tensor> for Weight {
    fn from(tensor: Tensor) -> Weight {
        Weight(Storage::Memory(tensor))
    }
}

impl AsRef<[u8]> for Weight {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}
