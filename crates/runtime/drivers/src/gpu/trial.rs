//! Compares a library that has never run on hardware with our own kernel for the same call, before it is used.
//!
//! Libraries choose their kernels by size, so a call is tried again when a free dimension reaches a new power of two.
//! A library that disagrees once is dropped for the rest of the process.

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

use kernway_base::{CheckedCall, DType, Dim, Library, LibraryCall, Precision, bf16, f16};
use kernway_device::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Library,
    Own,
}

struct Verdicts {
    /// The device, the call, and the magnitudes of its buffers.
    agreed: Vec<(String, LibraryCall, [u32; 3])>,
    dropped: Vec<Library>,
}

fn verdicts() -> MutexGuard<'static, Verdicts> {
    static VERDICTS: Mutex<Verdicts> = Mutex::new(Verdicts { agreed: Vec::new(), dropped: Vec::new() });
    VERDICTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether `library` has disagreed with our own kernels in this process, and so is no longer used.
pub fn is_dropped(library: Library) -> bool {
    verdicts().dropped.contains(&library)
}

/// The tasks and the scratch bytes of a checked call's own kernel.
pub(crate) fn own_launch(checked: &CheckedCall, symbols: &[i64]) -> Result<(u32, usize)> {
    Ok((size(&checked.tasks, symbols)?, size(&checked.scratch_bytes, symbols)?))
}

/// Whether to record the library for `call` at these free dimensions. If not, record our own kernel.
///
/// `run` is given a side, the operands and the result. It copies all three to fresh buffers on `device`, runs that
/// side, and copies the result back. No buffer is empty.
pub(crate) fn trust_library(
    device: &str,
    call: &LibraryCall,
    symbols: &[i64],
    mut run: impl FnMut(Side, [&[u8]; 2], &mut [u8]) -> Result<()>,
) -> Result<bool> {
    let [results, left, right] = call.operation.element_counts().map(|count| size::<usize>(&count, symbols));
    let counts @ [results, left, right] = [results?, left?, right?];
    // Libraries refuse empty operands.
    if counts.contains(&0) || is_dropped(call.library) {
        return Ok(false);
    }
    let trial = (device.to_owned(), call.clone(), counts.map(usize::ilog2));
    if verdicts().agreed.contains(&trial) {
        return Ok(true);
    }
    let mut random = fastrand::Rng::with_seed(1);
    let operands = [left, right].map(|count| noise(&mut random, count, call.precision));
    let mut result_of = |side| {
        // As any float this is NaN, so an element that is not written disagrees.
        let mut result = vec![0xff; results * call.result.size()];
        run(side, operands.each_ref().map(Vec::as_slice), &mut result).map(|()| floats(&result, call.result))
    };
    let own = result_of(Side::Own)?;
    let complaint = match result_of(Side::Library) {
        Ok(found) => difference(&found, &own, call),
        // Neither says anything against the library's answers, and our kernel could not go on either.
        Err(error @ (Error::Fault(_) | Error::OutOfMemory { .. })) => return Err(error),
        Err(error) => Some(format!("failed ({error})")),
    };
    let mut verdicts = verdicts();
    match complaint {
        None => verdicts.agreed.push(trial),
        Some(_) if verdicts.dropped.contains(&call.library) => {}
        Some(complaint) => {
            verdicts.dropped.push(call.library);
            let (library, name) = (call.library, call.name());
            let _ = writeln!(
                std::io::stderr(),
                "warning: dropping {library}: in a trial on {device}, {name} {complaint}\n  \
                 Kernway's own kernels take its place; please report this, with the library's version"
            );
        }
    }
    Ok(!verdicts.dropped.contains(&call.library))
}

pub(crate) fn size<T: TryFrom<i64>>(size: &Dim, symbols: &[i64]) -> Result<T> {
    let value = size.eval(symbols).and_then(|value| value.try_into().ok());
    value.ok_or_else(|| Error::Limit("a library's call is too large".into()))
}

/// Numbers in -1..1.
fn noise(random: &mut fastrand::Rng, count: usize, precision: Precision) -> Vec<u8> {
    let numbers = std::iter::repeat_with(|| 2.0 * random.f32() - 1.0).take(count);
    match precision {
        Precision::F32 | Precision::Tf32 => numbers.flat_map(f32::to_ne_bytes).collect(),
        Precision::F16 => numbers.map(f16::from_f32).flat_map(f16::to_ne_bytes).collect(),
        Precision::Bf16 => numbers.map(bf16::from_f32).flat_map(bf16::to_ne_bytes).collect(),
    }
}

fn floats(bytes: &[u8], dtype: DType) -> Vec<f32> {
    match dtype {
        DType::F16 => bytes.as_chunks().0.iter().map(|half| f16::from_ne_bytes(*half).to_f32()).collect(),
        DType::BF16 => bytes.as_chunks().0.iter().map(|half| bf16::from_ne_bytes(*half).to_f32()).collect(),
        _ => bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect(),
    }
}

/// The first element that differs by more than the order of its sum and the rounding of its result explain.
fn difference(found: &[f32], own: &[f32], call: &LibraryCall) -> Option<String> {
    let tolerance = match (call.result, call.precision) {
        (DType::BF16, _) => 2e-2,
        (DType::F16, _) | (_, Precision::Tf32) => 4e-3,
        _ => 1e-4,
    };
    // A sum that happens to be small has the error of a typical one. Typical terms are a third.
    let squares: f64 = own.iter().map(|&value| f64::from(value).powi(2)).sum();
    let typical = ((squares / own.len() as f64).sqrt() as f32).max(1.0 / 3.0);
    let agrees = |(found, own): (&f32, &f32)| (found - own).abs() <= tolerance * (typical + own.abs());
    let at = found.iter().zip(own).position(|pair| !agrees(pair))?;
    Some(format!("gave {} for element {at}, where Kernway's own kernel gave {}", found[at], own[at]))
}
