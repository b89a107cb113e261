//! The test harness has no way to skip at run time, so a test that cannot run says so here.

use std::io::Write;
use std::{env, fs, io};

/// `cargo xtask test` counts the lines of the file, and prints them last.
pub fn skip(reason: &str) {
    let line = format!("{}\n", reason.replace('\n', " "));
    // Not `eprintln!`, whose output the harness hides for a test that passes.
    io::stderr().write_all(format!("skipped: {line}").as_bytes()).unwrap();
    if let Some(path) = env::var_os("KERNWAY_TEST_SKIPPED") {
        fs::File::options().append(true).create(true).open(path).unwrap().write_all(line.as_bytes()).unwrap();
    }
}
