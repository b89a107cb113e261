//! Holds a crashing worker back for a moment, so that another thread can tell the client.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

const FAULTS: [c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP];

/// After this the process dies, whether or not the client was told.
const HOLD_SECONDS: u32 = 2;

/// The writing end of the pipe in [`Crashes`].
static ALARM: AtomicI32 = AtomicI32::new(-1);

/// Becomes readable when a thread faults.
pub struct Crashes(PipeReader);

impl Crashes {
    /// Call it before any driver loads: PoCL and LLVM put their own handlers in front of those that they find.
    pub fn catch() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        ALARM.store(writer.into_raw_fd(), Relaxed);
        FAULTS.into_iter().for_each(handle);
        Ok(Self(reader))
    }

    /// LLVM's handler steps aside and returns. A fault then happens again and reaches ours, but an abort does not.
    pub fn reclaim_abort(&self) {
        handle(libc::SIGABRT);
    }

    pub fn signal(&self) -> c_int {
        let mut signal = [libc::SIGABRT as u8];
        // The writing end is never closed, so this cannot fail.
        let _ = (&self.0).read(&mut signal);
        signal[0].into()
    }
}

impl AsFd for Crashes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn handle(signal: c_int) {
    // SAFETY: zeros are a valid `sigaction`, and the handler calls only what a signal handler may.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_fault as extern "C" fn(c_int) as usize;
        action.sa_flags = libc::SA_ONSTACK;
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

extern "C" fn on_fault(signal: c_int) {
    // SAFETY: both are allowed in a signal handler, and the byte outlives the write.
    unsafe {
        libc::write(ALARM.load(Relaxed), [signal as u8].as_ptr().cast(), 1);
        libc::sleep(HOLD_SECONDS);
    }
    die_of(signal)
}

/// Ends the process as the signal would have, so that the parent logs it and a core can be dumped.
pub fn die_of(signal: c_int) -> ! {
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    signal_hook::low_level::exit(1)
}
