//! Reading and writing small text files.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use kernway_base::{Durability, write_atomically};

use crate::error::{Place, Result, cannot};

const MAX_BYTES: u64 = 8 << 20;

/// A settings file, decoded, with `\n` ending its lines.
pub struct Text {
    pub file: PathBuf,
    pub content: String,
    line_starts: Vec<usize>,
}

impl Text {
    pub fn read(file: &Path) -> Result<Text> {
        let metadata = fs::metadata(file).map_err(cannot("read", file))?;
        if !metadata.is_file() || metadata.len() > MAX_BYTES {
            return Err(Place::whole(file).error(format!("settings must be a file of at most {} MiB", MAX_BYTES >> 20)));
        }
        let bytes = fs::read(file).map_err(cannot("read", file))?;
        // A byte order mark overrides this choice.
        let encoding = match bytes[..] {
            [1..=127, 0, ..] => UTF_16LE,
            [0, 1..=127, ..] => UTF_16BE,
            _ if str::from_utf8(&bytes).is_ok() => UTF_8,
            _ => WINDOWS_1252,
        };
        Ok(Text::new(file, encoding.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n")))
    }

    pub fn new(file: &Path, content: String) -> Text {
        let line_starts = [0].into_iter().chain(content.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Text { file: file.to_owned(), content, line_starts }
    }

    /// The place of the byte at `offset`.
    pub fn place(&self, offset: usize) -> Place {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        Place { file: self.file.clone(), line, column: offset - self.line_starts[line - 1] + 1 }
    }
}

/// Writes a file whole, with the folders above it.
pub fn write(file: &Path, content: &str) -> Result<()> {
    let written: io::Result<()> = file
        .parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| write_atomically(file, Durability::Buffered, |output| output.write_all(content.as_bytes())));
    written.map_err(cannot("write", file))
}

/// One `key=value` line of an INI file, as `xrt.ini` and `v++ --config` files are. Section and key are in lower case.
pub struct Entry<'a> {
    pub section: String,
    pub key: String,
    pub value: Option<&'a str>,
    pub line: usize,
}

/// Keys repeat, and values hold colons and brackets, so the lines are taken one by one.
pub fn ini_entries(content: &str) -> Vec<Entry<'_>> {
    let (mut section, mut entries) = (String::new(), Vec::new());
    for (line, text) in (1..).zip(content.lines()) {
        let text = text.split('#').next().unwrap_or_default().trim();
        if let Some(name) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            section = name.trim().to_ascii_lowercase();
        } else if !text.is_empty() && !text.starts_with(';') {
            let (key, value) = text.split_once('=').map_or((text, None), |(key, value)| (key, Some(value.trim())));
            let value = value.map(|it| it.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(it));
            entries.push(Entry { section: section.clone(), key: key.trim().to_ascii_lowercase(), value, line });
        }
    }
    entries
}
