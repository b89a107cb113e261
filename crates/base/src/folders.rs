//! Where Kernway keeps a user's files.

use std::env;
use std::path::PathBuf;

/// Settings and keys. `None` if the user has no home.
pub fn config_folder() -> Option<PathBuf> {
    folder("XDG_CONFIG_HOME", ".config")
}

/// All that can be made again. `None` if the user has no home.
pub fn cache_folder() -> Option<PathBuf> {
    folder("XDG_CACHE_HOME", ".cache")
}

fn folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(in_home)))?.join("kernway"))
}
