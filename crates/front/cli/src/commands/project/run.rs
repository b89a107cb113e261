//! `project run` and `project env`: programs on an emulated board.

use std::ffi::OsString;
use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result, ensure};
use clap::Args;
use kernway_project::{BUILD_FOLDER, Project, board_name};
use kernway_toolchain::Toolchain;

use super::build::{Build, BuildOptions};
use super::{hardware, install_kit};
use crate::launch::{self, OpenClDevice};
use crate::link_args::{LinkArgs, NodeArgs};
use crate::terminal;
use crate::trace::TraceOutputs;

/// The device's name when nothing gives one.
const UNNAMED_BOARD: &str = "xilinx_u200_gen3x16_xdma_2_202110_1";

/// How many of the files that a program wrote are named.
const MAX_LISTED: usize = 20;

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    options: BuildOptions,
    #[command(flatten)]
    board: BoardArgs,
    /// The program's arguments [default: the project's, or else the containers' paths]
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct EnvArgs {
    /// The emulated board's name [default: the makefile's PLATFORM or DEVICE]
    #[arg(long, value_name = "NAME")]
    platform: Option<String>,
    #[command(flatten)]
    board: BoardArgs,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
struct BoardArgs {
    /// Where OpenCL C kernels run: cpu, opencl:N or HOST:PORT/opencl:N [default: the first OpenCL device]
    #[arg(long, value_name = "D")]
    device: Option<OpenClDevice>,
    #[command(flatten)]
    nodes: NodeArgs,
    #[command(flatten)]
    link: LinkArgs,
    /// Write a timeline, a profile summary and an HTML report; the timeline to this file, if one is named
    #[arg(long, value_name = "T.json")]
    trace: Option<Option<PathBuf>>,
    /// Trace, and write the HTML report to this file
    #[arg(long, value_name = "R.html")]
    report: Option<PathBuf>,
}

pub fn run(mut args: RunArgs) -> Result<ExitCode> {
    ensure!(
        !args.options.project.json,
        "`project run` has no --json, as its output is the program's own\n`kernway project build --json` describes the build"
    );
    // In `run --trace PATH`, the path is the project's.
    if let Some(named) = &mut args.board.trace
        && args.options.project.path.is_none()
    {
        args.options.project.path = named.take_if(|path| Project::may_be_at(path));
    }
    if args.options.hardware.real_target().is_some() {
        if args.board.asks_for_trace() || args.board.device.is_some() {
            terminal::note("--device, --trace and --report are for emulation; the vendor's runtime reads xrt.ini");
        }
        return hardware::run(&args.options, &args.arguments);
    }
    let project = args.options.open()?;
    let build = Build::plan(&project, &args.options)?;
    build.execute()?;
    let (mut program, start) = project.stage(build.configuration, &build.plan, &args.arguments)?;

    let status = if project.kind.has_containers() {
        build.kit.introduce_to(&mut program)?;
        args.board.launch(program, &project.platform, start.trace_reason.as_deref(), &build.plan.folder)?
    } else {
        if args.board.asks_for_trace() || start.trace_reason.is_some() {
            terminal::note("there is no trace: a native program makes no OpenCL calls");
        }
        launch::supervise(program)?
    };
    let results = start.results();
    if !results.files.is_empty() {
        terminal::note(format!("the program's files are in {}: {}", start.folder.display(), list(&results.files)));
    }
    if !results.changed_copies.is_empty() {
        let copies = list(&results.changed_copies);
        terminal::note(format!(
            "it wrote over its copy of {copies}; yours is unchanged, and the next run copies it again"
        ));
    }
    Ok(launch::pass_on(status))
}

fn list(names: &[String]) -> String {
    match names.split_at_checked(MAX_LISTED) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

pub fn env(args: EnvArgs) -> Result<ExitCode> {
    let kit = install_kit(&Toolchain::default())?;
    let board = args.platform.or_else(|| kernway_project::board_of(&args.command, &kit)).unwrap_or_default();
    let mut program = Command::new(&args.command[0]);
    kit.introduce_to(program.args(&args.command[1..]))?;
    let reason = kernway_project::trace_file(Path::new("."))?.map(|file| file.display().to_string());
    args.board.launch(program, board_name(&board), reason.as_deref(), Path::new(BUILD_FOLDER)).map(launch::pass_on)
}

impl BoardArgs {
    fn asks_for_trace(&self) -> bool {
        self.trace.is_some() || self.report.is_some()
    }

    /// `reason` is the user's setting that asks for a trace. Trace files that were not named go in `folder`.
    fn launch(self, mut program: Command, board: &str, reason: Option<&str>, folder: &Path) -> Result<ExitStatus> {
        program.env("KERNWAY_BOARD", if board.is_empty() { UNNAMED_BOARD } else { board });
        let mut trace = TraceOutputs::default();
        if self.asks_for_trace() || reason.is_some() {
            fs::create_dir_all(folder).with_context(|| format!("cannot make {} for the trace", folder.display()))?;
            let file = |named: Option<PathBuf>, usual| path::absolute(named.unwrap_or_else(|| folder.join(usual)));
            trace.timeline = Some(file(self.trace.flatten(), "timeline_trace.json")?);
            trace.profile_summary = Some(file(None, "profile_summary.csv")?);
            trace.report = Some(file(self.report, "profile_report.html")?);
        }
        if let Some(reason) = reason {
            terminal::note(format!("tracing, as {reason} asks"));
        }
        launch::run(program, &launch::Options { nodes: self.nodes, link: self.link, device: self.device, trace })
    }
}
