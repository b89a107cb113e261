//! Splits the preprocessor's output into tokens, and leaves out what came from headers that are not the user's.

use std::ops::Range;
use std::path::{Path, PathBuf};

/// A run of tokens, by their indices.
pub type Tokens = Range<usize>;

/// A line that says where the next one came from.
pub struct Marker {
    pub bytes: Range<usize>,
    pub line: usize,
    /// With its quotes and escapes.
    pub file: String,
}

pub struct Source {
    pub text: String,
    /// Words, literals and single marks of punctuation.
    tokens: Vec<Range<usize>>,
    /// For a bracket, the one that matches it; for any other token, itself.
    partners: Vec<usize>,
    pub markers: Vec<Marker>,
    /// Whole lines.
    pub pragmas: Vec<Range<usize>>,
    /// The user's headers.
    pub included: Vec<PathBuf>,
}

impl Source {
    /// Headers under `skipped` are passed over, like the system's.
    pub fn new(text: String, skipped: Option<&Path>) -> Self {
        let (mut tokens, mut markers, mut pragmas, mut included) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        // For each open file, whether it is the user's.
        let mut open_files = vec![true];
        let mut at = 0;
        while at < text.len() {
            let end = text[at..].find('\n').map_or(text.len(), |length| at + length);
            let (line, is_users) = (&text[at..end], open_files.last() == Some(&true));
            if let Some((marker, flags)) = read_marker(line, at..end) {
                if flags.contains('1') {
                    let path = PathBuf::from(unquoted(&marker.file));
                    let is_ours = skipped.is_some_and(|root| path.starts_with(root));
                    let is_users = !flags.contains('3') && !is_ours && !marker.file.starts_with("\"<");
                    open_files.push(is_users);
                    included.extend(is_users.then_some(path));
                } else if flags.contains('2') && open_files.len() > 1 {
                    open_files.pop();
                }
                markers.push(marker);
            } else if is_users && line.trim_start().starts_with('#') {
                pragmas.push(at..end);
            } else if is_users {
                at = read_line(&text, at, &mut tokens) + 1;
                continue;
            }
            at = end + 1;
        }
        let partners = match_brackets(&text, &tokens);
        Self { text, tokens, partners, markers, pragmas, included }
    }

    pub fn all(&self) -> Tokens {
        0..self.tokens.len()
    }

    /// Empty beyond either end, so that looking ahead or behind needs no check.
    pub fn at(&self, index: usize) -> &str {
        self.tokens.get(index).map_or("", |bytes| &self.text[bytes.clone()])
    }

    pub fn before(&self, index: usize) -> &str {
        self.at(index.wrapping_sub(1))
    }

    pub fn partner(&self, index: usize) -> usize {
        self.partners.get(index).copied().unwrap_or(index)
    }

    /// What lies between the bracket at `open` and its partner.
    pub fn inside(&self, open: usize) -> Tokens {
        open + 1..self.partner(open).max(open + 1)
    }

    pub fn bytes(&self, tokens: Tokens) -> Range<usize> {
        let found = self.tokens.get(tokens).and_then(|tokens| tokens.first().zip(tokens.last()));
        found.map_or(0..0, |(first, last)| first.start..last.end)
    }

    pub fn words(&self, tokens: Tokens) -> impl Iterator<Item = &str> {
        tokens.map(|index| self.at(index))
    }

    /// The tokens that are not within brackets, with each opening bracket standing for its group.
    pub fn outermost(&self, tokens: Tokens) -> impl Iterator<Item = usize> {
        let next = move |&index: &usize| Some(self.partner(index).max(index) + 1);
        std::iter::successors(Some(tokens.start), next).take_while(move |&index| index < tokens.end)
    }

    /// Splits at the commas that are outside brackets and, for C++, outside template arguments.
    pub fn split_at_commas(&self, tokens: Tokens) -> Vec<Tokens> {
        let (mut parts, mut start, mut angles) = (Vec::new(), tokens.start, 0);
        for index in self.outermost(tokens.clone()) {
            angles = self.angle_depth(index, angles);
            if self.at(index) == "," && angles == 0 {
                parts.push(start..index);
                start = index + 1;
            }
        }
        parts.extend((start < tokens.end).then_some(start..tokens.end));
        parts
    }

    /// How many template argument lists are open after this token, given how many were before it.
    pub fn angle_depth(&self, index: usize, before: usize) -> usize {
        match self.at(index) {
            "<" if super::is_identifier(self.before(index)) && !matches!(self.at(index + 1), "<" | "=") => before + 1,
            ">" => before.saturating_sub(1),
            _ => before,
        }
    }

    /// On one line, with spaces only where words would run together.
    pub fn spell(&self, tokens: impl Iterator<Item = usize>) -> String {
        let mut text = String::new();
        for word in tokens.map(|index| self.at(index)) {
            let joins = text.bytes().last().is_some_and(|last| is_word_byte(last) || b"*&>".contains(&last));
            if text.ends_with(',') || (joins && word.bytes().next().is_some_and(is_word_byte)) {
                text.push(' ');
            }
            text.push_str(word);
        }
        text
    }

    /// The line of a token, and its file in quotes.
    pub fn origin(&self, index: usize) -> (usize, &str) {
        let at = self.bytes(index..index + 1).start;
        let Some(marker) = self.markers.iter().rfind(|marker| marker.bytes.end < at) else { return (1, "\"\"") };
        (marker.line + self.text[marker.bytes.end + 1..at].matches('\n').count(), &marker.file)
    }

    /// `FILE:LINE`.
    pub fn place(&self, index: usize) -> String {
        let (line, file) = self.origin(index);
        format!("{}:{line}", unquoted(file))
    }
}

fn read_marker(line: &str, bytes: Range<usize>) -> Option<(Marker, &str)> {
    let (number, rest) = line.strip_prefix("# ")?.split_once(' ')?;
    let (file, flags) = rest.split_at(rest.rfind('"')? + 1);
    Some((Marker { bytes, line: number.parse().ok()?, file: file.to_owned() }, flags))
}

fn unquoted(literal: &str) -> String {
    let inner = literal.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(literal);
    let (mut bytes, mut rest) = (Vec::new(), inner);
    while let Some((plain, escaped)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let octal = escaped.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.extend(octal.or(escaped.bytes().next()));
        rest = escaped.get(if octal.is_some() { 3 } else { 1 }..).unwrap_or("");
    }
    bytes.extend(rest.bytes());
    String::from_utf8_lossy(&bytes).into_owned()
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || !byte.is_ascii()
}

/// Gives the position of the line's end, which a raw string can put off.
fn read_line(text: &str, mut at: usize, tokens: &mut Vec<Range<usize>>) -> usize {
    while let Some(&first) = text.as_bytes().get(at).filter(|&&byte| byte != b'\n') {
        let length = token_length(&text[at..]);
        if !first.is_ascii_whitespace() {
            tokens.push(at..at + length);
        }
        at += length;
    }
    at
}

fn token_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let run = |is_part: fn(u8) -> bool| bytes.iter().position(|&byte| !is_part(byte)).unwrap_or(bytes.len());
    match bytes {
        [b'R', b'"', ..] => raw_string_length(text).unwrap_or(1),
        [quote @ (b'"' | b'\''), ..] => {
            let mut is_escaped = true;
            let ends = |&byte: &u8| {
                let is_last = byte == b'\n' || (byte == *quote && !is_escaped);
                is_escaped = byte == b'\\' && !is_escaped;
                is_last
            };
            bytes.iter().position(ends).map_or(bytes.len(), |last| last + usize::from(bytes[last] != b'\n'))
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => run(|byte| is_word_byte(byte) || b".'".contains(&byte)),
        _ => run(is_word_byte).max(1),
    }
}

fn raw_string_length(text: &str) -> Option<usize> {
    let ending = format!("){}\"", text[2..].split_once('(')?.0);
    Some(text.find(&ending)? + ending.len())
}

fn match_brackets(text: &str, tokens: &[Range<usize>]) -> Vec<usize> {
    let (mut partners, mut open): (Vec<_>, Vec<_>) = ((0..tokens.len()).collect(), Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        match &text[token.clone()] {
            "(" | "[" | "{" => open.push(index),
            ")" | "]" | "}" => partners.swap(open.pop().unwrap_or(index), index),
            _ => {}
        }
    }
    partners
}
