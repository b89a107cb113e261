//! Appending to this process's file.
//!
//! One block at a time is mapped into memory, so a record costs no system call and outlives a crash.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering, fence};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::{env, process, ptr};

use memmap2::{MmapMut, MmapOptions};
use rustix::time::{ClockId, clock_gettime};

use crate::format::{BLOCK_BYTES, EXTENSION, LENGTH_BYTES, Record, VERSION};

/// About 30 million calls.
const MAX_FILE_BYTES: u64 = 1 << 30;
/// Kept free in each block for [`Record::Cut`].
const RESERVE: usize = LENGTH_BYTES + 1;

static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = path::absolute(env::var_os(crate::FOLDER_VARIABLE)?).ok()?;
    // SAFETY: the handler only stores to an atomic.
    unsafe { libc::pthread_atfork(None, None, Some(forget_parents_log)) };
    Some(folder)
});

/// Null until the first record, and again in a forked child: its parent's lock may be held for ever.
static LOG: AtomicPtr<Mutex<Log>> = AtomicPtr::new(ptr::null_mut());

extern "C" fn forget_parents_log() {
    LOG.store(ptr::null_mut(), Ordering::Release);
}

pub fn is_on() -> bool {
    FOLDER.is_some()
}

pub fn now_ns() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Counts the threads that make calls, from 0.
pub fn thread_number() -> u32 {
    static THREADS: AtomicU32 = AtomicU32::new(0);
    thread_local!(static NUMBER: u32 = THREADS.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn append(record: &Record) {
    let Some(folder) = FOLDER.as_deref() else { return };
    let mut log = LOG.load(Ordering::Acquire);
    if log.is_null() {
        let new = Box::into_raw(Box::new(Mutex::new(Log::new(folder))));
        log = LOG.compare_exchange(log, new, Ordering::AcqRel, Ordering::Acquire).map_or_else(|first| first, |_| new);
    }
    // SAFETY: it came from a box that is never freed.
    locked(unsafe { &*log }).append(record);
}

struct Log {
    path: PathBuf,
    block: Option<MmapMut>,
    used: usize,
    file_bytes: u64,
    is_stopped: bool,
}

impl Log {
    fn new(folder: &Path) -> Log {
        let path = folder.join(format!("{:020}-{}.{EXTENSION}", now_ns(), process::id()));
        Log { path, block: None, used: 0, file_bytes: 0, is_stopped: false }
    }

    fn append(&mut self, record: &Record) {
        if self.is_stopped || self.put(record, RESERVE) {
            return;
        }
        match self.add_block() {
            // A record larger than a block is lost.
            Ok(()) => _ = self.put(record, RESERVE) || self.put(&Record::Cut, RESERVE),
            Err(error) => {
                self.is_stopped = true;
                self.put(&Record::Cut, 0);
                let _ = writeln!(io::stderr(), "kernway: tracing stops: cannot write {}: {error}", self.path.display());
            }
        }
    }

    /// Whether the record fitted in the present block, leaving `reserve` bytes.
    fn put(&mut self, record: &Record, reserve: usize) -> bool {
        let free = self.block.as_mut().and_then(|block| block.get_mut(self.used..BLOCK_BYTES - reserve));
        let Some((length, body)) = free.and_then(|free| free.split_first_chunk_mut::<LENGTH_BYTES>()) else {
            return false;
        };
        let Ok(written) = postcard::to_slice(record, body) else { return false };
        // The length comes last, so that a process that is killed leaves no half record.
        fence(Ordering::Release);
        *length = (written.len() as u32).to_le_bytes();
        self.used += LENGTH_BYTES + written.len();
        true
    }

    fn add_block(&mut self) -> io::Result<()> {
        if self.file_bytes >= MAX_FILE_BYTES {
            return Err(io::Error::other("a process may record at most 1 GiB"));
        }
        // It is opened anew each time, because programs close descriptors that they do not know.
        let is_first = self.file_bytes == 0;
        let mut file = File::options().read(true).append(true).create_new(is_first).open(&self.path)?;
        // Real zeros claim the space now. A hole would turn a full disk into SIGBUS.
        file.write_all(&vec![0; BLOCK_BYTES])?;
        // SAFETY: the file is this process's own, and nothing shortens it.
        self.block = Some(unsafe { MmapOptions::new().offset(self.file_bytes).len(BLOCK_BYTES).map_mut(&file) }?);
        self.used = 0;
        self.file_bytes += BLOCK_BYTES as u64;
        if is_first {
            let path = env::current_exe().unwrap_or_default();
            let program = path.file_name().unwrap_or_default().to_string_lossy();
            self.put(&Record::Begin { version: VERSION, program: &program, process: process::id() }, RESERVE);
        }
        Ok(())
    }
}
