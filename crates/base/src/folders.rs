//! Where Kernway keeps a user's files, and where pip keeps libraries.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Settings and keys. `None` if the user has no home.
pub fn config_folder() -> Option<PathBuf> {
    folder("XDG_CONFIG_HOME", ".config")
}

/// All that can be made again. `None` if the user has no home.
pub fn cache_folder() -> Option<PathBuf> {
    folder("XDG_CACHE_HOME", ".cache")
}

/// Where Python's packages are, which may hold a vendor's libraries. Asking costs a process.
pub fn python_folders() -> Vec<PathBuf> {
    // An environment need not be active: its `kernway` or its interpreter may have been started by path.
    let started_as = env::args_os().next().map(PathBuf::from).filter(|program| program.components().count() > 1);
    let beside = started_as.map(|program| program.with_file_name("python3")).filter(|python| python.is_file());
    let mut ask = Command::new(beside.as_deref().unwrap_or(Path::new("python3")));
    let answer = ask.args(["-c", "import sys; print(*sys.path, sep='\\n')"]).output().map(|output| output.stdout);
    // The current folder is on that list, and is no place to take a library from.
    String::from_utf8_lossy(&answer.unwrap_or_default())
        .lines()
        .map(PathBuf::from)
        .filter(|it| it.is_absolute())
        .collect()
}

fn folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(in_home)))?.join("kernway"))
}
