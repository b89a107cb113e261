//! Finding and running the host's compilers, and the files that they work on.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use kernway_base::{Durability, write_atomically};

use crate::Error;

pub const NO_CLANG: &str =
    "clang is not installed, so faults in OpenCL C show only when the host program runs (apt install clang)";

/// Not `CXX`, which a makefile may have set to a cross compiler for its host program.
pub fn find_compiler() -> Result<PathBuf, Error> {
    if let Some(named) = env::var_os("KERNWAY_CXX").filter(|name| !name.is_empty()) {
        let named = Path::new(&named);
        let found = if named.components().count() > 1 { std::path::absolute(named).ok() } else { on_path(named) };
        return found
            .filter(|path| is_program(path))
            .ok_or_else(|| Error::Missing(format!("KERNWAY_CXX names {}, which is not a program", named.display())));
    }
    ["g++", "c++", "clang++"].into_iter().find_map(on_path).ok_or_else(|| {
        Error::Missing("kernels need a C++ compiler; install one (apt install g++), or set KERNWAY_CXX".to_owned())
    })
}

/// Debian's PoCL brings one whose name has a version.
pub fn find_clang() -> Option<PathBuf> {
    on_path("clang").or_else(|| (11..40).rev().find_map(|version| on_path(format!("clang-{version}"))))
}

pub fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|folder| folder.is_absolute()).collect()
}

fn on_path(name: impl AsRef<Path>) -> Option<PathBuf> {
    search_path().into_iter().map(|folder| folder.join(&name)).find(|path| is_program(path))
}

fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Tells one version of a file from another without reading it.
pub fn stamp(path: &Path) -> String {
    let state = fs::metadata(path).ok().map(|file| (file.len(), file.modified().ok()));
    format!("{} {state:?}", path.display())
}

pub fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(blake3::hash(part.as_ref()).as_bytes());
    }
    hasher.finalize().to_hex()[..24].to_owned()
}

/// Runs a compiler, adds its warnings to `messages`, and gives its standard output.
pub fn run(command: &mut Command, subject: &str, messages: &mut String) -> Result<String, Error> {
    let output = command.stdin(Stdio::null()).output().map_err(Error::file("run", command.get_program().as_ref()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        let ending = format!("{} ended with {}", command.get_program().display(), output.status);
        let messages = if said.trim().is_empty() { ending } else { said.into_owned() };
        return Err(Error::Compiler { subject: subject.to_owned(), messages });
    }
    messages.push_str(&said);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    fs::read(path).map_err(Error::file("read", path))
}

/// Writes the file whole or not at all, and makes its folder.
pub fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let write = || -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
        write_atomically(path, Durability::Buffered, |file| file.write_all(bytes))
    };
    write().map_err(Error::file("write", path))
}

pub fn scratch_folder() -> Result<tempfile::TempDir, Error> {
    tempfile::Builder::new().prefix("kernway-").tempdir().map_err(Error::file("make a folder in", &env::temp_dir()))
}
