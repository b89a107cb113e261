//! What went wrong, and where.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A position in one of the user's files. Lines and columns start at 1; 0 means that there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub file: PathBuf,
    pub line: usize,
    pub column: usize,
}

impl Place {
    pub fn whole(file: &Path) -> Place {
        Place { file: file.to_owned(), line: 0, column: 0 }
    }

    pub fn error(&self, message: impl Display) -> Error {
        if self.file.as_os_str().is_empty() { Error::new(message) } else { Error(format!("{self}: {message}")) }
    }
}

impl Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.file.display())?;
        [self.line, self.column].iter().filter(|&&number| number > 0).try_for_each(|number| write!(out, ":{number}"))
    }
}

/// The place and the cause on the first line, and the remedy on the next.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub fn new(message: impl Display) -> Error {
        Error(message.to_string())
    }
}

/// For `map_err`: "cannot `verb` `path`: cause".
pub(crate) fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |cause| Error(format!("cannot {verb} {}: {cause}", path.display()))
}
