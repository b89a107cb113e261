//! Keeps Kernway's own OpenCL driver out of workers, which would otherwise pass their calls back to a node.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const DRIVER: &str = "libkernway_opencl.so";
const ICD_FILE: &str = "kernway.icd";
const SYSTEM_VENDORS: &str = "/etc/OpenCL/vendors";

/// Undoes what `kernway exec`, a package, or a user by hand did to put the driver beside the machine's own.
pub fn hide_our_driver(worker: &mut Command) {
    // For a loader that no variable steers: the driver sees this and offers no platform.
    worker.env("KERNWAY_IN_NODE", "1");
    remove_entries(worker, "LD_PRELOAD", b": ", is_our_driver);
    remove_entries(worker, "LD_LIBRARY_PATH", b":;", |folder| is_our_driver(&folder.join("libOpenCL.so.1")));
    remove_entries(worker, "OCL_ICD_FILENAMES", b":", is_our_driver);
    remove_entries(worker, "OCL_ICD_VENDORS", b"", registers_only_our_driver);
    let named = env::var_os("OCL_ICD_VENDORS").map(PathBuf::from).filter(|named| !registers_only_our_driver(named));
    if let Some(folder) = other_vendors(&named.unwrap_or_else(|| SYSTEM_VENDORS.into())) {
        // Older Khronos loaders put the file's name straight after this.
        worker.env("OCL_ICD_VENDORS", folder.join(""));
    }
}

/// If `vendors` registers our driver, a folder in the cache with links to all its other files.
fn other_vendors(vendors: &Path) -> Option<PathBuf> {
    let files = fs::read_dir(fs::canonicalize(vendors).ok()?).ok()?.flatten().map(|file| file.path());
    let (ours, mut others): (Vec<_>, Vec<_>) = files.partition(|file| file.ends_with(ICD_FILE));
    ours.first()?;
    others.sort();
    let which = blake3::hash(format!("{others:?}").as_bytes()).to_hex();
    let folder = kernway_base::cache_folder()?.join("opencl").join(&which[..16]).join("vendors");
    fs::create_dir_all(&folder).ok()?;
    for file in &others {
        match symlink(file, folder.join(file.file_name()?)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            result => result.ok()?,
        }
    }
    Some(folder)
}

fn remove_entries(worker: &mut Command, variable: &str, separators: &[u8], is_ours: impl Fn(&Path) -> bool) {
    let Some(value) = env::var_os(variable) else { return };
    let entries = value.as_bytes().split(|byte| separators.contains(byte));
    let (ours, others): (Vec<_>, Vec<_>) = entries.partition(|entry| is_ours(Path::new(OsStr::from_bytes(entry))));
    if others.is_empty() {
        worker.env_remove(variable);
    } else if !ours.is_empty() {
        worker.env(variable, OsStr::from_bytes(&others.join(&b':')));
    }
}

fn is_our_driver(library: &Path) -> bool {
    library.ends_with(DRIVER) || fs::canonicalize(library).is_ok_and(|target| target.ends_with(DRIVER))
}

/// `OCL_ICD_VENDORS` names a library, an `.icd` file, or a folder of such files.
fn registers_only_our_driver(vendors: &Path) -> bool {
    let Ok(files) = fs::read_dir(vendors) else { return vendors.ends_with(ICD_FILE) || is_our_driver(vendors) };
    let names = files.flatten().map(|file| file.file_name());
    names.filter(|name| name.as_bytes().ends_with(b".icd")).eq([ICD_FILE])
}
