//! The node's keys, which follow their file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use kernway_link::{Error, Key, KeyEntry, KeyFile};
use tracing::{error, info};

/// A file that is being saved may be empty or missing for a moment.
const SETTLING_TIME: Duration = Duration::from_millis(250);

pub struct Keys {
    file: KeyFile,
    stamp: Option<Stamp>,
    changed_at: Instant,
    /// `None` while the file is damaged. The change may have been meant to withdraw a key, so none is taken.
    entries: Option<Vec<KeyEntry>>,
}

/// The inode, the size and the time of the last change, which `chmod` moves too.
type Stamp = (u64, u64, i64, i64);

impl Keys {
    pub fn open(file: KeyFile) -> Result<Keys, Error> {
        let (stamp, entries) = (stamp(&file.path), file.read()?);
        if entries.is_empty() {
            let path = file.path.display();
            return Err(Error::Setting(format!(
                "{path} holds no key; make one with `kernway key new --key-file {path}`"
            )));
        }
        Ok(Keys { file, stamp, changed_at: Instant::now(), entries: Some(entries) })
    }

    pub fn entries(&self) -> &[KeyEntry] {
        self.entries.as_deref().unwrap_or_default()
    }

    pub fn is_damaged(&self) -> bool {
        self.entries.is_none()
    }

    /// Whether the clients of this key are to go. A slip in an editor ends nobody's work.
    pub fn has_withdrawn(&self, key: &Key) -> bool {
        let settled = self.entries.as_ref().filter(|_| self.changed_at.elapsed() >= SETTLING_TIME);
        settled.is_some_and(|entries| entries.iter().all(|entry| entry.key != *key))
    }

    /// Reads the file if it has changed.
    pub fn refresh(&mut self) {
        let stamp = stamp(&self.file.path);
        let has_changed = stamp != std::mem::replace(&mut self.stamp, stamp);
        if has_changed {
            self.changed_at = Instant::now();
        } else if self.entries.is_some() {
            return;
        }
        // A read that failed is tried again, as its cause may have passed.
        let missing = || Error::Setting(format!("the key file {} is missing", self.file.path.display()));
        let read = stamp.ok_or_else(missing).and_then(|_| self.file.read());
        match &read {
            Ok(entries) => info!(keys = entries.len(), "read {} again", self.file.path.display()),
            Err(damage) if has_changed => error!("{damage}; nobody is admitted until that is mended"),
            Err(_) => {}
        }
        self.entries = read.ok();
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
