//! Compiles accelerator kernels, and links them into a container for emulation.
//!
//! It does the work of the vendor's `xocc -c` and `xocc -l`. It knows nothing of project files, command lines or
//! config files, and leaves it to its callers to decide whether a step is up to date.

use std::path::{Path, PathBuf};

/// The host's compilers and the HLS headers.
#[derive(Clone, Debug, Default)]
pub struct Toolchain {
    /// A folder with `ap_int.h` that the user named. Else `KERNWAY_HLS_INCLUDE`, a Vitis install and `hls4ml` are tried.
    pub hls_include: Option<PathBuf>,
}

/// What `xocc -c` is given.
#[derive(Clone, Debug, Default)]
pub struct Compile {
    /// Without a name, every kernel of an OpenCL C source is compiled.
    pub kernel: Option<String>,
    pub sources: Vec<PathBuf>,
    pub include_folders: Vec<PathBuf>,
    /// `NAME` or `NAME=VALUE`.
    pub defines: Vec<String>,
    pub debug: bool,
    /// The `.xo` file.
    pub output: PathBuf,
}

/// What `xocc -l` is given.
#[derive(Clone, Debug, Default)]
pub struct Link {
    pub objects: Vec<PathBuf>,
    /// The board's name, such as `xilinx_u200_xdma_201830_2`.
    pub platform: String,
    /// A kernel that is not listed gets one unit, `KERNEL_1`.
    pub compute_units: Vec<ComputeUnits>,
    pub banks: Vec<BankConnection>,
    pub streams: Vec<StreamConnection>,
    /// The `.xclbin` file.
    pub output: PathBuf,
}

/// `--nk KERNEL:COUNT:NAME.NAME`. Units beyond `names` are called `KERNEL_N`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ComputeUnits {
    pub kernel: String,
    pub count: usize,
    pub names: Vec<String>,
}

/// `UNIT.PORT`, where the port is an argument's name or an interface such as `m_axi_gmem0`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Port {
    pub unit: String,
    pub name: String,
}

/// `--sp UNIT.PORT:BANK`, with the bank as written: `bank0`, `DDR[1]`, `HBM[0:3]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BankConnection {
    pub port: Port,
    pub bank: String,
}

/// `--sc UNIT.PORT:UNIT.PORT[:DEPTH]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StreamConnection {
    pub from: Port,
    pub to: Port,
    pub depth: Option<u32>,
}

/// What a step did besides writing its output.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Every file that it read, except the system's headers and Kernway's own.
    pub inputs: Vec<PathBuf>,
    /// Warnings, ready to print.
    pub messages: String,
}

/// One line of `kernway doctor`.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub name: &'static str,
    /// Where it is, or how to get it.
    pub found: Result<PathBuf, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this build of Kernway cannot compile kernels for {0}")]
    Unsupported(PathBuf),
}

impl Toolchain {
    /// Compiles one kernel to an `.xo` file.
    pub fn compile(&self, job: &Compile) -> Result<Report, Error> {
        Err(Error::Unsupported(job.output.clone()))
    }

    /// Links `.xo` files into a container.
    pub fn link(&self, job: &Link) -> Result<Report, Error> {
        Err(Error::Unsupported(job.output.clone()))
    }

    /// The folders of `hls_stream.h`, `ap_int.h` and their kin, in search order, for host programs.
    pub fn include_folders(&self) -> Result<Vec<PathBuf>, Error> {
        Ok(self.hls_include.iter().cloned().collect())
    }

    /// What compiling kernels needs, and whether it is here.
    pub fn requirements(&self) -> Vec<Requirement> {
        Vec::new()
    }

    /// Changes whenever the same job would give another output: with the compilers, or with Kernway's headers.
    /// It starts no compiler.
    pub fn fingerprint(&self) -> String {
        String::new()
    }
}

/// Whether a kernel's source is Verilog, VHDL or a packaged IP, which [`Toolchain::compile`] refuses.
pub fn is_rtl(source: &Path) -> bool {
    let extension = source.extension().unwrap_or_default();
    ["v", "sv", "vhd", "vhdl", "xci"].iter().any(|rtl| extension.eq_ignore_ascii_case(rtl))
}
