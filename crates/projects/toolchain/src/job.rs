//! What a compile and a link are given, and what they report.

use std::path::PathBuf;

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
