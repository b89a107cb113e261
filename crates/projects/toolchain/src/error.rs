//! Why a compile or a link failed.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {reason}", path.display())]
    File { action: &'static str, path: PathBuf, reason: io::Error },
    /// The messages are the compiler's, and point at the user's files.
    #[error("cannot compile {subject}\n{}", messages.trim_end())]
    Compiler { subject: String, messages: String },
    #[error("{files} has no kernel \"{name}\"; {}", alternatives(found))]
    NoSuchKernel { files: String, name: String, found: Vec<String> },
    #[error(
        "{} is an RTL kernel, which only a hardware simulator can run\n  \
         give it a model in C++ or OpenCL C for emulation, or build with the vendor's tools and --target hw_emu",
        .0.display()
    )]
    Rtl(PathBuf),
    /// A compiler or a header is not installed.
    #[error("{0}")]
    Missing(String),
    /// The job or a source asks for something that cannot be.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |reason| Self::File { action, path: path.to_owned(), reason }
    }
}

fn alternatives(found: &[String]) -> String {
    if found.is_empty() { "it defines none".to_owned() } else { format!("it defines: {}", found.join(", ")) }
}
