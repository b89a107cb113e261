//! PoCL, which runs the GPU templates' OpenCL on the processor, so that they are tested without a GPU.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::python::has_micromamba;
use crate::shell::{apt_install, is_root, run, succeeds, target_folder};

const LOADER: &str = "libOpenCL.so.1";

/// Installs PoCL if the machine has no OpenCL, and gives the variables with which tests find it.
///
/// A failure is only a warning: the tests that need OpenCL then skip, and are counted.
pub fn test_variables() -> Vec<(&'static str, OsString)> {
    install().unwrap_or_else(|error| {
        eprintln!("warning: the OpenCL tests will be skipped: {error:#}");
        Vec::new()
    })
}

fn install() -> Result<Vec<(&'static str, OsString)>> {
    let has_vendor = fs::read_dir("/etc/OpenCL/vendors").is_ok_and(|mut files| files.next().is_some());
    if has_vendor || env::var_os("OCL_ICD_VENDORS").is_some() {
        return Ok(Vec::new());
    }
    if is_root() && succeeds("apt-get", &["--version"]) {
        return apt_install(&["pocl-opencl-icd"]).map(|()| Vec::new());
    }
    from_conda_forge(&target_folder().join("pocl"))
}

fn from_conda_forge(prefix: &Path) -> Result<Vec<(&'static str, OsString)>> {
    // The loader has a folder to itself, because the rest of `lib` would shadow the system's libraries.
    let loader = prefix.join("loader");
    if !loader.join(LOADER).exists() {
        ensure!(has_micromamba(), "there is no OpenCL; install PoCL (apt install pocl-opencl-icd) or micromamba");
        let options = ["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"];
        run(Command::new("micromamba").args(options).arg(prefix).args(["pocl-cpu", "ocl-icd"]))?;
        fs::create_dir_all(&loader)?;
        fs::copy(prefix.join("lib").join(LOADER), loader.join(LOADER))?;
    }
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = env::split_paths(&inherited).filter(|folder| folder.is_absolute()).chain([loader]);
    Ok(vec![
        ("LD_LIBRARY_PATH", env::join_paths(folders)?),
        ("OCL_ICD_VENDORS", prefix.join("etc/OpenCL/vendors").into()),
    ])
}
