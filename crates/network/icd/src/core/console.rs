//! The program's standard output and error. Both are written directly, as native drivers write them.

use std::io::{Write, stderr, stdout};

/// What kernels printed.
pub(super) fn print(text: &[u8]) {
    let mut stdout = stdout().lock();
    let _ = stdout.write_all(text).and_then(|()| stdout.flush());
}

pub fn complain(message: &str) {
    let _ = stderr().write_all(format!("kernway: {message}\n").as_bytes());
}
