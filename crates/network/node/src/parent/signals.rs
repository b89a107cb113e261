//! Signals, as a descriptor that the parent's loop can wait on.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

pub struct Signals(SignalDelivery<UnixStream, SignalOnly>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        SignalDelivery::with_pipe(reader, writer, SignalOnly, [SIGCHLD, SIGINT, SIGTERM]).map(Self)
    }

    /// Takes all that have come, and says whether one asks the node to stop. The others mean that a worker ended.
    pub fn take_stop_request(&mut self) -> bool {
        self.0.pending().filter(|&signal| signal != SIGCHLD).count() > 0
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_read().as_fd()
    }
}
