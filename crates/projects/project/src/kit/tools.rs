//! Stand-ins for the vendor's programs that makefiles call.

use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use kernway_base::{Durability, write_atomically};
use kernway_toolchain::{Compile, Link, Report, Toolchain};
use serde_json::json;

use crate::error::{Error, Result, cannot};
use crate::flags::{Flags, Mode};
use crate::model::{Target, board_name};
use crate::plan::without_sds_options;
use crate::{paths, text};

pub const NAMES: [(&str, Tool); 10] = [
    ("xocc", Tool::KernelCompiler),
    ("v++", Tool::KernelCompiler),
    ("emconfigutil", Tool::Emconfigutil),
    ("platforminfo", Tool::Platforminfo),
    ("sds++", Tool::Sds("g++")),
    ("sdscc", Tool::Sds("gcc")),
    ("sdx_analyze", Tool::Analyzer),
    ("perf_analyze", Tool::Analyzer),
    ("vitis_analyzer", Tool::Analyzer),
    ("vivado", Tool::Vivado),
];

const USAGE: &str = "Kernway's stand-in for xocc and v++. It builds for emulation, whatever the target.
  -c -k KERNEL [-I FOLDER] [-D MACRO] [-g] -o OUT.xo SOURCE...
  -l --platform BOARD [--nk K:N] [--sp UNIT.PORT:BANK] [--sc UNIT.PORT:UNIT.PORT] -o OUT.xclbin IN.xo...
  -p IN.xclbin -o OUT.xclbin
  --config FILE holds more options. Those that shape only hardware are taken, and have no effect.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    KernelCompiler,
    Emconfigutil,
    Platforminfo,
    /// With the compiler that takes its place.
    Sds(&'static str),
    Analyzer,
    Vivado,
}

/// What a tool has to say.
#[derive(Default)]
pub struct Outcome {
    pub output: String,
    pub notes: Vec<String>,
    /// Compilers' warnings.
    pub messages: String,
}

impl Tool {
    /// The tool that a program of this name stands in for.
    pub fn named(program: &Path) -> Option<Tool> {
        NAMES.into_iter().find(|(name, _)| *name == paths::file_name(program)).map(|(_, tool)| tool)
    }

    pub fn run(self, arguments: &[String]) -> Result<Outcome> {
        let print = |output: String| Outcome { output, ..Outcome::default() };
        match self {
            Tool::KernelCompiler => {
                let mut flags = Flags::default();
                flags.parse(arguments, &|path| path.into())?;
                match flags.mode {
                    Some(Mode::Version) => Ok(print(format!("v++ v2022.1 (Kernway {})", env!("CARGO_PKG_VERSION")))),
                    Some(Mode::Help) => Ok(print(USAGE.to_owned())),
                    _ => build(flags),
                }
            }
            Tool::Emconfigutil => emconfigutil(arguments).map(|()| Outcome::default()),
            // No processor is named, so makefiles build the host for this machine.
            Tool::Platforminfo => {
                let platform = value_of(arguments, &["-p", "--platform"]).or(arguments.last().map(String::as_str));
                Ok(print(format!("Platform: {}\nFPGA Family: emulated", board_name(platform.unwrap_or_default()))))
            }
            Tool::Sds(compiler) => {
                let mut command = Command::new(compiler);
                let cause =
                    command.args(["-D__SDSCC__", "-funsigned-char"]).args(without_sds_options(arguments)).exec();
                Err(cannot("start", Path::new(compiler))(cause))
            }
            Tool::Analyzer => {
                let note = "Kernway writes a traced run's report itself, when `kernway project env` ends".to_owned();
                Ok(Outcome { notes: vec![note], ..Outcome::default() })
            }
            Tool::Vivado => Err(Error::new(
                "this makefile needs Vivado, as RTL kernels do, and Kernway cannot emulate those\n\
                 give the kernel a model in OpenCL C or HLS C++",
            )),
        }
    }
}

/// With no mode, sources are compiled and linked in one go.
fn build(flags: Flags) -> Result<Outcome> {
    let compile = flags.compile_job(None);
    let Flags { mode, target, inputs, output, package_folder, link, warnings, .. } = flags;
    if inputs.is_empty() {
        return Err(Error::new("no input file was named\n--help lists the options"));
    }
    if let Some(missing) = inputs.iter().find(|input| !input.is_file()) {
        return Err(Error::new(format!("the input {} does not exist", missing.display())));
    }
    let output = output.unwrap_or_else(|| if mode == Some(Mode::Compile) { "a.xo" } else { "a.xclbin" }.into());
    if mode != Some(Mode::Package) && inputs.iter().any(|input| input.canonicalize().ok() == output.canonicalize().ok())
    {
        return Err(Error::new(format!("the output {} is also an input; name another file", output.display())));
    }
    for folder in output.parent().into_iter().chain(package_folder.as_deref()) {
        fs::create_dir_all(folder).map_err(cannot("make", folder))?;
    }

    let toolchain = Toolchain::default();
    let mut outcome = Outcome { notes: warnings, ..Outcome::default() };
    let mut keep = |report: Result<Report, kernway_toolchain::Error>| {
        report.map(|report| outcome.messages += &report.messages).map_err(Error::new)
    };
    // Makefiles pass all of a rule's prerequisites, headers included.
    let inputs = inputs.into_iter().filter(|input| !paths::has_extension(input, &["h", "hh", "hpp", "hxx"]));
    let (mut objects, sources): (Vec<_>, Vec<_>) = inputs.partition(|input| paths::has_extension(input, &["xo"]));
    match mode {
        Some(Mode::Package) => package(&sources, &output)?,
        Some(Mode::Compile) => keep(toolchain.compile(&Compile { sources, output, ..compile }))?,
        _ => {
            let scratch = tempfile::tempdir().map_err(cannot("make", Path::new("a temporary folder")))?;
            if !sources.is_empty() {
                let object = scratch.path().join("kernels.xo");
                keep(toolchain.compile(&Compile { sources, output: object.clone(), ..compile }))?;
                objects.push(object);
            }
            keep(toolchain.link(&Link { objects, output: output.clone(), ..link }))?;
            if let Some(target) = target.filter(|&target| target != Target::SoftwareEmulation) {
                let (file, target) = (output.display(), target.name());
                outcome
                    .notes
                    .push(format!("the target is {target}, but {file} is built for emulation: it is no bitstream"));
            }
        }
    }
    Ok(outcome)
}

/// An emulation container needs nothing added.
fn package(inputs: &[PathBuf], output: &Path) -> Result<()> {
    let input = inputs.iter().find(|input| paths::has_extension(input, &["xclbin", "xsa"]));
    let input = input.ok_or_else(|| Error::new("--package needs the .xclbin file that --link made"))?;
    let mut linked = fs::File::open(input).map_err(cannot("read", input))?;
    let copied = write_atomically(output, Durability::Buffered, |file| io::copy(&mut linked, file));
    copied.map(drop).map_err(cannot("write", output))
}

fn emconfigutil(arguments: &[String]) -> Result<()> {
    let platform = value_of(arguments, &["-f", "--platform", "--xdevice"]);
    let platform = platform.ok_or_else(|| Error::new("name the board with --platform"))?;
    let boards = value_of(arguments, &["--nd"]).unwrap_or("1");
    boards.parse::<u16>().map_err(|_| Error::new(format!("--nd is {boards:?}, and must be a number of boards")))?;
    let settings = json!({
        "Comment": "Written by Kernway's emconfigutil",
        "Version": { "FileVersion": "2.0" },
        "Platform": { "Boards": [{ "Devices": [{ "Name": board_name(platform) }], "NumBoards": boards }] },
    });
    let folder = Path::new(value_of(arguments, &["--od"]).unwrap_or("."));
    text::write(&folder.join("emconfig.json"), &format!("{settings:#}\n"))
}

/// From `NAME VALUE` or `NAME=VALUE`.
fn value_of<'a>(arguments: &'a [String], names: &[&str]) -> Option<&'a str> {
    arguments.iter().enumerate().find_map(|(at, argument)| match argument.split_once('=') {
        Some((name, value)) => names.contains(&name).then_some(value),
        None => arguments.get(at + 1).filter(|_| names.contains(&argument.as_str())).map(String::as_str),
    })
}
