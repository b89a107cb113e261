//! `serve --attached`: a node that belongs to whoever holds its standard input, be that `srun`, Ray or `ssh`.

use std::io::{self, BufRead, Read};
use std::thread;

use anyhow::{Context, Result, anyhow};
use kernway_link::{KeyEntry, KeyFile};
use rustix::process::{Signal, getpid, kill_process};
use tempfile::TempDir;

use crate::launch;

const MAX_LINE_BYTES: u64 = 4096;

/// The key's file goes when this is dropped.
pub struct Attachment {
    pub key_file: KeyFile,
    _folder: TempDir,
}

impl Attachment {
    pub fn read_key() -> Result<Attachment> {
        let mut line = String::new();
        let read = io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut line).map_err(anyhow::Error::new);
        let key = read.and_then(|_| KeyEntry::parse(line.trim_start_matches('\u{feff}')).map_err(|why| anyhow!(why)));
        let key = key.context("--attached takes its key from the first line of standard input")?;
        let folder = launch::private_folder("kernway-node-")?;
        let key_file = KeyFile { path: folder.path().join("key") };
        key_file.replace(&key)?;
        Ok(Attachment { key_file, _folder: folder })
    }

    /// Call it once the node catches SIGTERM.
    pub fn stop_at_end_of_input(&self) -> Result<()> {
        let watch = || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            let _ = kill_process(getpid(), Signal::TERM);
        };
        thread::Builder::new().name("input".into()).spawn(watch).map(drop).context("cannot watch standard input")
    }
}
