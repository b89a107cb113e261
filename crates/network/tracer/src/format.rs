//! The file in which one process leaves its records.
//!
//! It is a run of blocks. A block holds whole records, each a little-endian `u32` length and that many bytes of
//! postcard, and then zeros. The first record is [`Record::Begin`].

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use kernway_base::{TraceEvent, TraceKind};
use serde::{Deserialize, Serialize};

use crate::detail;

pub const VERSION: u32 = 1;
pub const BLOCK_BYTES: usize = 256 << 10;
pub const LENGTH_BYTES: usize = size_of::<u32>();
pub const EXTENSION: &str = "kwtrace";

#[derive(Serialize, Deserialize)]
pub enum Record<'a> {
    Begin {
        version: u32,
        program: &'a str,
        process: u32,
    },
    Call {
        name: &'a str,
        thread: u32,
        start_ns: u64,
        duration_ns: u64,
        code: i32,
    },
    Work(TraceEvent),
    /// The file could grow no more.
    Cut,
}

/// A traced process.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// Counts the folder's processes from 0, in the order of their first calls.
    pub index: usize,
    pub id: u32,
    pub program: String,
    /// Recording stopped before the process did.
    pub is_cut: bool,
}

/// Shows `visit` each event in `folder`, process by process and roughly as they ended. It holds one block at a time.
///
/// What the host did has an empty `place`.
pub fn read(folder: &Path, mut visit: impl FnMut(&Process, TraceEvent) -> io::Result<()>) -> io::Result<Vec<Process>> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
    paths.sort();
    paths.iter().enumerate().map(|(index, path)| read_file(path, index, &mut visit)).collect()
}

fn read_file(
    path: &Path,
    index: usize,
    visit: &mut impl FnMut(&Process, TraceEvent) -> io::Result<()>,
) -> io::Result<Process> {
    let mut process = Process { index, ..Process::default() };
    let (mut file, mut block) = (File::open(path)?, Vec::new());
    while file.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block)? > 0 {
        let mut rest = &block[..];
        while let Some(bytes) = next_record(&mut rest) {
            match postcard::from_bytes(bytes) {
                Ok(Record::Begin { version: VERSION, program, process: id }) => {
                    (process.program, process.id) = (program.to_owned(), id);
                }
                Ok(Record::Begin { version, .. }) => {
                    let advice = "use the driver that was built with this program";
                    return Err(io::Error::other(format!(
                        "the records have version {version}, not {VERSION}; {advice}"
                    )));
                }
                Ok(Record::Call { name, thread, start_ns, duration_ns, code }) => {
                    visit(&process, call(name, thread, start_ns, duration_ns, code))?;
                }
                Ok(Record::Work(event)) => visit(&process, event)?,
                // A program can write over the block that is mapped into it.
                Ok(Record::Cut) | Err(_) => process.is_cut = true,
            }
        }
        block.clear();
    }
    Ok(process)
}

fn next_record<'a>(block: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(block.split_off(..LENGTH_BYTES)?.try_into().ok()?);
    block.split_off(..length as usize).filter(|record| !record.is_empty())
}

fn call(name: &str, thread: u32, start_ns: u64, duration_ns: u64, code: i32) -> TraceEvent {
    TraceEvent {
        kind: TraceKind::Call,
        name: name.to_owned(),
        track: thread_track(thread),
        queued_ns: start_ns,
        submitted_ns: start_ns,
        start_ns,
        end_ns: start_ns.saturating_add(duration_ns),
        details: (code != 0).then(|| (detail::ERROR.to_owned(), code.to_string())).into_iter().collect(),
        ..TraceEvent::default()
    }
}

pub fn thread_track(thread: u32) -> String {
    format!("thread {thread}")
}
