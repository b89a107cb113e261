//! What a register holds.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use kernway_base::{DType, Tensor, TensorError};
use kernway_device::Memory;

use crate::{Error, Resident};

/// For a script that does what import never writes.
pub(super) const DAMAGED: Error = Error::Device(kernway_device::Error::Misuse("a script misuses a register"));

#[derive(Clone, Default)]
pub(super) enum Value {
    /// An optional with nothing in it, or a register that is not yet written.
    #[default]
    Nothing,
    Tensor(Arc<Held>),
    Sequence(Arc<Vec<Arc<Held>>>),
}

/// A tensor that crosses between the host and the device only when it is needed on the other side, and then once.
pub(crate) enum Held {
    Host { tensor: Tensor, uploaded: OnceLock<Resident> },
    Device { resident: Resident, downloaded: OnceLock<Tensor> },
}

impl Value {
    pub fn tensor(&self) -> Result<&Arc<Held>, Error> {
        if let Value::Tensor(tensor) = self { Ok(tensor) } else { Err(DAMAGED) }
    }

    pub fn sequence(&self) -> Result<&Arc<Vec<Arc<Held>>>, Error> {
        if let Value::Sequence(sequence) = self { Ok(sequence) } else { Err(DAMAGED) }
    }

    pub fn tensors(&self) -> &[Arc<Held>] {
        match self {
            Value::Nothing => &[],
            Value::Tensor(tensor) => std::slice::from_ref(tensor),
            Value::Sequence(tensors) => tensors,
        }
    }
}

/// Tensors that nothing needs any more, the oldest first, so that later segments, rounds and runs reuse their memory.
#[derive(Default)]
pub(super) struct Spares {
    tensors: VecDeque<Tensor>,
    bytes: usize,
}

impl Spares {
    const MOST: usize = 64;
    /// How much stays while new memory is taken, and between runs.
    const IDLE_BYTES: usize = 32 << 20;

    /// Empties `register`, and keeps its tensor if that is on the host and in no other register.
    pub fn reclaim(&mut self, register: &mut Value) {
        if let Value::Tensor(held) = std::mem::take(register)
            && let Some(Held::Host { tensor, .. }) = Arc::into_inner(held)
            && !tensor.is_lent()
        {
            if self.tensors.len() == Spares::MOST {
                self.remove(0);
            }
            self.bytes += tensor.bytes().len();
            self.tensors.push_back(tensor);
        }
    }

    /// A tensor whose elements mean nothing.
    pub fn take(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor, TensorError> {
        let position = self.tensors.iter().rposition(|spare| spare.dtype() == dtype && spare.shape() == shape);
        if let Some(spare) = position.and_then(|position| self.remove(position)) {
            return Ok(spare);
        }
        self.trim();
        Tensor::zeros(dtype, shape)
    }

    pub fn trim(&mut self) {
        while self.bytes > Spares::IDLE_BYTES {
            self.remove(0);
        }
    }

    fn remove(&mut self, position: usize) -> Option<Tensor> {
        self.tensors.remove(position).inspect(|tensor| self.bytes -= tensor.bytes().len())
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Value {
        Value::Tensor(Held::on_host(tensor))
    }
}

impl Held {
    pub fn on_host(tensor: Tensor) -> Arc<Held> {
        Arc::new(Held::Host { tensor, uploaded: OnceLock::new() })
    }

    pub fn on_device(resident: Resident) -> Arc<Held> {
        Arc::new(Held::Device { resident, downloaded: OnceLock::new() })
    }

    pub fn dtype(&self) -> DType {
        match self {
            Held::Host { tensor, .. } => tensor.dtype(),
            Held::Device { resident, .. } => resident.dtype(),
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Held::Host { tensor, .. } => tensor.shape(),
            Held::Device { resident, .. } => resident.shape(),
        }
    }

    pub fn host(&self) -> Result<&Tensor, Error> {
        match self {
            Held::Host { tensor, .. } => Ok(tensor),
            Held::Device { resident, downloaded } => once(downloaded, || resident.download()),
        }
    }

    pub fn device(&self, memory: &dyn Memory) -> Result<&Resident, Error> {
        match self {
            Held::Host { tensor, uploaded } => once(uploaded, || {
                Ok(Resident::in_memory(memory, tensor.dtype(), tensor.shape(), memory.upload(tensor.bytes())?))
            }),
            Held::Device { resident, .. } => Ok(resident),
        }
    }
}

impl crate::inputs::Input for Held {
    fn dtype(&self) -> DType {
        self.dtype()
    }

    fn shape(&self) -> &[usize] {
        self.shape()
    }
}

fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T, Error>) -> Result<&T, Error> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

/// An element of a tensor of integers or truth values. A `u64` saturates.
pub(super) fn integer(tensor: &Tensor, index: usize) -> Result<i64, Error> {
    let (dtype, size) = (tensor.dtype(), tensor.dtype().size());
    let bytes = tensor.bytes().chunks_exact(size).nth(index).filter(|_| !dtype.is_float()).ok_or(DAMAGED)?;
    let unused = 64 - 8 * size;
    Ok(match word(bytes) {
        bits if dtype.is_signed_int() => (bits << unused).cast_signed() >> unused,
        bits => i64::try_from(bits).unwrap_or(i64::MAX),
    })
}

/// The bits of one element.
pub(super) fn word(element: &[u8]) -> u64 {
    element.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// A fault in the model's data. The machine adds the node's name.
pub(super) fn refuse(problem: impl ToString) -> Error {
    Error::Host { node: String::new(), problem: problem.to_string() }
}
