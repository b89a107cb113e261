//! `exec`: any OpenCL program, on the devices of the nodes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Args;

use crate::launch;
use crate::link_args::{LinkArgs, NodeArgs};
use crate::trace::TraceOutputs;

#[derive(Args)]
pub struct ExecArgs {
    #[command(flatten)]
    nodes: NodeArgs,
    #[command(flatten)]
    link: LinkArgs,
    /// Record calls, transfers and kernels as a timeline that Perfetto opens, and print a summary
    #[arg(long, value_name = "T.json")]
    trace: Option<PathBuf>,
    /// Record them as one HTML page
    #[arg(long, value_name = "R.html")]
    report: Option<PathBuf>,
    /// Record them as tables in the style of SDx's profile summary
    #[arg(long, value_name = "S.csv")]
    profile_summary: Option<PathBuf>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn exec(args: ExecArgs) -> Result<ExitCode> {
    let mut program = Command::new(&args.command[0]);
    program.args(&args.command[1..]);
    let trace = TraceOutputs { timeline: args.trace, profile_summary: args.profile_summary, report: args.report };
    launch::run(program, &launch::Options { nodes: args.nodes, link: args.link, device: None, trace })
        .map(launch::pass_on)
}
