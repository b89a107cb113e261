//! Puts machine code where it can run, and finds the weights' addresses.
#![allow(unsafe_code)]

use std::sync::Arc;

use kernway_base::LibraryCall;
use kernway_device::{Error, Executable, Image, Queue, Result, SharedBytes};
#[cfg(not(target_os = "macos"))]
use memmap2::Mmap as Code;

use super::libraries::{Libraries, call_at};
#[cfg(target_os = "macos")]
use super::macos::{Code, map_code};
use super::memory::{Block, check_room};
use super::pool::Pool;
use super::queue::CpuQueue;

pub(super) type KernelFn = unsafe extern "C" fn(arguments: *const u64, scratch: *mut u8, task: i64);

const CACHE_LINE_BYTES: usize = 64;

pub(super) struct CpuExecutable(Arc<Loaded>);

pub(super) struct Loaded {
    pub pool: Arc<Pool>,
    pub libraries: &'static dyn Libraries,
    pub kernels: Vec<KernelFn>,
    /// For each of the kernels, the library call that stands in its place, if one does.
    pub library_calls: Vec<Option<LibraryCall>>,
    pub weight_addresses: Vec<u64>,
    // What the addresses above point into.
    _code: Code,
    _weights_in_place: Vec<SharedBytes>,
    _copied_weights: Block,
}

impl CpuExecutable {
    pub fn load(image: Image<'_>, pool: Arc<Pool>, libraries: &'static dyn Libraries) -> Result<CpuExecutable> {
        let code = map_code(image.code).map_err(|cause| Error::System { action: "make the code executable", cause })?;
        let kernels = image.kernels.iter().map(|kernel| {
            let start = usize::try_from(kernel.offset).ok().and_then(|offset| code.get(offset..));
            let start = start.filter(|rest| !rest.is_empty()).ok_or(Error::Misuse("a kernel lies outside its code"))?;
            // SAFETY: the address is executable for as long as `Loaded` lives, and `Device::load` trusts what is there.
            Ok(unsafe { std::mem::transmute::<*const u8, KernelFn>(start.as_ptr()) })
        });
        let kernels = kernels.collect::<Result<_>>()?;
        let library_calls =
            image.kernels.iter().map(|kernel| call_at(&image.code[kernel.offset as usize..], libraries));
        let library_calls = library_calls.collect::<Result<_>>()?;
        let (weight_addresses, _copied_weights) = place_weights(&image.weights)?;
        let _weights_in_place = image.weights.into_iter().filter(|weight| is_aligned(bytes_of(weight))).collect();
        let loaded = Loaded {
            pool,
            libraries,
            kernels,
            library_calls,
            weight_addresses,
            _code: code,
            _weights_in_place,
            _copied_weights,
        };
        Ok(CpuExecutable(Arc::new(loaded)))
    }
}

impl Executable for CpuExecutable {
    fn open_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(CpuQueue::new(self.0.clone())?))
    }
}

/// The pages are never writable and executable at once.
#[cfg(not(target_os = "macos"))]
fn map_code(code: &[u8]) -> std::io::Result<Code> {
    let mut map = memmap2::MmapMut::map_anon(code.len())?;
    map.copy_from_slice(code);
    map.make_exec()
}

/// Weights from a file are aligned and stay where they are. Those on the heap seldom are: vector loads from them would
/// straddle cache lines in every run, so they are copied once, in order, to the returned block.
fn place_weights(weights: &[SharedBytes]) -> Result<(Vec<u64>, Block)> {
    let padded = |bytes: &[u8]| bytes.len().next_multiple_of(CACHE_LINE_BYTES);
    let copied_bytes: usize = weights.iter().map(bytes_of).filter(|bytes| !is_aligned(bytes)).map(padded).sum();
    // The originals are in memory too.
    check_room("loading the weights", (copied_bytes as u64).saturating_mul(2), 0)?;
    let mut block = Block::new(copied_bytes)?;
    let mut free = block.bytes_mut();
    let mut addresses = Vec::with_capacity(weights.len());
    for mut bytes in weights.iter().map(bytes_of) {
        if !is_aligned(bytes) {
            let copy = free.split_off_mut(..padded(bytes)).ok_or(Error::Misuse("a weight changed while loading"))?;
            copy[..bytes.len()].copy_from_slice(bytes);
            bytes = copy;
        }
        addresses.push(bytes.as_ptr().expose_provenance() as u64);
    }
    Ok((addresses, block))
}

fn bytes_of(weight: &SharedBytes) -> &[u8] {
    (**weight).as_ref()
}

fn is_aligned(bytes: &[u8]) -> bool {
    bytes.as_ptr().addr().is_multiple_of(CACHE_LINE_BYTES)
}
