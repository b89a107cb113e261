//! The `kernway` command: arguments, numpy's files, and all that is printed.
//!
//! It must not know how a model is compiled or run. Inner crates are used only to describe files and to
//! describe and test this machine.
#![cfg_attr(not(feature = "compiler"), allow(dead_code, reason = "some helpers serve only `models`"))]

mod args;
mod commands;
mod dcld;
mod device_args;
mod launch;
mod link_args;
#[cfg(feature = "compiler")]
mod models;
mod slurm;
mod terminal;
mod trace;

use std::process::ExitCode;

use clap::Parser;

use crate::args::{Command, CommandLine};

fn main() -> ExitCode {
    if let Some(result) = commands::stand_in() {
        return exit_code(result);
    }
    let result = match dcld::command().unwrap_or_else(|| CommandLine::parse().command) {
        #[cfg(feature = "compiler")]
        Command::Model(command) => models::carry_out(*command),
        Command::Devices { network, json } => commands::devices(&network, json),
        Command::Serve(args) => commands::serve(args),
        Command::Worker(args) => commands::worker(&args),
        Command::Key(args) => commands::key(args),
        Command::Project(command) => return exit_code(commands::project(*command)),
        Command::Exec(args) => return exit_code(commands::exec(args)),
        Command::Icd(command) => commands::icd(&command),
        Command::Completions { shell } => commands::completions(shell),
        Command::Manuals { folder } => commands::manuals(&folder),
    };
    exit_code(result.map(|()| ExitCode::SUCCESS))
}

fn exit_code(result: anyhow::Result<ExitCode>) -> ExitCode {
    result.inspect_err(terminal::report).unwrap_or(ExitCode::FAILURE)
}
