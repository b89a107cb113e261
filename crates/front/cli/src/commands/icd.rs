//! `icd install` and `icd uninstall`: the driver for programs that `exec` does not start.

use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use kernway_base::{Durability, write_atomically};

use crate::launch::{self, DRIVER, ICD_FILE};
use crate::terminal;

const SYSTEM_VENDORS: &str = "/etc/OpenCL/vendors";

/// What dOpenCL keeps under `DCL_HOME`.
const DOPENCL_LAYOUT: [(&str, Part); 5] = [
    ("daemon/dcld", Part::Program),
    ("icdpp/libdOpenCL.so", Part::Driver),
    ("icdpp/libdOpenCL.so.0", Part::Driver),
    ("include/CL/cl_wwu_dcl.h", Part::Header(include_str!("../../../../network/icd/include/CL/cl_wwu_dcl.h"))),
    (
        "include/CL/cl_wwu_collective.h",
        Part::Header(include_str!("../../../../network/icd/include/CL/cl_wwu_collective.h")),
    ),
];
/// How each of our headers starts.
const HEADER_MARK: &[u8] = b"/* Kernway's ";

enum Part {
    Program,
    Driver,
    Header(&'static str),
}

#[derive(Subcommand)]
pub enum IcdCommand {
    /// Let every OpenCL program on this machine see Kernway's platform
    Install(Place),
    /// Remove what `install` made
    Uninstall(Place),
}

#[derive(Args)]
pub struct Place {
    /// The loader's folder of .icd files [default: the folder OCL_ICD_VENDORS, or else /etc/OpenCL/vendors]
    #[arg(long, value_name = "DIR")]
    vendors: Option<PathBuf>,
    /// Instead, a folder laid out as dOpenCL's DCL_HOME, with dcld, libdOpenCL.so and the headers [default: DCL_HOME]
    #[arg(long, value_name = "DIR", conflicts_with = "vendors")]
    dopencl: Option<Option<PathBuf>>,
}

impl Place {
    fn icd_file(&self) -> PathBuf {
        self.vendors.clone().unwrap_or_else(default_vendors).join(ICD_FILE)
    }

    fn dopencl_home(&self) -> Result<Option<PathBuf>> {
        let from_environment = || env::var_os("DCL_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let home =
            |named: Option<_>| named.or_else(from_environment).context("give --dopencl a folder, or set DCL_HOME");
        self.dopencl.clone().map(home).transpose()
    }
}

pub fn icd(command: &IcdCommand) -> Result<()> {
    match command {
        IcdCommand::Install(place) => match place.dopencl_home()? {
            Some(home) => lay_out(&home),
            None => register(&place.icd_file()),
        },
        IcdCommand::Uninstall(place) => match place.dopencl_home()? {
            Some(home) => {
                let paths = DOPENCL_LAYOUT.iter().map(|(name, _)| home.join(name));
                remove(paths.filter(|path| is_ours(path)).collect(), &home)
            }
            None => remove([place.icd_file()].into_iter().filter(|path| path.exists()).collect(), &place.icd_file()),
        },
    }
}

/// For `doctor`.
pub fn describe_driver() -> Result<String> {
    let driver = launch::find_driver()?;
    let icd_file = default_vendors().join(ICD_FILE);
    let state = match fs::read_to_string(&icd_file) {
        Err(_) => "for `kernway exec`; `kernway icd install` offers it to all programs".to_owned(),
        Ok(named) if Path::new(named.trim()) == driver => format!("registered in {}", icd_file.display()),
        Ok(named) => format!("but {} names {}; run `kernway icd install`", icd_file.display(), named.trim()),
    };
    Ok(format!("{}, {state}", driver.display()))
}

fn default_vendors() -> PathBuf {
    let named = env::var_os("OCL_ICD_VENDORS").map(PathBuf::from).filter(|folder| folder.is_dir());
    named.unwrap_or_else(|| SYSTEM_VENDORS.into())
}

fn register(icd_file: &Path) -> Result<()> {
    let driver = launch::find_driver()?;
    create_parent(icd_file).and_then(|()| launch::write_icd_file(icd_file, &driver)).with_context(|| {
        let advice = "run this as root, or give --vendors a folder of your own and name it in OCL_ICD_VENDORS";
        format!("cannot write {}; {advice}", icd_file.display())
    })?;
    terminal::print(format!("{} now names {}", icd_file.display(), driver.display()))
}

fn lay_out(home: &Path) -> Result<()> {
    let (program, driver) = (env::current_exe()?, launch::find_driver()?);
    for path in DOPENCL_LAYOUT.iter().map(|(name, _)| home.join(name)) {
        let is_free = path.symlink_metadata().is_err() || is_ours(&path);
        ensure!(is_free, "{} is not Kernway's; move it away, or name another folder", path.display());
    }
    for (name, part) in &DOPENCL_LAYOUT {
        let path = home.join(name);
        let link_to = |target| {
            // Where there is none yet, this fails.
            let _ = fs::remove_file(&path);
            symlink(target, &path)
        };
        let written = create_parent(&path).and_then(|()| match part {
            Part::Program => link_to(&program),
            Part::Driver => link_to(&driver),
            Part::Header(text) => write_atomically(&path, Durability::Buffered, |file| file.write_all(text.as_bytes())),
        });
        written.with_context(|| format!("cannot write {}", path.display()))?;
        terminal::print(path.display())?;
    }
    Ok(())
}

fn remove(paths: Vec<PathBuf>, place: &Path) -> Result<()> {
    if paths.is_empty() {
        terminal::note(format!("nothing of Kernway's is at {}", place.display()));
    }
    for path in paths {
        fs::remove_file(&path).with_context(|| format!("cannot remove {}; its owner or root can", path.display()))?;
        terminal::print(format!("removed {}", path.display()))?;
    }
    Ok(())
}

fn is_ours(path: &Path) -> bool {
    match fs::read_link(path) {
        Ok(target) => {
            let is_in_use = [env::current_exe().ok(), launch::find_driver().ok()].contains(&Some(target.clone()));
            is_in_use || target.ends_with("kernway") || target.ends_with(DRIVER)
        }
        Err(_) => fs::read(path).is_ok_and(|bytes| bytes.starts_with(HEADER_MARK)),
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
