//! Writing a file whole or not at all.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::Path;

/// What a finished write must survive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// The death of the process. After a power cut the file may be damaged.
    Buffered,
    /// A power cut too, at the cost of waiting for the disk.
    Synced,
}

/// Lets `write` fill a temporary file, which then takes the place of `path`. On any failure `path` stays as it was.
///
/// A new file gets its permissions from the umask, and an old one keeps its own. A link to a file is followed.
pub fn write_atomically<T, E: From<io::Error>>(
    path: &Path,
    durability: Durability,
    write: impl FnOnce(&mut File) -> Result<T, E>,
) -> Result<T, E> {
    let existing = fs::metadata(path).ok();
    let path = match &existing {
        None => path.to_path_buf(),
        Some(metadata) if metadata.is_file() => fs::canonicalize(path)?,
        Some(_) => return write_through(path, write),
    };
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));

    let create = |name: &Path| File::options().read(true).write(true).create_new(true).open(name);
    let mut temporary = tempfile::Builder::new().prefix(".kernway-").suffix(".tmp").make_in(folder, create)?;
    if let Some(metadata) = existing {
        // Some file systems have no permissions to set.
        let _ = temporary.as_file().set_permissions(metadata.permissions());
    }
    let value = write(temporary.as_file_mut())?;
    if durability == Durability::Synced {
        temporary.as_file().sync_all()?;
    }
    temporary.persist(&path).map_err(|failure| failure.error)?;
    if durability == Durability::Synced {
        // The file is in place by now, so a folder that cannot be synced must not be reported as a failed write.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
    }
    Ok(value)
}

/// For a pipe or a device such as `/dev/null`, which a rename would destroy.
fn write_through<T, E: From<io::Error>>(path: &Path, write: impl FnOnce(&mut File) -> Result<T, E>) -> Result<T, E> {
    let mut destination = File::options().write(true).open(path)?;
    let mut staged = tempfile::tempfile()?;
    let value = write(&mut staged)?;
    staged.rewind()?;
    io::copy(&mut staged, &mut destination)?;
    Ok(value)
}
