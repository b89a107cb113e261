//! Where LLVM and NVRTC may be, best place first.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Versions with opaque pointers, newest first.
const SYSTEM_VERSIONS: std::ops::RangeInclusive<u32> = 15..=26;

/// Lazy, since most places cost a process to find. A place that the user names is the only one tried.
pub(crate) fn llvm_candidates() -> Box<dyn Iterator<Item = PathBuf>> {
    if let Some(path) = setting("KERNWAY_LLVM").map(PathBuf::from) {
        return Box::new(if path.is_dir() { llvm_in(&path) } else { vec![path] }.into_iter());
    }
    let configured = || Some(llvm_in(&ask(setting("LLVM_CONFIG")?, &["--libdir"])?));
    let building_toolchain = || Some(llvm_in(&Path::new(option_env!("KERNWAY_SYSROOT")?).join("lib")));
    let current_toolchain = || Some(llvm_in(&ask("rustc".into(), &["--print", "sysroot"])?.join("lib")));
    let conda = || Some(llvm_in(&Path::new(&setting("CONDA_PREFIX")?).join("lib")));
    let homebrew = || cfg!(target_os = "macos").then(|| llvm_in(Path::new("/opt/homebrew/opt/llvm/lib")));
    let places: [fn() -> Option<Vec<PathBuf>>; 5] =
        [configured, building_toolchain, current_toolchain, conda, homebrew];
    let system = SYSTEM_VERSIONS.rev().flat_map(|major| {
        [format!("libLLVM.so.{major}.1"), format!("libLLVM-{major}.so.1"), format!("libLLVM-{major}.so")]
            .map(PathBuf::from)
    });
    Box::new(places.into_iter().filter_map(|place| place()).flatten().chain(system))
}

/// The command that installs an LLVM on this system.
pub(crate) fn llvm_package() -> &'static str {
    if cfg!(target_os = "macos") {
        return "brew install llvm";
    }
    llvm_package_on(&std::fs::read_to_string("/etc/os-release").unwrap_or_default())
}

fn llvm_package_on(os_release: &str) -> &'static str {
    let names = os_release.lines().filter_map(|line| line.split_once('='));
    let names = names.filter(|(key, _)| matches!(*key, "ID" | "ID_LIKE" | "UBUNTU_CODENAME"));
    let is = |system| names.clone().any(|(_, value)| value.split([' ', '"', '\'']).any(|name| name == system));
    match () {
        () if is("jammy") => "apt install libllvm15",
        () if is("debian") || is("ubuntu") => "apt install libllvm19",
        () if is("fedora") || is("rhel") => "dnf install llvm-libs",
        () if is("arch") => "pacman -S llvm-libs",
        () => "conda install -c conda-forge libllvm22",
    }
}

/// As for LLVM, a place that the user names is the only one tried.
pub(crate) fn nvrtc_candidates() -> Box<dyn Iterator<Item = PathBuf>> {
    if let Some(path) = setting("KERNWAY_NVRTC").map(PathBuf::from) {
        let found = nvrtc_under(&path);
        return Box::new(if found.is_empty() { vec![path] } else { found }.into_iter());
    }
    let toolkit = || Some(nvrtc_under(Path::new(&setting("CUDA_PATH")?)));
    let system = || Some(["libnvrtc.so.13", "libnvrtc.so.12"].map(PathBuf::from).into());
    let usual_toolkit = || Some(nvrtc_under(Path::new("/usr/local/cuda")));
    let wheels = || Some(kernway_base::python_folders().iter().flat_map(|path| nvrtc_under(path)).collect());
    let places: [fn() -> Option<Vec<PathBuf>>; 4] = [toolkit, system, usual_toolkit, wheels];
    Box::new(places.into_iter().filter_map(|place| place()).flatten())
}

pub(crate) fn nvrtc_builtins(nvrtc: &Path) -> Vec<PathBuf> {
    nvrtc.parent().map_or(Vec::new(), |folder| files_in(folder, |name| name.starts_with("libnvrtc-builtins.so")))
}

/// `root` is the library's own folder, a toolkit, or a folder of Python packages.
fn nvrtc_under(root: &Path) -> Vec<PathBuf> {
    let folders = ["", "lib64", "lib", "nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"].map(|folder| root.join(folder));
    folders.iter().flat_map(|folder| files_in(folder, |name| name.starts_with("libnvrtc.so"))).collect()
}

fn setting(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn ask(program: OsString, arguments: &[&str]) -> Option<PathBuf> {
    let output = Command::new(program).args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}

fn llvm_in(folder: &Path) -> Vec<PathBuf> {
    files_in(folder, |name| name.starts_with("libLLVM") && (name.contains(".so") || name.ends_with(".dylib")))
}

/// Largest first: the small files of the same name are linker scripts.
fn files_in(folder: &Path, is_wanted: fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut found: Vec<_> =
        entries.filter(|entry| entry.file_name().to_str().is_some_and(is_wanted)).map(|entry| entry.path()).collect();
    found.sort_by_key(|path| std::cmp::Reverse(path.metadata().map_or(0, |metadata| metadata.len())));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_package_named_for_llvm_is_that_of_the_system_or_of_its_parent() {
        for (os_release, package) in [
            ("NAME=\"Debian GNU/Linux\"\nID=debian\n", "apt install libllvm19"),
            ("ID=ubuntu\nID_LIKE=debian\nUBUNTU_CODENAME=jammy\n", "apt install libllvm15"),
            ("ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n", "dnf install llvm-libs"),
            ("NAME=\"not debian\"\nID=nixos\n", "conda install -c conda-forge libllvm22"),
        ] {
            assert_eq!(llvm_package_on(os_release), package);
        }
    }
}
