//! Where an LLVM library may be, best place first.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Versions with opaque pointers, newest first.
const SYSTEM_VERSIONS: std::ops::RangeInclusive<u32> = 15..=26;

/// Lazy, since most places cost a process to find. A place that the user names is the only one tried.
pub(crate) fn candidates() -> Box<dyn Iterator<Item = PathBuf>> {
    if let Some(path) = setting("KERNWAY_LLVM").map(PathBuf::from) {
        return Box::new(if path.is_dir() { libraries_in(&path) } else { vec![path] }.into_iter());
    }
    let configured = || Some(libraries_in(&ask(setting("LLVM_CONFIG")?, &["--libdir"])?));
    let building_toolchain = || Some(libraries_in(&Path::new(option_env!("KERNWAY_SYSROOT")?).join("lib")));
    let current_toolchain = || Some(libraries_in(&ask("rustc".into(), &["--print", "sysroot"])?.join("lib")));
    let places: [fn() -> Option<Vec<PathBuf>>; 3] = [configured, building_toolchain, current_toolchain];
    let system = SYSTEM_VERSIONS.rev().flat_map(|major| {
        [format!("libLLVM.so.{major}.1"), format!("libLLVM-{major}.so.1"), format!("libLLVM-{major}.so")]
            .map(PathBuf::from)
    });
    Box::new(places.into_iter().filter_map(|place| place()).flatten().chain(system))
}

fn setting(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn ask(program: OsString, arguments: &[&str]) -> Option<PathBuf> {
    let output = Command::new(program).args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}

/// Largest first: the small files of the same name are linker scripts.
fn libraries_in(folder: &Path) -> Vec<PathBuf> {
    let is_llvm = |name: &str| name.starts_with("libLLVM") && (name.contains(".so") || name.ends_with(".dylib"));
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut found: Vec<_> =
        entries.filter(|entry| entry.file_name().to_str().is_some_and(is_llvm)).map(|entry| entry.path()).collect();
    found.sort_by_key(|path| std::cmp::Reverse(path.metadata().map_or(0, |metadata| metadata.len())));
    found
}
