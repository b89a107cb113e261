//! One model for every kind of project. Its fields are also the keys of `kernway.toml`.
//!
//! Paths are text, relative to [`Project::folder`] unless they are absolute, and [`Project::resolve`] finds their
//! files. Only the sources of kernels and accelerators keep the vendor file's spelling.

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use kernway_container::{Processor, Target};
use serde::{Deserialize, Serialize};

use crate::error::{Place, Result};
use crate::paths;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Project {
    pub name: String,
    pub kind: Kind,
    /// The board's name, such as `zcu102`.
    pub platform: String,
    /// The project's folder on its author's machine.
    pub location: Option<String>,
    pub board: Board,
    pub configurations: Vec<Configuration>,
    /// The file that was opened.
    #[serde(skip)]
    pub file: PathBuf,
    /// That file's folder, as an absolute path.
    #[serde(skip)]
    pub folder: PathBuf,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// SDAccel, and SDSoC's OpenCL flow: containers and a host, built with `xocc`.
    Sdaccel,
    /// Containers and a host, built with `v++`.
    #[default]
    Vitis,
    /// One C or C++ program with accelerated functions, built with `sds++`.
    Sdsoc,
    Software,
}

impl Kind {
    pub fn has_containers(self) -> bool {
        matches!(self, Kind::Sdaccel | Kind::Vitis)
    }
}

/// What the file says of the platform, as it says it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Board {
    /// The `.xpfm` file, usually on the author's machine.
    pub file: Option<String>,
    /// `platformUID`
    pub uid: Option<String>,
    /// `sysConfig`
    pub system_configuration: Option<String>,
    pub os: Option<String>,
    pub cpu: Option<String>,
    pub cpu_instance: Option<String>,
    pub sysroot: Option<String>,
    pub linux_image: Option<String>,
    pub root_file_system: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Configuration {
    pub name: String,
    pub target: Target,
    /// `kernelDebug`
    pub kernel_debug: bool,
    /// `hardwareOptimizationLevel` as `--optimize` takes it: `quick`, `0` to `3`, `s`.
    pub optimization: Option<String>,
    /// The vendor's id for the host's compilers, such as `com.xilinx.sdx.sdsoc.opencl.toolchain.aarch64`.
    pub toolchain: Option<String>,
    /// `gensdcard` or `generateSdCard`
    pub sd_card: Option<bool>,
    /// `genbitstream`
    pub bitstream: Option<bool>,
    /// `dmclkid`
    pub data_motion_clock: Option<u32>,
    /// `insertapm`
    pub performance_monitor: bool,
    /// `enableHwSwTrace`
    pub trace_hardware: bool,
    /// `traceApplication`
    pub trace_application: bool,
    /// `estimateSpeedup`
    pub estimate_speedup: bool,
    /// `xocc` or `v++` arguments for every kernel.
    pub kernel_options: Vec<String>,
    /// `xocc` or `v++` arguments for every container.
    pub link_options: Vec<String>,
    /// The file's other build options, by their names there.
    pub other: BTreeMap<String, String>,
    pub host: Host,
    pub containers: Vec<Container>,
    pub accelerators: Vec<Accelerator>,
    #[serde(skip)]
    pub place: Place,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    /// The host's own project, in a Vitis system.
    pub folder: Option<String>,
    /// Files and folders. With none, `src` and `libs` in the host's folder.
    pub sources: Option<Vec<String>>,
    /// Files, folders and patterns that are not compiled.
    pub exclude: Vec<String>,
    pub include_folders: Vec<String>,
    pub defines: Vec<String>,
    pub compile_options: Vec<String>,
    pub library_folders: Vec<String>,
    pub libraries: Vec<String>,
    pub link_options: Vec<String>,
    pub arguments: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Container {
    pub name: String,
    /// `xocc` or `v++` arguments for its link.
    pub options: Vec<String>,
    pub kernels: Vec<Kernel>,
    #[serde(skip)]
    pub place: Place,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kernel {
    pub name: String,
    /// As the file spells it, relative to `folder`. Empty if the kernel's own project is missing.
    pub source: String,
    /// The kernel's own project, in a Vitis system.
    pub folder: Option<String>,
    /// `maxMemoryPorts`
    pub max_memory_ports: bool,
    /// `xocc` or `v++` arguments for its compile.
    pub options: Vec<String>,
    /// With none, the kernel has one, `NAME_1`.
    pub compute_units: Vec<ComputeUnit>,
    #[serde(skip)]
    pub place: Place,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ComputeUnit {
    pub name: String,
    pub slr: Option<String>,
    /// For an argument's name, its bank.
    pub memory: BTreeMap<String, String>,
}

/// A function that SDSoC moves into hardware.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Accelerator {
    pub name: String,
    /// As the file spells it, relative to the host's folder.
    pub source: String,
    /// `clkid`
    pub clock: Option<u32>,
    #[serde(skip)]
    pub place: Place,
}

impl Project {
    /// The configuration with this name. Without a name, the first of those best suited to emulation.
    pub fn configuration(&self, name: Option<&str>) -> Result<&Configuration> {
        let all = &self.configurations;
        let unfitness = |it: &&Configuration| {
            let has_kernels = it.containers.iter().any(|container| !container.kernels.is_empty());
            (!has_kernels, it.target != Target::SoftwareEmulation)
        };
        let found = match name {
            Some(name) => (all.iter().find(|it| it.name == name))
                .or_else(|| all.iter().find(|it| it.name.eq_ignore_ascii_case(name))),
            None => all.iter().min_by_key(unfitness),
        };
        found.ok_or_else(|| {
            let names: Vec<_> = all.iter().map(|it| it.name.as_str()).collect();
            Place::whole(&self.file).error(match name {
                Some(name) if !all.is_empty() => {
                    format!("there is no configuration {name:?}\nchoose one of: {}", names.join(", "))
                }
                _ => "the project has no configuration".to_owned(),
            })
        })
    }

    /// The file that a path of the model means on this machine, whether or not it exists.
    pub fn resolve(&self, path: &str) -> PathBuf {
        paths::resolve(&self.folder, self.location.as_deref(), path)
    }

    /// The same for a path relative to a member project's `folder`.
    pub fn resolve_in(&self, folder: Option<&str>, path: &str) -> PathBuf {
        paths::resolve(&self.resolve(folder.unwrap_or(".")), self.location.as_deref(), path)
    }

    /// Judged by the toolchain, then the processor's settings, then the board's name.
    pub fn processor(&self, configuration: &Configuration) -> Processor {
        const SIGNS: [(Processor, &[&str]); 3] = [
            (Processor::X86_64, &["x86"]),
            (Processor::Aarch64, &["aarch64", "a53", "a72"]),
            (Processor::Arm32, &["aarch32", "armv7", "cortexa9", "cortex-a9", "a9_"]),
        ];
        let Board { cpu_instance, cpu, system_configuration, uid, .. } = &self.board;
        let settings = [&configuration.toolchain, cpu_instance, cpu, system_configuration, uid];
        let mut clues = settings.into_iter().flatten().chain([&self.platform]).map(|clue| clue.to_ascii_lowercase());
        let named = clues.find_map(|clue| {
            let signed = SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| clue.contains(sign)));
            signed.map(|(processor, _)| *processor).or_else(|| Processor::on_board(&clue))
        });
        // SDSoC has only Zynq boards, and the 64-bit ones always name their processor.
        let unnamed = if self.kind == Kind::Sdsoc { Processor::Arm32 } else { Processor::X86_64 };
        named.unwrap_or(unnamed)
    }
}

impl Configuration {
    /// The setting that asks for a trace, by the vendor's name.
    pub fn trace_setting(&self) -> Option<&'static str> {
        let settings = [
            (self.trace_hardware, "enableHwSwTrace"),
            (self.trace_application, "traceApplication"),
            (self.performance_monitor, "insertapm"),
        ];
        settings.into_iter().find_map(|(on, name)| on.then_some(name))
    }
}

/// A platform's name, from its name or the path of its `.xpfm` file.
pub fn board_name(platform: &str) -> &str {
    let file = platform.trim_end_matches(['/', '\\']).rsplit(['/', '\\']).next().unwrap_or_default();
    file.rsplit_once('.').filter(|(_, end)| end.eq_ignore_ascii_case("xpfm")).map_or(file, |(stem, _)| stem)
}
