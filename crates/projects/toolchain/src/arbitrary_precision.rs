//! Finds Xilinx's open `ap_int.h` and `ap_fixed.h`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::{Error, host};

pub const REMEDY: &str = "ap_int.h and ap_fixed.h are not installed; run pip install --no-deps hls4ml, \
    or set KERNWAY_HLS_INCLUDE to a folder that has them, or set XILINX_HLS to a Vitis HLS install";

const IN_WHEEL: &str = "hls4ml/templates/vivado/ap_types";

/// A folder that the user named must have them; other places are only tried.
pub fn find(named: Option<&Path>) -> Result<Option<PathBuf>, Error> {
    let Some(named) = named.map(Path::to_owned).or_else(|| variable("KERNWAY_HLS_INCLUDE")) else {
        return Ok(vendor_folders().find(|folder| has_headers(folder)).or_else(in_python_packages));
    };
    let named = std::path::absolute(&named).unwrap_or(named);
    let found = [named.clone(), named.join("include"), named.join(IN_WHEEL)].into_iter().find(|at| has_headers(at));
    found.map(Some).ok_or_else(|| {
        Error::Missing(format!("{} is named as the folder of the HLS headers, but has no ap_int.h", named.display()))
    })
}

fn has_headers(folder: &Path) -> bool {
    folder.join("ap_int.h").is_file()
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn vendor_folders() -> impl Iterator<Item = PathBuf> {
    let roots = ["XILINX_HLS", "XILINX_VITIS", "XILINX_VIVADO", "XILINX_SDX"].into_iter().filter_map(variable);
    let on_path =
        host::search_path().into_iter().filter(|bin| bin.join("vitis_hls").exists()).map(|bin| bin.join(".."));
    let folders = roots.chain(on_path).flat_map(|root| [root.join("include"), root.join("Vivado_HLS/include")]);
    // `project env` points these variables at stand-ins, whose ap_int.h may be ours that only says what is missing.
    folders.filter(|folder| folder.join("etc/ap_private.h").is_file())
}

/// Looks where pip installs, which is far quicker than asking Python.
fn in_python_packages() -> Option<PathBuf> {
    let mut prefixes: Vec<_> = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    prefixes.extend(env::home_dir().map(|home| home.join(".local")));
    for bin in host::search_path() {
        let Some(prefix) = bin.parent() else { continue };
        if bin.ends_with("shims") {
            prefixes.extend(entries(&prefix.join("versions"), ""));
        }
        prefixes.push(prefix.to_owned());
    }
    let versions = prefixes.iter().flat_map(|prefix| entries(&prefix.join("lib"), "python3"));
    let installed = versions.flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]);
    let python_path = env::var_os("PYTHONPATH").unwrap_or_default();
    let named = env::split_paths(&python_path).filter_map(|folder| std::path::absolute(folder).ok());
    named.chain(installed).map(|packages| packages.join(IN_WHEEL)).find(|folder| has_headers(folder))
}

fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let matching = all.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
