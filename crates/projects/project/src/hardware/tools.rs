//! The vendor's installations on this machine, and the programs in them.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use crate::model::Kind;
use crate::paths;

/// What the vendor's `settings64.sh` sets to its installation.
const ROOT_VARIABLES: [&str; 3] = ["XILINX_VITIS", "XILINX_SDX", "XILINX_SDACCEL"];

/// Where the installers put `PRODUCT/VERSION` unless told otherwise.
const USUAL_FOLDERS: [&str; 2] = ["/tools/Xilinx", "/opt/Xilinx"];

pub struct VendorTool {
    pub name: &'static str,
    /// `None` if it is not installed.
    pub program: Option<PathBuf>,
}

impl VendorTool {
    /// The tool that builds this kind of project. `v++` took over from `xocc`, and builds its projects too.
    pub fn for_kind(kind: Kind) -> Option<VendorTool> {
        let names: &[_] = match kind {
            Kind::Sdaccel => &["xocc", "v++"],
            Kind::Vitis => &["v++"],
            Kind::Sdsoc => &["sds++"],
            Kind::Software => return None,
        };
        let installed = names.iter().find_map(|&name| Some(VendorTool { name, program: Some(find_program(name)?) }));
        installed.or(Some(VendorTool { name: names[0], program: None }))
    }

    pub fn is_vitis(&self) -> bool {
        self.name == "v++"
    }

    /// The first word of a command line.
    pub fn command(&self) -> OsString {
        self.companion(self.name)
    }

    /// The same for another program of the installation.
    pub fn companion(&self, name: &str) -> OsString {
        let beside = self.program.as_ref().map(|program| program.with_file_name(name)).filter(|it| it.is_file());
        beside.or_else(|| find_program(name)).map_or(name.into(), Into::into)
    }

    pub fn absence(&self) -> String {
        let product = if self.is_vitis() { "Vitis" } else { "SDx" };
        format!(
            "{} is missing: only the vendor's tools make a bitstream; install {product} and source its settings64.sh",
            self.name
        )
    }
}

/// On the `PATH`, or else in an installation that a variable names. Never one of Kernway's stand-ins.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let folders = folders_in("PATH").into_iter().chain(named_installations().map(|root| root.join("bin")));
    let mut candidates = folders.filter_map(|folder| path::absolute(folder.join(name)).ok());
    candidates.find(|file| is_executable(file) && !is_stand_in(file))
}

/// Those that variables name, those on the `PATH`, and those in the usual places with the newest first.
pub fn installations() -> Vec<PathBuf> {
    let on_path = ["v++", "xocc", "sds++"].into_iter().filter_map(find_program);
    let on_path = on_path.filter_map(|program| Some(program.parent()?.parent()?.to_owned()));
    let products = USUAL_FOLDERS.iter().flat_map(|top| ["Vitis", "SDx"].map(|product| Path::new(top).join(product)));
    let usual = products.flat_map(|product| paths::entries(&product).into_iter().rev());
    named_installations().chain(on_path).chain(usual).collect()
}

/// The vendor's runtime for cards in this machine.
pub fn installed_runtime() -> Option<PathBuf> {
    let roots = folders_in("XILINX_XRT").into_iter().chain(["/opt/xilinx/xrt".into()]);
    roots.filter(|root| !is_in_kit(root)).find(|root| root.join("lib/libxilinxopencl.so").is_file())
}

pub fn folders_in(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

fn named_installations() -> impl Iterator<Item = PathBuf> {
    ROOT_VARIABLES.into_iter().flat_map(folders_in)
}

fn is_executable(file: &Path) -> bool {
    fs::metadata(file).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// A stand-in is a link to this program, or to another copy of it.
fn is_stand_in(file: &Path) -> bool {
    let this_program = env::current_exe().and_then(fs::canonicalize).ok();
    fs::canonicalize(file).is_ok_and(|it| paths::file_name(&it) == "kernway" || Some(it) == this_program)
}

fn is_in_kit(root: &Path) -> bool {
    is_stand_in(&root.join("bin/v++"))
}
