//! A TCP socket that never blocks unless asked to wait, and never raises `SIGPIPE`.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::SockRef;

use crate::tcp;

/// The kernel holds no more than this of unsent data, which bounds what a message waits behind.
const MAX_UNSENT_BYTES: u32 = 512 << 10;

pub struct Socket(TcpStream);

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Socket> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        // Some sandboxes lack this option, and the link works without it.
        let _ = tcp::limit_unsent(&stream, MAX_UNSENT_BYTES);
        Ok(Socket(stream))
    }

    /// Fails the connection once sent data has gone unacknowledged for so long.
    pub fn give_up_after(&self, limit: Duration) {
        let _ = tcp::give_up_after(&self.0, limit);
    }

    pub fn shut_down(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }

    /// Waits for something to read here or from `other`, and says whether `other` has it.
    pub fn wait_readable(&self, other: Option<BorrowedFd<'_>>, limit: Option<Duration>) -> bool {
        let mut watched =
            [self.0.as_fd(), other.unwrap_or(self.0.as_fd())].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        wait(&mut watched[..1 + usize::from(other.is_some())], limit);
        !watched[1].revents().is_empty()
    }

    pub fn wait_readable_until(&self, deadline: Instant) -> io::Result<()> {
        let left = deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
        self.wait_readable(None, Some(left));
        Ok(())
    }

    /// Fills a record of the handshake through `read`, which gives 0 while nothing has arrived.
    pub fn read_record<const N: usize>(
        &self,
        deadline: Instant,
        mut read: impl FnMut(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<[u8; N]> {
        let (mut record, mut filled) = ([0; N], 0);
        while filled < N {
            match read(&mut record[filled..])? {
                0 => self.wait_readable_until(deadline)?,
                count => filled += count,
            }
        }
        Ok(record)
    }

    pub fn into_stream(self) -> TcpStream {
        self.0
    }

    pub fn wait_writable(&self) {
        wait(&mut [PollFd::new(&self.0, PollFlags::OUT)], None);
    }

    /// The bytes written that the other side has not yet acknowledged.
    pub fn backlog(&self) -> usize {
        tcp::backlog(&self.0).max(0) as usize
    }
}

/// It may return early, on a signal: callers try again in any case.
fn wait(watched: &mut [PollFd<'_>], limit: Option<Duration>) {
    let _ = poll(watched, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref());
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Read for &Socket {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        (&self.0).read(to)
    }

    fn read_vectored(&mut self, to: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        (&self.0).read_vectored(to)
    }
}

impl Write for &Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        SockRef::from(&self.0).send_with_flags(bytes, libc::MSG_NOSIGNAL)
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        SockRef::from(&self.0).send_vectored_with_flags(parts, libc::MSG_NOSIGNAL)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `None` if the call would have blocked.
pub fn ready<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(None),
        result => result.map(Some),
    }
}
