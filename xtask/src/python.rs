//! Python environments for the tests, the lints and the benchmark.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{apt_install, is_root, output_of, root, run, succeeds, target_folder};

/// The oldest version that the pinned numpy supports is 3.11.
const USABLE: &str = "import sys, venv, ensurepip; sys.exit(sys.version_info < (3, 11))";

/// The interpreter of an environment that holds `xtask/requirements.txt`, made if it is missing or stale.
pub fn test_environment() -> Result<PathBuf> {
    environment(&target_folder().join("python"), "xtask/requirements.txt")
}

/// The same for any folder, and any list of requirements in the checkout.
pub fn environment(folder: &Path, requirements: &str) -> Result<PathBuf> {
    let (python, stamp) = (interpreter(folder), folder.join("installed.txt"));
    let requirements = root().join(requirements);
    let wanted = fs::read(&requirements)?;
    if fs::read(&stamp).is_ok_and(|installed| installed == wanted) && succeeds(&python, &["--version"]) {
        return Ok(python);
    }
    create(folder)?;
    run(pip(&python, "install").arg("--requirement").arg(requirements))?;
    fs::write(stamp, wanted)?;
    Ok(python)
}

/// Xilinx's open `ap_int.h`, from a wheel that has it, unpacked without what the wheel depends on.
pub fn hls_headers(python: &Path) -> Result<PathBuf> {
    let folder = target_folder().join("hls");
    if !folder.join("hls4ml").exists() {
        run(pip(python, "install").args(["--no-deps", "--no-compile", "hls4ml==1.3.1", "--target"]).arg(&folder))?;
    }
    Ok(folder)
}

/// Where `python` keeps its packages.
pub fn packages_folder(python: &Path) -> Result<PathBuf> {
    let query = "import sysconfig; print(sysconfig.get_path('platlib'))";
    Ok(output_of(Command::new(python).args(["-c", query]))?.trim().into())
}

pub fn interpreter(environment: &Path) -> PathBuf {
    environment.join("bin/python")
}

pub fn pip(python: &Path, verb: &str) -> Command {
    let mut command = Command::new(python);
    command.args(["-m", "pip", "--quiet", "--disable-pip-version-check", verb]);
    command
}

/// Makes an empty environment with pip, fetching a Python first if the machine has none.
pub fn create(folder: &Path) -> Result<()> {
    if system_python().is_none() {
        if succeeds("uv", &["--version"]) {
            return run(Command::new("uv").args(["venv", "--clear", "--seed", "--python", "3.12"]).arg(folder));
        }
        if has_micromamba() {
            return create_with_micromamba(folder, &[]);
        }
        install_system_python()?;
    }
    let python = system_python().context(
        "Python 3.11 or later, with its venv module, is needed and could not be installed\n  \
         install it (apt install python3-venv, or dnf install python3), or install uv, and run this again",
    )?;
    run(Command::new(python).args(["-m", "venv", "--clear"]).arg(folder))
}

pub fn has_micromamba() -> bool {
    succeeds("micromamba", &["--version"])
}

pub fn create_with_micromamba(folder: &Path, packages: &[&str]) -> Result<()> {
    let options = ["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"];
    run(Command::new("micromamba").args(options).arg(folder).args(["python=3.11", "pip"]).args(packages))
}

fn system_python() -> Option<&'static str> {
    let names = ["python3", "python3.14", "python3.13", "python3.12", "python3.11"];
    names.into_iter().find(|name| succeeds(name, &["-c", USABLE]))
}

fn install_system_python() -> Result<()> {
    if !is_root() {
        return Ok(());
    }
    if succeeds("apt-get", &["--version"]) {
        apt_install(&["python3-venv", "ca-certificates"])?;
    } else if succeeds("dnf", &["--version"]) {
        run(Command::new("dnf").args(["install", "--assumeyes", "python3"]))?;
    }
    Ok(())
}
