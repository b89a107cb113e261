//! Key files: one key a line, each with an optional label after it. A node takes them all, and a client uses the first.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use kernway_base::config_folder;
use kernway_wire::random_bytes;
use tempfile::NamedTempFile;

use crate::{Address, Error, Key, Result, text};

/// Anyone who sees a handshake can try guesses at leisure, so a key may not be a password.
const MIN_KEY_CHARACTERS: usize = 32;
/// Starts each key that we make. Its number is the format's version.
const PREFIX: &str = "kwkey1-";

#[derive(Clone)]
pub struct KeyEntry {
    pub key: Key,
    /// The key as its file spells it.
    pub text: String,
    pub label: String,
}

impl KeyEntry {
    pub fn random(label: &str) -> KeyEntry {
        KeyEntry::new(format!("{PREFIX}{}", blake3::Hash::from(random_bytes())), label)
    }

    /// Reads one line of a key file. The error never repeats the line, which may be a secret.
    pub fn parse(line: &str) -> Result<KeyEntry, String> {
        let (text, label) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
        if text.len() < MIN_KEY_CHARACTERS || !text.chars().all(|c| c.is_ascii_graphic() && c != '#') {
            return Err(format!("this is not a key, which has at least {MIN_KEY_CHARACTERS} characters and no spaces"));
        }
        Ok(KeyEntry::new(text.to_owned(), label))
    }

    fn new(text: String, label: &str) -> KeyEntry {
        let words = label.split(|c: char| c.is_whitespace() || c == '#').filter(|word| !word.is_empty());
        KeyEntry { key: Key::from_text(&text), text, label: words.collect::<Vec<_>>().join(" ") }
    }

    fn line(&self) -> String {
        format!("{} {}", self.text, self.label).trim_end().to_owned() + "\n"
    }
}

#[derive(Clone, Debug)]
pub struct KeyFile {
    pub path: PathBuf,
}

impl KeyFile {
    /// `named`, or else the user's own.
    pub fn own(named: Option<&Path>) -> Result<KeyFile> {
        Ok(KeyFile { path: named.map_or_else(|| Ok::<_, Error>(folder()?.join("key")), |path| Ok(path.to_owned()))? })
    }

    /// Where a client holds the key of one node.
    pub fn of_node(node: &Address) -> Result<KeyFile> {
        Ok(KeyFile { path: folder()?.join("keys").join(node.to_string()) })
    }

    /// `named`, or else the file held for this node or for its host, or else the user's own.
    pub fn to_reach(node: &Address, named: Option<&Path>) -> Result<KeyFile> {
        if named.is_none() {
            let exact = KeyFile::of_node(node)?.path;
            let held = [exact.clone(), exact.with_file_name(&node.host)].into_iter().find(|path| path.is_file());
            if let Some(path) = held {
                return Ok(KeyFile { path });
            }
        }
        KeyFile::own(named)
    }

    /// A file that does not exist holds no keys.
    pub fn read(&self) -> Result<Vec<KeyEntry>> {
        let wrong = |number, why| {
            Error::Setting(format!("{}:{number}: {why}; copy the line from the node's key file", self.path.display()))
        };
        let parse = |(number, line)| KeyEntry::parse(line).map_err(|why| wrong(number, why));
        text::lines(&self.text()?).map(parse).collect()
    }

    /// Gives a file that does not exist its first key, and says whether it did.
    pub fn create(&self) -> Result<bool> {
        if self.path.exists() {
            return Ok(false);
        }
        self.change(|old| (old.is_empty()).then(|| KeyEntry::random("").line()))
    }

    /// Adds a key at the end, unless the file has it, and says whether it did.
    pub fn add(&self, entry: &KeyEntry) -> Result<bool> {
        self.change(|old| {
            let separator = if old.is_empty() || old.ends_with('\n') { "" } else { "\n" };
            let is_new = !old.lines().any(|line| holds(line, &entry.key));
            is_new.then(|| format!("{old}{separator}{}", entry.line()))
        })
    }

    /// Makes this the only key.
    pub fn replace(&self, entry: &KeyEntry) -> Result<()> {
        self.change(|_| Some(entry.line())).map(drop)
    }

    /// Removes a key's line and leaves the rest as it is. Says whether there was one.
    pub fn remove(&self, key: &Key) -> Result<bool> {
        self.change(|old| {
            let kept: String = old.split_inclusive('\n').filter(|line| !holds(line, key)).collect();
            (kept != old).then_some(kept)
        })
    }

    fn text(&self) -> Result<String> {
        match text::read(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(String::new()),
            read => read.map_err(|cause| self.failure("read", &cause)),
        }
    }

    fn change(&self, edit: impl FnOnce(&str) -> Option<String>) -> Result<bool> {
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Two nodes that start at once must end up with the same key.
        let held = fs::create_dir_all(folder).and_then(|()| File::open(folder));
        let held = held.map_err(|cause| self.failure("write", &cause))?;
        // Some file systems have no locks.
        let _ = held.lock();
        let Some(new) = edit(&self.text()?) else { return Ok(false) };
        write_privately(&self.path, &new).map(|()| true).map_err(|cause| self.failure("write", &cause))
    }

    fn failure(&self, action: &str, cause: &io::Error) -> Error {
        Error::Setting(format!("cannot {action} the key file {}: {cause}", self.path.display()))
    }
}

/// Whole or not at all, and never readable by others, even for a moment. The owner stays, so that `sudo` can edit the
/// file of a node that runs as another user.
fn write_privately(path: &Path, text: &str) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    match fs::metadata(&path) {
        Ok(old) if !old.is_file() => return Err(io::Error::other("it is not an ordinary file")),
        Ok(old) => fchown(&file, Some(old.uid()), None)?,
        Err(_) => {}
    }
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

fn holds(line: &str, key: &Key) -> bool {
    text::lines(line).any(|(_, line)| KeyEntry::parse(line).is_ok_and(|entry| entry.key == *key))
}

fn folder() -> Result<PathBuf> {
    config_folder()
        .ok_or_else(|| Error::Setting("there is no home folder; set XDG_CONFIG_HOME or pass --key-file".into()))
}
