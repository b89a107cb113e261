//! Changes to a source that leave every line where it was, so that compilers' messages still point at the user's.

use std::ops::Range;

use super::{Source, Tokens};

#[derive(Clone)]
pub struct Edits<'a> {
    source: &'a Source,
    changes: Vec<(Range<usize>, String)>,
}

impl<'a> Edits<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, changes: Vec::new() }
    }

    /// Of two changes that overlap, the one that starts first wins, then the wider, then the earlier made.
    pub fn replace_bytes(&mut self, bytes: Range<usize>, text: impl Into<String>) {
        self.changes.push((bytes, text.into()));
    }

    pub fn replace(&mut self, tokens: Tokens, text: impl Into<String>) {
        self.replace_bytes(self.source.bytes(tokens), text);
    }

    pub fn replace_token(&mut self, index: usize, text: impl Into<String>) {
        self.replace(index..index + 1, text);
    }

    /// Token by token, which spares the line markers among them.
    pub fn remove(&mut self, tokens: Tokens) {
        tokens.for_each(|index| self.replace_token(index, ""));
    }

    pub fn insert_before(&mut self, index: usize, text: impl Into<String>) {
        let at = self.source.bytes(index..index + 1).start;
        self.replace_bytes(at..at, text);
    }

    pub fn apply(mut self) -> String {
        self.changes.sort_by_key(|(bytes, _)| (bytes.start, !bytes.is_empty(), std::cmp::Reverse(bytes.end)));
        let (original, mut text, mut done) = (&self.source.text, String::new(), 0);
        for (bytes, replacement) in &self.changes {
            if bytes.start < done {
                continue;
            }
            text.push_str(&original[done..bytes.start]);
            text.push_str(replacement);
            // Spaces keep the columns too, where the new text is no longer than the old.
            text.extend(std::iter::repeat_n(' ', bytes.len().saturating_sub(replacement.len())));
            text.extend(original[bytes.clone()].matches('\n'));
            done = bytes.end;
        }
        text + &original[done..]
    }
}
