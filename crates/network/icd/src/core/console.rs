//! The program's standard output. It is written directly, as native drivers write it.

use std::io::{Write, stdout};

/// What kernels printed.
pub(super) fn print(text: &[u8]) {
    let mut stdout = stdout().lock();
    let _ = stdout.write_all(text).and_then(|()| stdout.flush());
}
