//! A folder in the cache that is laid out as the vendor's installation is: tools, headers and libraries.

mod board;
mod tools;

use std::ffi::OsString;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

pub use board::board_of;
pub use tools::{Outcome, Tool};

use crate::error::{Error, Result};

const HEADERS: [(&str, &str); 8] = [
    ("sds_lib.h", include_str!("include/sds_lib.h")),
    ("CL/cl.hpp", include_str!("include/cl.hpp")),
    ("CL/cl2.hpp", "#include <CL/opencl.hpp>\n"),
    ("CL/cl_version.h", include_str!("include/cl_version.h")),
    ("xil_printf.h", include_str!("include/standalone.h")),
    ("xil_types.h", "#include <xil_printf.h>\n"),
    ("xil_cache.h", "#include <xil_printf.h>\n"),
    ("xparameters.h", "#include <xil_printf.h>\n"),
];

/// Where makefiles of different years look, and what is there.
const ALIASES: [(&str, &str); 4] = [
    ("runtime/include/1_2", "../../include"),
    ("runtime/lib/x86_64", "../../lib"),
    ("lib/lnx64.o", "."),
    ("Vivado_HLS/include", "../include"),
];

/// All of these name the kit's folder.
const ROOT_VARIABLES: [&str; 8] = [
    "XILINX_SDX",
    "XILINX_SDACCEL",
    "XILINX_OPENCL",
    "XILINX_VITIS",
    "XILINX_XRT",
    "XILINX_VIVADO",
    "XILINX_HLS",
    "XILINX_VIVADO_HLS",
];

/// What a kit is made from.
#[derive(Debug)]
pub struct KitParts<'a> {
    /// The program that acts as each [`Tool`] when started under its name.
    pub program: PathBuf,
    /// The runtime's headers: each one's path under `include`, and its text.
    pub headers: &'a [(&'a str, &'a str)],
    pub hls_folders: Vec<PathBuf>,
    /// Has a `libOpenCL.so.1` to link with, for a machine with no ICD loader.
    pub driver_folder: Option<PathBuf>,
}

pub struct Kit {
    pub folder: PathBuf,
    hls_folders: Vec<PathBuf>,
}

impl Kit {
    /// Finds the kit that has these parts, or makes it.
    pub fn install(parts: KitParts) -> Result<Kit> {
        let cache = kernway_base::cache_folder().ok_or_else(|| Error::new("there is no home; set XDG_CACHE_HOME"))?;
        let files = files(&parts);
        let identity = blake3::hash(format!("{:?}{files:?}{ALIASES:?}{:?}", parts.program, tools::NAMES).as_bytes());
        let kits = cache.join("kits");
        let folder = kits.join(&identity.to_hex()[..16]);
        if !folder.is_dir() {
            // It is filled under another name, so that builds that start together see all of it or none.
            let filled = fs::create_dir_all(&kits).and_then(|()| {
                let staged = tempfile::tempdir_in(&kits)?;
                fill(staged.path(), &files, &parts.program)?;
                fs::rename(&staged, &folder).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })
            });
            let remedy = "set XDG_CACHE_HOME to another folder";
            filled.map_err(|cause| Error::new(format!("cannot write to {}: {cause}\n{remedy}", kits.display())))?;
        }
        Ok(Kit { folder, hls_folders: parts.hls_folders })
    }

    pub fn include_folders(&self) -> Vec<PathBuf> {
        [&[self.folder.join("include")], &self.hls_folders[..]].concat()
    }

    pub fn library_folder(&self) -> PathBuf {
        self.folder.join("lib")
    }

    /// Does for `command` what the vendor's `settings64.sh` does for a shell.
    pub fn introduce_to(&self, command: &mut Command) -> Result<()> {
        command.envs(ROOT_VARIABLES.map(|variable| (variable, &self.folder)));
        // They may have been found through a variable that now names the kit.
        if let Some(folder) = self.hls_folders.iter().find(|folder| folder.join("ap_int.h").is_file()) {
            command.env("KERNWAY_HLS_INCLUDE", folder);
        }
        // Many makefiles name the author's installation outright, so the compiler is also told directly.
        for (variable, first) in [
            ("PATH", vec![self.folder.join("bin")]),
            ("C_INCLUDE_PATH", self.include_folders()),
            ("CPLUS_INCLUDE_PATH", self.include_folders()),
            ("LIBRARY_PATH", vec![self.library_folder()]),
        ] {
            let inherited: Option<OsString> = env::var_os(variable).filter(|folders| !folders.is_empty());
            let folders = env::join_paths(first.into_iter().chain(inherited.iter().flat_map(env::split_paths)));
            command
                .env(variable, folders.map_err(|_| Error::new("the cache's path holds a colon; set XDG_CACHE_HOME"))?);
        }
        Ok(())
    }
}

/// Paths and contents. Of two with one path, the later wins.
fn files(parts: &KitParts) -> Vec<(String, String)> {
    let headers = HEADERS.iter().chain(parts.headers);
    let mut files: Vec<_> = headers.map(|(name, text)| (format!("include/{name}"), text.to_string())).collect();
    // The libraries are linker scripts. XRT's API is all in headers, over OpenCL.
    let fallback = parts.driver_folder.iter().map(|folder| format!("SEARCH_DIR(\"{}\")\n", folder.display()));
    let opencl = fallback.collect::<String>() + "INPUT(-l:libOpenCL.so.1)\n";
    let runtime = ["OpenCL", "xilinxopencl", "xrt_core", "xrt_coreutil", "xrt++"];
    files.extend(runtime.map(|name| (format!("lib/lib{name}.so"), opencl.clone())));
    files.push(("lib/libuuid.so".into(), "INPUT(AS_NEEDED(-l:libuuid.so.1))\n".into()));
    files.push(("lib/libsds_lib.so".into(), "/* sds_lib.h has it all. */\n".into()));
    files.push(("bin/xcpp".into(), "#!/bin/sh\nexec g++ \"$@\"\n".into()));
    for script in ["settings64.sh", "setup.sh"] {
        files.push((script.into(), "# `kernway project env` has set everything.\n".into()));
    }
    files
}

fn fill(folder: &Path, files: &[(String, String)], program: &Path) -> io::Result<()> {
    let prepared = |name: &str| {
        let path = folder.join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all).map(|()| path)
    };
    for (name, content) in files {
        fs::write(prepared(name)?, content)?;
    }
    fs::set_permissions(folder.join("bin/xcpp"), fs::Permissions::from_mode(0o755))?;
    for (name, _) in tools::NAMES {
        symlink(program, folder.join("bin").join(name))?;
    }
    for (name, target) in ALIASES {
        symlink(target, prepared(name)?)?;
    }
    Ok(())
}
