//! Warns of a program that seems to take results straight from its `CL_MEM_USE_HOST_PTR` memory, where they never came.
#![allow(unsafe_code)]

use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::command::{Command, Use};
use super::log;

static UNREAD_OBJECTS: AtomicUsize = AtomicUsize::new(0);

/// Whether a device wrote the object and nothing has used it since.
#[derive(Default)]
pub(super) struct Unread(AtomicBool);

impl Unread {
    pub fn note(&self, command: &Command, kind: Use) {
        let is_unread = match command {
            Command::Migrate(_) => return,
            Command::Launch(..) | Command::Copy { .. } | Command::Fill { .. } => kind != Use::Read,
            _ => false,
        };
        match (self.0.swap(is_unread, Relaxed), is_unread) {
            (false, true) => {
                static AT_EXIT: Once = Once::new();
                // SAFETY: the handler is a plain function, and the library is never unloaded.
                AT_EXIT.call_once(|| _ = unsafe { libc::atexit(check_at_exit) });
                UNREAD_OBJECTS.fetch_add(1, Relaxed);
            }
            (true, false) => _ = UNREAD_OBJECTS.fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if *self.0.get_mut() {
            warn();
        }
    }
}

extern "C" fn check_at_exit() {
    if UNREAD_OBJECTS.load(Relaxed) > 0 && !crate::fork::is_child() {
        warn();
    }
}

fn warn() {
    static SAID: Once = Once::new();
    SAID.call_once(|| {
        log::warning(
            "a device may have written a CL_MEM_USE_HOST_PTR object that was never mapped or read afterwards, so the \
             program's array still has its old contents; call clEnqueueMapBuffer or clEnqueueReadBuffer before using \
             the array, or create the object CL_MEM_READ_ONLY if it is only an input",
        );
    });
}
