//! Times kernels that overlap by the clock readings that they store themselves. Events would hold them apart, which
//! doubles the time of a short one.
#![allow(unsafe_code)]

use std::time::Duration;

use kernway_device::Result;

use super::buffer::CudaBuffer;
use super::context::Owned;
use super::executable::Loaded;
use super::launch::{Launch, capture};
use crate::gpu::library::Handle;

pub const STAMP_BYTES: usize = 8;

pub struct Stamped {
    /// The launches, and then the first again, whose start is the end of the last. That may spoil an output.
    pub graph: Owned,
    stamps: CudaBuffer,
}

impl Stamped {
    /// `None` unless every launch starts early. The stream must be idle, and its context current.
    pub fn capture(loaded: &Loaded, stream: Handle, launches: &[Launch]) -> Result<Option<Stamped>> {
        if launches.is_empty() || !launches.iter().all(Launch::starts_early) {
            return Ok(None);
        }
        let stamps = CudaBuffer::upload(&loaded.context, &vec![0; (launches.len() + 1) * STAMP_BYTES])?;
        let graph = capture(loaded, stream, launches.iter().chain(&launches[..1]), Some(stamps.address()))?;
        Ok(Some(Stamped { graph, stamps }))
    }

    /// Each launch's time in the graph's last run, or `None` if one of them stored no reading.
    pub fn times(&self) -> Result<Option<Vec<Duration>>> {
        let mut bytes = vec![0; self.stamps.bytes];
        kernway_device::Buffer::download(&self.stamps, &mut bytes)?;
        let stamps: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
        let times = stamps.windows(2).map(|pair| Duration::from_nanos(pair[1].saturating_sub(pair[0])));
        Ok((!stamps.contains(&0)).then(|| times.collect()))
    }
}
