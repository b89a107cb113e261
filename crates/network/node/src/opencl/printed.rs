//! Catches what kernels print, which drivers write to this process's standard output.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{OFlags, fcntl_setfl};

use crate::system;

/// A file, since a full pipe would stop the kernel.
pub struct Printed {
    file: File,
    taken: u64,
}

impl Printed {
    pub fn capture() -> io::Result<Printed> {
        let file = system::nameless_file("kernway-printed")?;
        fcntl_setfl(&file, OFlags::APPEND)?;
        // SAFETY: both descriptors are open, and standard output stays so.
        if unsafe { libc::dup2(file.as_raw_fd(), libc::STDOUT_FILENO) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Printed { file, taken: 0 })
    }

    /// Hands over, in pieces, what has been printed since the last time.
    pub fn take(&mut self, mut piece: impl FnMut(&[u8])) {
        // SAFETY: null stands for all of C's streams.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        let (before, mut bytes) = (self.taken, [0; 4096]);
        while let Ok(count @ 1..) = self.file.read_at(&mut bytes, self.taken) {
            piece(&bytes[..count]);
            self.taken += count as u64;
        }
        if self.taken > before {
            system::discard_start(&self.file, self.taken);
        }
    }
}
