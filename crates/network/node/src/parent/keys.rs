//! The node's keys, which follow their file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use kernway_link::{Error, Key, KeyEntry, KeyFile};
use tracing::{error, info};

pub struct Keys {
    file: KeyFile,
    stamp: Option<Stamp>,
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
        Ok(Keys { file, stamp, entries: Some(entries) })
    }

    pub fn entries(&self) -> &[KeyEntry] {
        self.entries.as_deref().unwrap_or_default()
    }

    /// Whether the clients of this key are to go. A slip in an editor ends nobody's work.
    pub fn has_withdrawn(&self, key: &Key) -> bool {
        self.entries.as_ref().is_some_and(|entries| entries.iter().all(|entry| entry.key != *key))
    }

    /// Reads the file if it has changed, and says whether it had.
    pub fn refresh(&mut self) -> bool {
        let stamp = stamp(&self.file.path);
        if stamp == self.stamp {
            return false;
        }
        self.stamp = stamp;
        let read = self.file.read();
        match &read {
            Ok(entries) => info!(keys = entries.len(), "read {} again", self.file.path.display()),
            Err(damage) => error!("{damage}; nobody is admitted until that is mended"),
        }
        self.entries = read.ok();
        true
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
