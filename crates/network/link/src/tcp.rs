//! The TCP options that each system spells in its own way.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::Duration;

pub use system::{backlog, give_up_after, limit_unsent};

#[cfg(target_os = "linux")]
mod system {
    use socket2::SockRef;

    use super::*;

    pub fn limit_unsent(stream: &TcpStream, bytes: u32) -> io::Result<()> {
        SockRef::from(stream).set_tcp_notsent_lowat(bytes)
    }

    pub fn give_up_after(stream: &TcpStream, limit: Duration) -> io::Result<()> {
        SockRef::from(stream).set_tcp_user_timeout(Some(limit))
    }

    pub fn backlog(stream: &TcpStream) -> c_int {
        let mut bytes = 0;
        // SAFETY: this request writes one `int`, and leaves it alone if it fails.
        unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes
    }
}

#[cfg(target_os = "macos")]
mod system {
    use super::*;

    // From <netinet/tcp.h>. The `libc` crate has neither.
    const TCP_RXT_CONNDROPTIME: c_int = 0x80;
    const TCP_NOTSENT_LOWAT: c_int = 0x201;
    const INT_BYTES: libc::socklen_t = size_of::<c_int>() as _;

    pub fn limit_unsent(stream: &TcpStream, bytes: u32) -> io::Result<()> {
        set(stream, TCP_NOTSENT_LOWAT, bytes.into())
    }

    pub fn give_up_after(stream: &TcpStream, limit: Duration) -> io::Result<()> {
        set(stream, TCP_RXT_CONNDROPTIME, limit.as_secs().max(1))
    }

    pub fn backlog(stream: &TcpStream) -> c_int {
        let (mut bytes, mut room): (c_int, _) = (0, INT_BYTES);
        let place = (&raw mut bytes).cast();
        // SAFETY: it writes no more than `room` bytes, and none if it fails.
        unsafe { libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_NWRITE, place, &raw mut room) };
        bytes
    }

    fn set(stream: &TcpStream, option: c_int, value: u64) -> io::Result<()> {
        let value = c_int::try_from(value).unwrap_or(c_int::MAX);
        let place = (&raw const value).cast();
        // SAFETY: it reads one `int`.
        match unsafe { libc::setsockopt(stream.as_raw_fd(), libc::IPPROTO_TCP, option, place, INT_BYTES) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
