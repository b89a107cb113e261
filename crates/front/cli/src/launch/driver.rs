//! Finding the driver's library, and making a program load it and no other.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use kernway_base::{Durability, write_atomically};

use super::loader;

pub const DRIVER: &str = "libkernway_opencl.so";
pub const ICD_FILE: &str = "kernway.icd";
const LOADER_NAMES: [&str; 2] = ["libOpenCL.so.1", "libOpenCL.so"];
/// The libraries of other products that a program may have been linked with.
const OTHER_NAMES: [&str; 4] = ["libxilinxopencl.so", "libxilinxopencl.so.2", "libdOpenCL.so", "libdOpenCL.so.0"];

/// The absolute path of `libkernway_opencl.so`.
pub fn find_driver() -> Result<PathBuf> {
    super::require_linux("Kernway's OpenCL driver")?;
    if let Some(named) = env::var_os("KERNWAY_OPENCL_DRIVER").filter(|named| !named.is_empty()) {
        let named = Path::new(&named);
        ensure!(named.is_file(), "KERNWAY_OPENCL_DRIVER names {}, which is not a file", named.display());
        return Ok(fs::canonicalize(named)?);
    }
    let binary = env::current_exe().context("cannot tell where this program is")?;
    let folder = binary.parent().unwrap_or(Path::new("/"));
    let found = [folder.join(DRIVER), folder.join("../lib").join(DRIVER)].into_iter().find(|path| path.is_file());
    let found = found.with_context(|| {
        format!(
            "Kernway's OpenCL driver, {DRIVER}, is neither in {0} nor in ../lib from there\n\
             `cargo install` leaves libraries out. In Kernway's source, run `cargo build --release`, and then\n\
             copy target/release/{DRIVER} to {0}, or set KERNWAY_OPENCL_DRIVER to its path.\n\
             The wheel, the .deb and `cargo xtask install` all bring it",
            folder.display()
        )
    })?;
    Ok(fs::canonicalize(found)?)
}

/// A folder for `-L`, in which `-lOpenCL`, `-lxilinxopencl` and `-ldOpenCL` all find the driver.
pub fn library_folder() -> Result<PathBuf> {
    folder_of_links("all", &[&LOADER_NAMES[..], &OTHER_NAMES].concat())
}

pub fn make_the_only_platform(program: &mut Command) -> Result<()> {
    // A loader is kept where it can be, because programs linked with one ask for its symbol versions.
    let folder = match loader::system_loader_obeys_variables() {
        true => folder_of_links("beside-loader", &OTHER_NAMES)?,
        false => library_folder()?,
    };
    // Older Khronos loaders put the file's name straight after this.
    program.env("OCL_ICD_VENDORS", folder.join(""));
    program.env_remove("OCL_ICD_FILENAMES").env_remove("OCL_ICD_DEFAULT_PLATFORM");

    let inherited = variable_of(program, "LD_LIBRARY_PATH").filter(|folders| !folders.is_empty());
    let folders = [folder].into_iter().chain(inherited.iter().flat_map(env::split_paths));
    let folders = env::join_paths(folders).context("the cache's path holds a colon; set XDG_CACHE_HOME to another")?;
    program.env("LD_LIBRARY_PATH", folders);
    Ok(())
}

/// The value that `program` would be started with.
fn variable_of(program: &Command, name: &str) -> Option<OsString> {
    match program.get_envs().find(|(set, _)| *set == name) {
        Some((_, value)) => value.map(ToOwned::to_owned),
        None => env::var_os(name),
    }
}

/// A folder in the cache with the driver under each of `names` and its own, and an `.icd` file for it.
fn folder_of_links(kind: &str, names: &[&str]) -> Result<PathBuf> {
    let driver = find_driver()?;
    let cache = kernway_base::cache_folder().context("there is no home folder; set XDG_CACHE_HOME")?;
    let which_driver = blake3::hash(driver.as_os_str().as_bytes()).to_hex();
    let folder = cache.join("opencl").join(&which_driver[..16]).join(kind);
    let fill = || {
        fs::create_dir_all(&folder)?;
        for name in names.iter().chain([&DRIVER]) {
            match symlink(&driver, folder.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                result => result?,
            }
        }
        write_icd_file(&folder.join(ICD_FILE), &driver)
    };
    fill().with_context(|| format!("cannot write to {}; set XDG_CACHE_HOME to another folder", folder.display()))?;
    Ok(folder)
}

/// Tells an ICD loader of `driver`. A file that already does is left alone.
pub fn write_icd_file(path: &Path, driver: &Path) -> io::Result<()> {
    let line = [driver.as_os_str().as_bytes(), b"\n"].concat();
    if fs::read(path).is_ok_and(|existing| existing == line) {
        return Ok(());
    }
    write_atomically(path, Durability::Buffered, |file| file.write_all(&line))
}
