//! Preprocessed C, C++ and OpenCL C: enough of their syntax to find kernels, and to rewrite them in place.
//!
//! What the text means is left to the compilers.

mod edits;
mod items;
mod parameters;
mod tokens;

use std::path::Path;

pub use edits::Edits;
pub use items::{Function, Item};
pub use parameters::Parameter;
pub use tokens::{Source, Tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    OpenCl,
    C,
    Cpp,
}

impl Dialect {
    pub fn of(path: &Path) -> Option<Self> {
        match () {
            () if Self::has_extension(path, &["cl"]) => Some(Self::OpenCl),
            () if path.extension()? == "c" => Some(Self::C),
            () if Self::has_extension(path, &["cpp", "cc", "cxx", "c++", "c"]) => Some(Self::Cpp),
            () => None,
        }
    }

    pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
        path.extension().is_some_and(|found| extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)))
    }
}

pub fn is_identifier(text: &str) -> bool {
    let is_part = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(is_part)
}

/// A C string literal.
pub fn quoted(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}
