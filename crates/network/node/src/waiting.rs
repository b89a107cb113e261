//! Waiting on several descriptors.

use std::time::Instant;

use rustix::event::{PollFd, Timespec, poll};

/// Returns when a source is ready, at the deadline, or early on a signal.
pub fn wait_for(sources: &mut [PollFd<'_>], deadline: Option<Instant>) {
    let left =
        deadline.and_then(|deadline| Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok());
    // A failure leaves no source marked, and every caller asks again.
    let _ = poll(sources, left.as_ref());
}
