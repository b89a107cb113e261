//! What a node needs of the system, on Linux. `macos.rs` has the same items.

use std::fs::{self, File};
use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, socketpair};
use rustix::process::{Signal, set_parent_process_death_signal};

/// Whether the sockets of [`message_pair`] keep messages apart. If not, all must have one length.
pub const KEEPS_MESSAGES_APART: bool = true;
pub const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL;
pub const RECEIVE_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;
pub const OPENCL_LIBRARY: &str = "libOpenCL.so.1";

/// Connected sockets that send a message of up to this size whole or not at all.
pub fn message_pair(_most_bytes: usize) -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

/// An empty file in no folder.
pub fn nameless_file(purpose: &str) -> io::Result<File> {
    Ok(memfd_create(purpose, MemfdFlags::CLOEXEC)?.into())
}

/// Frees the space under the start of a file, where the system can.
pub fn discard_start(file: &File, bytes: u64) {
    let _ = fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, bytes);
}

pub fn become_worker() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // Niceties: `top` would show "exe", and a machine out of memory should lose a client before it loses the node.
    let _ = fs::write("/proc/self/comm", "kernway-worker");
    let _ = fs::write("/proc/self/oom_score_adj", "500");
    Ok(())
}

/// What to wait on for the other side to close, whatever is still unread.
pub fn hang_up(client: &TcpStream) -> PollFd<'_> {
    PollFd::new(client, PollFlags::RDHUP)
}

/// Asked after each wait on [`hang_up`].
pub fn has_hung_up(source: &PollFd<'_>) -> bool {
    !source.revents().is_empty()
}

/// The pages that the process has touched and that no file backs.
pub fn private_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes = |line: &str| {
        let (name, value) = line.strip_suffix(" kB")?.split_once(':')?;
        matches!(name, "RssAnon" | "RssShmem" | "VmSwap").then(|| value.trim().parse::<u64>().ok())?
    };
    status.lines().filter_map(kibibytes).sum::<u64>() << 10
}
