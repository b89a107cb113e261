//! The small text files that people write: node lists and key files.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// UTF-8, or whatever a byte order mark says.
pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is over 1 MiB"));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The lines that say something, each with its number, and without its comment.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    let lines = lines.flat_map(|(line, number)| line.split('\r').map(move |line| (number, line)));
    let lines = lines.map(|(number, line)| (number, line.split_once('#').map_or(line, |(said, _)| said).trim()));
    lines.filter(|(_, line)| !line.is_empty())
}
