//! One client's share of memory.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A request that would take a client past `serve --max-memory`.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "this client would hold {} MiB on the node, which allows each {} MiB; use less, or raise the node's --max-memory",
    needed.div_ceil(1 << 20),
    limit >> 20
)]
pub struct OverMemoryLimit {
    pub needed: u64,
    pub limit: u64,
}

/// Bytes that count against the client's limit until this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Reservation {
    bytes: u64,
    held: Arc<AtomicU64>,
}

impl Reservation {
    pub(super) fn take(bytes: u64, held: &Arc<AtomicU64>, limit: Option<u64>) -> Result<Self, OverMemoryLimit> {
        let limit = limit.unwrap_or(u64::MAX);
        match held.fetch_update(Relaxed, Relaxed, |held| held.checked_add(bytes).filter(|&sum| sum <= limit)) {
            Ok(_) => Ok(Self { bytes, held: Arc::clone(held) }),
            Err(held) => Err(OverMemoryLimit { needed: held.saturating_add(bytes), limit }),
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.held.fetch_sub(self.bytes, Relaxed);
    }
}

/// Address space is not counted: CUDA reserves terabytes.
pub(super) fn check_resident(limit: u64) -> Result<(), OverMemoryLimit> {
    let needed = crate::system::private_bytes();
    if needed <= limit { Ok(()) } else { Err(OverMemoryLimit { needed, limit }) }
}
