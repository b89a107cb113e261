//! Noticing that weights which were compiled in have been written to since.

use std::collections::BTreeSet;
use std::ops::Range;

use crc32fast::hash as digest;
use kernway::Tensor;
use pyo3::prelude::*;

use crate::errors::Result;
use crate::feed::Given;

/// Each is a cache miss, in every call, for every weight.
const SAMPLES: usize = 4;
const PIECE_BYTES: usize = 1 << 16;
/// Reading all of a large model's weights in every call would take as long as running it.
const SWEPT_BYTES: usize = 1 << 19;

/// PyTorch counts writes to a tensor, but not those through `.data` or numpy. So each look reads a few words of every
/// array, and the next stretch of a sweep over all their bytes.
#[pyclass(module = "kernway._native")]
pub struct Watch {
    arrays: Vec<Option<(Tensor, [u64; SAMPLES])>>,
    pieces: Vec<Piece>,
    next_piece: usize,
    changed: BTreeSet<usize>,
    /// Whether a change was found that earlier looks may have missed.
    #[pyo3(get)]
    was_late: bool,
}

struct Piece {
    array: usize,
    bytes: Range<usize>,
    digest: u32,
}

#[pymethods]
impl Watch {
    /// Arrays that are not dense and on the host go unwatched.
    #[new]
    fn new(arrays: Vec<Bound<'_, PyAny>>) -> Result<Watch> {
        let watch = |array: &Bound<'_, PyAny>| match Given::read("a weight", array, None)? {
            Given::Host(tensor) if tensor.is_lent() => Ok(Some((tensor.clone(), sample(&tensor)))),
            _ => Ok(None),
        };
        let arrays = arrays.iter().map(watch).collect::<Result<Vec<_>>>()?;
        let mut pieces = Vec::new();
        for (array, watched) in arrays.iter().enumerate() {
            let whole = watched.as_ref().map_or(&[][..], |(tensor, _)| tensor.bytes());
            for (start, part) in (0..).step_by(PIECE_BYTES).zip(whole.chunks(PIECE_BYTES)) {
                pieces.push(Piece { array, bytes: start..start + part.len(), digest: digest(part) });
            }
        }
        Ok(Watch { arrays, pieces, next_piece: 0, changed: BTreeSet::new(), was_late: false })
    }

    /// The positions of those that have been seen to differ.
    fn changed(&mut self) -> Vec<usize> {
        let differs = |(tensor, before): &(Tensor, _)| sample(tensor) != *before;
        self.changed.extend((0..self.arrays.len()).filter(|&at| self.arrays[at].as_ref().is_some_and(differs)));
        let (mut swept, mut count, mut is_new) = (0, 0, false);
        while swept < SWEPT_BYTES && count < self.pieces.len() {
            let Piece { array, bytes, digest: before } = &self.pieces[self.next_piece];
            let differs = |(tensor, _): &(Tensor, _)| digest(&tensor.bytes()[bytes.clone()]) != *before;
            is_new |= self.arrays[*array].as_ref().is_some_and(differs) && self.changed.insert(*array);
            (swept, count) = (swept + bytes.len(), count + 1);
            self.next_piece = (self.next_piece + 1) % self.pieces.len();
        }
        self.was_late |= is_new && count < self.pieces.len();
        self.changed.iter().copied().collect()
    }
}

fn sample(tensor: &Tensor) -> [u64; SAMPLES] {
    let bytes = tensor.bytes();
    std::array::from_fn(|at| {
        let start = bytes.len().saturating_sub(8) * at / (SAMPLES - 1);
        bytes[start..].iter().take(8).fold(0, |word, &byte| word << 8 | u64::from(byte))
    })
}
