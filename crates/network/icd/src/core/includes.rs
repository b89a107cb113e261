//! Finds the files on this machine that a source includes, so that they can go with it to the nodes.
//!
//! It does not preprocess. It takes every file that some branch or macro could name, since one too many does no harm.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use kernway_wire::opencl::objects::{ClientFiles, OptionPart};

use super::log;

/// One build's headers must fit in a message.
const MOST_BYTES: u64 = 48 << 20;

#[derive(Clone)]
pub struct Includes {
    options: Option<Vec<u8>>,
    /// The options, with each `-I` folder that is here set apart.
    parts: Vec<OptionPart>,
    found: ClientFiles,
    /// The `-I` folders, and last the working folder.
    search: Vec<PathBuf>,
    uses_working_folder: bool,
    /// The paths of the files found, with `..` resolved.
    seen: HashSet<PathBuf>,
    unread: Vec<(Option<PathBuf>, Vec<u8>)>,
    /// The folders from which a macro's value is included, and the names in macros that could be files'.
    computing: Vec<Option<PathBuf>>,
    candidates: HashSet<Vec<u8>>,
    bytes: u64,
}

impl Includes {
    pub fn find<'a>(options: Option<&[u8]>, texts: impl Iterator<Item = &'a [u8]>) -> Includes {
        let mut includes = Includes {
            options: options.map(<[u8]>::to_vec),
            parts: Vec::new(),
            found: ClientFiles::default(),
            search: Vec::new(),
            uses_working_folder: false,
            seen: HashSet::new(),
            unread: texts.map(|text| (None, text.to_vec())).collect(),
            computing: Vec::new(),
            candidates: names_in(options.unwrap_or_default()).collect(),
            bytes: 0,
        };
        let forced = includes.split_options(options.unwrap_or_default());
        includes.search.extend(env::current_dir());
        forced.iter().for_each(|name| includes.add(name, None));
        includes.follow();
        includes
    }

    /// Adds the files that a compiler's log says are missing, such as those named by pasting tokens. True if any is new.
    pub fn add_missing(&mut self, log: &str) -> bool {
        let before = self.found.files.len();
        let is_about_a_file =
            |line: &&str| ["file not found", "cannot open", "could not open"].iter().any(|sign| line.contains(sign));
        let names = log.lines().filter(is_about_a_file).flat_map(|line| line.split(['\'', '"']).skip(1).step_by(2));
        self.candidates.extend(names.filter(|name| is_plainly_a_header(name)).map(|name| name.as_bytes().to_vec()));
        self.follow();
        self.found.files.len() > before
    }

    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        self.found.files.values().map(|text| &text[..])
    }

    /// The options and the files for a node. Without any file, the options are the user's own.
    pub fn for_node(&self) -> (Option<Vec<OptionPart>>, ClientFiles) {
        let text = |text: &[u8]| OptionPart::Text(text.to_vec().into());
        if self.found.files.is_empty() {
            return (self.options.as_deref().map(|options| vec![text(options)]), ClientFiles::default());
        }
        let (mut parts, mut found) = (self.parts.clone(), self.found.clone());
        if let Some(folder) = self.search.last().filter(|_| self.uses_working_folder) {
            // Compilers look there first.
            parts.splice(..0, [text(b"-I "), OptionPart::Folder(found.folders.len() as u32), text(b" ")]);
            found.folders.push((b".".to_vec().into(), bytes_of(folder).into()));
        }
        (Some(parts), found)
    }

    /// Gives the names after `-include`. A folder that is not here stays as it is: the node may have it.
    fn split_options(&mut self, options: &[u8]) -> Vec<Vec<u8>> {
        let (mut forced, mut copied, mut words) = (Vec::new(), 0, words(options).into_iter());
        let unquote = |word: &[u8]| word.iter().copied().filter(|&byte| byte != b'"').collect::<Vec<_>>();
        while let Some(word) = words.next() {
            let value = match &options[word.clone()] {
                b"-I" => words.next(),
                [b'-', b'I', ..] => Some(word.start + 2..word.end),
                b"-include" => {
                    forced.extend(words.next().map(|name| unquote(&options[name])));
                    None
                }
                _ => None,
            };
            let Some(value) = value else { continue };
            let spelling = unquote(&options[value.clone()]);
            if let Some(folder) = std::path::absolute(as_path(&spelling)).ok().filter(|folder| folder.is_dir()) {
                self.parts.push(OptionPart::Text(options[copied..value.start].to_vec().into()));
                self.parts.push(OptionPart::Folder(self.search.len() as u32));
                self.found.folders.push((spelling.into(), bytes_of(&folder).into()));
                self.search.push(folder);
                copied = value.end;
            }
        }
        self.parts.push(OptionPart::Text(options[copied..].to_vec().into()));
        forced
    }

    fn follow(&mut self) {
        loop {
            while let Some((folder, text)) = self.unread.pop() {
                self.scan(folder, &text);
            }
            for folder in self.computing.clone() {
                self.candidates.clone().iter().for_each(|name| self.add(name, folder.as_deref()));
            }
            if self.unread.is_empty() {
                return;
            }
        }
    }

    fn scan(&mut self, folder: Option<PathBuf>, text: &[u8]) {
        let text = without_comments(text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text));
        for line in text.split(|byte| b"\r\n".contains(byte)) {
            let Some(directive) = line.trim_ascii().strip_prefix(b"#").map(<[u8]>::trim_ascii) else { continue };
            let operand = directive.strip_prefix(b"include_next").or_else(|| directive.strip_prefix(b"include"));
            match operand.map(<[u8]>::trim_ascii) {
                Some([b'"' | b'<', name @ ..]) => {
                    self.add(name.split(|byte| b"\">".contains(byte)).next().unwrap_or(name), folder.as_deref());
                    continue;
                }
                None if !directive.windows(13).any(|word| word == b"__has_include") => {}
                _ if !self.computing.contains(&folder) => self.computing.push(folder.clone()),
                _ => {}
            }
            self.candidates.extend(names_in(directive));
        }
    }

    /// Takes the file of this name from every folder that has one, and leaves the choice to the compiler.
    fn add(&mut self, name: &[u8], beside: Option<&Path>) {
        let path = as_path(name);
        if path.is_absolute() {
            if self.take(path) && !self.found.named_in_full.iter().any(|known| known == name) {
                self.found.named_in_full.push(name.to_vec().into());
                self.found.named_in_full.sort();
            }
            return;
        }
        if let Some(folder) = beside {
            self.take(&folder.join(path));
        }
        for index in 0..self.search.len() {
            let is_there = self.take(&self.search[index].join(path));
            self.uses_working_folder |= is_there && index == self.found.folders.len();
        }
    }

    fn take(&mut self, path: &Path) -> bool {
        let Some(size) = fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| file.len()) else {
            return false;
        };
        if !self.seen.insert(resolved(path)) {
            return true;
        }
        if self.bytes + size > MOST_BYTES {
            log::error(format_args!("{} is not sent: a build may include {} MiB", path.display(), MOST_BYTES >> 20));
            return false;
        }
        let Ok(text) = fs::read(path) else { return false };
        self.bytes += size;
        self.found.files.insert(bytes_of(path).into(), text.clone().into());
        self.unread.push((path.parent().map(Path::to_owned), text));
        true
    }
}

/// A node writes the log, and must not get any file that it likes by naming it there.
fn is_plainly_a_header(name: &str) -> bool {
    const ENDINGS: [&str; 7] = [".h", ".hpp", ".cl", ".clh", ".inc", ".inl", ".def"];
    name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'))
        && ENDINGS.iter().any(|end| name.ends_with(end))
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn bytes_of(path: &Path) -> Vec<u8> {
    path.as_os_str().as_bytes().to_vec()
}

/// Where the node puts the file, which has no links to follow.
fn resolved(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut path, component| {
        match component {
            Component::ParentDir => _ = path.pop(),
            other => path.push(other),
        }
        path
    })
}

/// Where the words of the options lie. Double quotes keep spaces in a word.
fn words(options: &[u8]) -> Vec<std::ops::Range<usize>> {
    let (mut words, mut start, mut is_quoted) = (Vec::new(), 0, false);
    for (at, &byte) in options.iter().enumerate() {
        is_quoted ^= byte == b'"';
        if byte.is_ascii_whitespace() && !is_quoted {
            words.push(start..at);
            start = at + 1;
        }
    }
    words.push(start..options.len());
    words.retain(|word| !word.is_empty());
    words
}

/// The words that look like a file's name with its ending.
fn names_in(text: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let words = text.split(|byte| byte.is_ascii_whitespace() || b"\"'<>(),=\\".contains(byte));
    let has_ending = |word: &&[u8]| word.windows(2).any(|pair| pair[0] == b'.' && pair[1].is_ascii_alphabetic());
    words.filter(has_ending).map(<[u8]>::to_vec)
}

/// Joins continued lines too.
fn without_comments(mut text: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(text.len());
    let mut is_quoted = false;
    loop {
        text = match text {
            [] => return kept,
            [b'\\', b'\n', rest @ ..] | [b'\\', b'\r', b'\n', rest @ ..] => rest,
            [b'/', b'*', rest @ ..] if !is_quoted => {
                kept.push(b' ');
                rest.windows(2).position(|pair| pair == b"*/").map_or(&[], |end| &rest[end + 2..])
            }
            [b'/', b'/', rest @ ..] if !is_quoted => {
                &rest[rest.iter().position(|&byte| byte == b'\n').unwrap_or(rest.len())..]
            }
            [byte, rest @ ..] => {
                is_quoted = (is_quoted ^ (*byte == b'"')) && *byte != b'\n';
                kept.push(*byte);
                rest
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_gets_only_headers_inside_the_include_folders() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("inc")).unwrap();
        for name in ["outside.h", "inc/notes.txt", "inc/.hidden.h", "inc/wanted.h"] {
            fs::write(root.path().join(name), "").unwrap();
        }
        let options = format!("-I \"{}/inc\"", root.path().display());
        let mut includes = Includes::find(Some(options.as_bytes()), [&b"#include PASTED"[..]].into_iter());
        let mut gets = |name: &str| includes.add_missing(&format!("error: '{name}' file not found"));
        let absolute = root.path().join("outside.h");
        for name in ["../outside.h", absolute.to_str().unwrap(), "notes.txt", ".hidden.h"] {
            assert!(!gets(name), "{name}");
        }
        assert!(gets("wanted.h"));
        assert!(!gets("wanted.h"), "the build would be tried without end");
    }
}
