//! Files as memory, so that a weight is copied once: from the page cache into its tensor.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::path::Path;

use memmap2::Mmap;
use prost::bytes::Bytes;

pub fn map(path: &Path) -> io::Result<Bytes> {
    // Asked before opening, which would wait forever on a pipe.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // SAFETY: the map is read-only and is dropped when import returns. Like every reader of mapped files, we rely on
    // no other process rewriting the file in that time.
    Ok(Bytes::from_owner(unsafe { Mmap::map(&File::open(path)?) }?))
}
