//! Tensors whose elements are still arriving.

use kernway_base::{Tensor, TensorError};

use super::TensorType;

/// Says where each chunk of a stream belongs, so that it can be read straight there. No chunk spans two tensors.
#[derive(Debug)]
pub struct Inflow {
    tensors: Vec<Tensor>,
    /// The first tensor that is not full, and how many of its bytes have come.
    current: usize,
    filled: usize,
}

impl Inflow {
    /// Reuses those of `spare` that have the right type and shape at the right position.
    pub fn new<'a>(types: impl Iterator<Item = &'a TensorType>, spare: Vec<Tensor>) -> Result<Inflow, TensorError> {
        let mut spare = spare.into_iter();
        let place = |TensorType { dtype, shape }: &TensorType| {
            let fitting = spare.next().filter(|tensor| tensor.dtype() == *dtype && tensor.shape() == shape);
            fitting.map_or_else(|| Tensor::zeros(*dtype, shape), Ok)
        };
        let mut inflow = Inflow { tensors: types.map(place).collect::<Result<_, _>>()?, current: 0, filled: 0 };
        inflow.pass_full_tensors();
        Ok(inflow)
    }

    /// The place of the next `len` bytes, which then count as come. `None` if they do not fit.
    pub fn next_bytes(&mut self, len: usize) -> Option<&mut [u8]> {
        let (index, range) = (self.current, self.filled..self.filled.checked_add(len)?);
        self.tensors.get(index)?.bytes().get(range.clone())?;
        self.filled = range.end;
        self.pass_full_tensors();
        Some(&mut self.tensors[index].bytes_mut()[range])
    }

    pub fn is_full(&self) -> bool {
        self.current == self.tensors.len()
    }

    pub fn into_tensors(self) -> Vec<Tensor> {
        self.tensors
    }

    fn pass_full_tensors(&mut self) {
        while self.tensors.get(self.current).is_some_and(|tensor| tensor.bytes().len() == self.filled) {
            (self.current, self.filled) = (self.current + 1, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use kernway_base::DType;

    use super::*;

    #[test]
    fn chunks_fill_tensors_in_order_and_never_overflow_one() {
        let types = [0, 3, 0, 2].map(|length| TensorType { dtype: DType::U8, shape: vec![length] });
        let mut inflow = Inflow::new(types.iter(), Vec::new()).unwrap();
        assert_eq!(inflow.next_bytes(4), None);
        for chunk in [&[1, 2][..], &[3], &[4, 5]] {
            assert!(!inflow.is_full());
            inflow.next_bytes(chunk.len()).unwrap().copy_from_slice(chunk);
        }
        assert!(inflow.is_full());
        assert_eq!(inflow.next_bytes(1), None);
        let tensors = inflow.into_tensors();
        assert_eq!(tensors.iter().map(Tensor::bytes).collect::<Vec<_>>(), [&[][..], &[1, 2, 3], &[], &[4, 5]]);
    }
}
