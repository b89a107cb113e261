//! Counts that workers keep and that other processes read: a table in shared memory, with a row for each worker.
//!
//! Counting costs one atomic addition, and the parent settles a row when its worker ends, however it ends.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapRaw;

use crate::system;

/// What a service counts for the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Runs of a module.
    Runs,
    /// Modules that a client had to upload.
    Uploads,
    /// Modules that were found in the cache.
    CacheHits,
    /// OpenCL commands enqueued.
    Commands,
    /// Kept by the worker itself.
    BytesReceived,
    /// Kept by the worker itself.
    BytesSent,
}

pub const COUNTERS: usize = Counter::BytesSent as usize + 1;

/// A client's use of further devices goes uncounted.
const DEVICES_IN_A_ROW: usize = 29;

#[repr(C, align(64))]
pub struct Row {
    counters: [AtomicU64; COUNTERS],
    devices: [DeviceUse; DEVICES_IN_A_ROW],
}

#[repr(C)]
struct DeviceUse {
    /// Zero while the entry is free.
    name_hash: AtomicU64,
    users: AtomicU64,
}

pub struct Tally {
    file: File,
    memory: MmapRaw,
}

impl Tally {
    pub fn create(rows: usize) -> io::Result<Self> {
        let file = system::nameless_file("kernway-tally")?;
        file.set_len((rows * size_of::<Row>()) as u64)?;
        Self::open(file.into())
    }

    pub fn open(descriptor: OwnedFd) -> io::Result<Self> {
        let file = File::from(descriptor);
        Ok(Self { memory: MmapRaw::map_raw(&file)?, file })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn rows(&self) -> &[Row] {
        // SAFETY: the mapping starts on a page and lives as long as `self`. A row is only atomics, which any bits
        // make valid and which other processes may change.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / size_of::<Row>()) }
    }

    pub fn total(&self, counter: Counter) -> u64 {
        self.rows().iter().fold(0, |sum, row| sum.wrapping_add(row.counters[counter as usize].load(Relaxed)))
    }

    pub fn users_of(&self, device: &str) -> u64 {
        let hash = name_hash(device);
        let entries = self.rows().iter().flat_map(|row| &row.devices);
        let matching = entries.filter(|entry| entry.name_hash.load(Relaxed) == hash);
        matching.fold(0, |sum, entry| sum.saturating_add(entry.users.load(Relaxed)))
    }
}

impl Row {
    pub fn add(&self, counter: Counter, amount: u64) {
        self.counters[counter as usize].fetch_add(amount, Relaxed);
    }

    pub fn users_of(&self, device: &str) -> Option<&AtomicU64> {
        let hash = name_hash(device);
        let claim = |entry: &&DeviceUse| match entry.name_hash.compare_exchange(0, hash, Relaxed, Relaxed) {
            Ok(_) => true,
            Err(found) => found == hash,
        };
        self.devices.iter().find(claim).map(|entry| &entry.users)
    }

    /// The counters stay, and the row's next worker adds to them.
    pub fn release_devices(&self) {
        for entry in &self.devices {
            entry.users.store(0, Relaxed);
            entry.name_hash.store(0, Relaxed);
        }
    }
}

fn name_hash(device: &str) -> u64 {
    let hash = blake3::hash(device.as_bytes());
    hash.as_bytes()[..8].iter().fold(0, |word, &byte| word << 8 | u64::from(byte)) | 1
}
