//! What a node needs of the system, on macOS. `linux.rs` describes each item.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fs::File;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::{io, mem};

use rustix::event::{PollFd, PollFlags};
use rustix::net::{RecvFlags, SendFlags, sockopt};

/// There are no local packet sockets, and datagram ones do not show that the other end has closed.
pub const KEEPS_MESSAGES_APART: bool = false;
/// The standard library's sockets never raise `SIGPIPE` here.
pub const SEND_FLAGS: SendFlags = SendFlags::empty();
pub const RECEIVE_FLAGS: RecvFlags = RecvFlags::WAITALL;
pub const OPENCL_LIBRARY: &str = "/System/Library/Frameworks/OpenCL.framework/OpenCL";

const QUEUED_MESSAGES: usize = 128;
/// From <netinet/tcp_fsm.h>.
const TCPS_ESTABLISHED: u8 = 4;

pub fn message_pair(most_bytes: usize) -> io::Result<(OwnedFd, OwnedFd)> {
    let (first, second) = UnixStream::pair()?;
    for end in [&first, &second] {
        sockopt::set_socket_send_buffer_size(end, QUEUED_MESSAGES * most_bytes)?;
        sockopt::set_socket_recv_buffer_size(end, QUEUED_MESSAGES * most_bytes)?;
        // With less room than this, a send that may not block takes nothing.
        let low_water = most_bytes as c_int;
        let (place, size) = ((&raw const low_water).cast(), size_of::<c_int>() as _);
        // SAFETY: it reads one `int`.
        if unsafe { libc::setsockopt(end.as_raw_fd(), libc::SOL_SOCKET, libc::SO_SNDLOWAT, place, size) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok((first.into(), second.into()))
}

pub fn nameless_file(_purpose: &str) -> io::Result<File> {
    tempfile::tempfile()
}

pub fn discard_start(file: &File, bytes: u64) {
    const BLOCK_BYTES: u64 = 4096;
    let fp_length = (bytes - bytes % BLOCK_BYTES).cast_signed();
    let hole = libc::fpunchhole_t { fp_flags: 0, reserved: 0, fp_offset: 0, fp_length };
    // SAFETY: this request reads one such structure.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PUNCHHOLE, &raw const hole) };
}

/// There is no signal for a parent's death. A worker ends all the same, when its line to the parent closes.
pub fn become_worker() -> io::Result<()> {
    Ok(())
}

/// `poll` cannot wait for a hang-up without waking for data too, so the connection's state is read after each wait.
pub fn hang_up(client: &TcpStream) -> PollFd<'_> {
    PollFd::new(client, PollFlags::empty())
}

pub fn has_hung_up(source: &PollFd<'_>) -> bool {
    // SAFETY: zeros are a valid structure, and the call writes no more than `room` bytes of it.
    unsafe {
        let mut info: libc::tcp_connection_info = mem::zeroed();
        let (socket, mut room) = (source.as_fd().as_raw_fd(), size_of_val(&info) as libc::socklen_t);
        let place = (&raw mut info).cast();
        libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_CONNECTION_INFO, place, &raw mut room) != 0
            || info.tcpi_state != TCPS_ESTABLISHED
    }
}

pub fn private_bytes() -> u64 {
    // SAFETY: zeros are a valid structure, and the call fills the version that it is told, or nothing.
    unsafe {
        let mut usage: libc::rusage_info_v0 = mem::zeroed();
        libc::proc_pid_rusage(libc::getpid(), libc::RUSAGE_INFO_V0, (&raw mut usage).cast());
        usage.ri_phys_footprint
    }
}
