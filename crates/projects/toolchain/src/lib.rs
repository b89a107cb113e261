//! Compiles accelerator kernels, and links them into a container for emulation.
//!
//! It does the work of the vendor's `xocc -c` and `xocc -l`. It knows nothing of project files, command lines or
//! config files, and leaves it to its callers to decide whether a step is up to date.
//!
//! `native/` holds the C++ that goes with it: the headers that kernels include, and the runtime that runs them.

mod arbitrary_precision;
mod compile;
mod error;
mod hls;
mod host;
mod job;
mod library;
mod link;
mod object;
mod opencl;
mod source;
mod support;

use std::path::{Path, PathBuf};

pub use error::Error;
pub use job::*;

/// The host's compilers and the HLS headers.
#[derive(Clone, Debug, Default)]
pub struct Toolchain {
    /// A folder with `ap_int.h` that the user named. Else `KERNWAY_HLS_INCLUDE`, a Vitis install and `hls4ml` are tried.
    pub hls_include: Option<PathBuf>,
}

/// One line of `kernway doctor`.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub name: &'static str,
    /// Where it is, or how to get it.
    pub found: Result<PathBuf, String>,
}

impl Toolchain {
    /// Compiles one kernel to an `.xo` file.
    pub fn compile(&self, job: &Compile) -> Result<Report, Error> {
        compile::compile(self, job)
    }

    /// Links `.xo` files into a container.
    pub fn link(&self, job: &Link) -> Result<Report, Error> {
        link::link(job)
    }

    /// The folders of `hls_stream.h`, `ap_int.h` and their kin, in search order, for host programs.
    pub fn include_folders(&self) -> Result<Vec<PathBuf>, Error> {
        let support = support::Support::install()?;
        Ok(vec![support.include_folder(), self.arbitrary_precision_folder(&support)?])
    }

    /// What compiling kernels needs, and whether it is here.
    pub fn requirements(&self) -> Vec<Requirement> {
        let headers = arbitrary_precision::find(self.hls_include.as_deref()).map_err(|error| error.to_string());
        let headers = headers.and_then(|found| found.ok_or_else(|| arbitrary_precision::REMEDY.to_owned()));
        vec![
            Requirement { name: "C++ compiler", found: host::find_compiler().map_err(|error| error.to_string()) },
            Requirement { name: "OpenCL C checker", found: host::find_clang().ok_or(host::NO_CLANG.to_owned()) },
            Requirement { name: "ap_int.h", found: headers },
        ]
    }

    /// Changes whenever the same job would give another output: with the compilers, or with Kernway's headers.
    /// It starts no compiler.
    pub fn fingerprint(&self) -> String {
        let headers = arbitrary_precision::find(self.hls_include.as_deref()).ok().flatten();
        let files = [host::find_compiler().ok(), host::find_clang(), headers.map(|folder| folder.join("ap_int.h"))];
        let stamps: Vec<_> = files.iter().flatten().map(|file| host::stamp(file)).collect();
        format!("{} {} {}", env!("CARGO_PKG_VERSION"), support::digest(), host::digest(stamps))
    }

    /// The folder of `ap_int.h`, or of a header of that name which says how to get it.
    fn arbitrary_precision_folder(&self, support: &support::Support) -> Result<PathBuf, Error> {
        Ok(arbitrary_precision::find(self.hls_include.as_deref())?.unwrap_or_else(|| support.folder("missing")))
    }
}

/// Whether a kernel's source is Verilog, VHDL or a packaged IP, which [`Toolchain::compile`] refuses.
pub fn is_rtl(source: &Path) -> bool {
    source::Dialect::has_extension(source, &["v", "sv", "vhd", "vhdl", "xci"])
}
