//! Manual pages and shell completions, made from the command line's own description.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::CommandLine;
use crate::terminal;

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut for_users(), "kernway", &mut script);
    terminal::print(String::from_utf8(script)?)
}

/// One page for each command, such as `kernway-project-run.1`.
pub fn manuals(folder: &Path) -> Result<()> {
    let written = fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(for_users(), folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))
}

/// Without the hidden commands, which completions would offer.
fn for_users() -> clap::Command {
    let whole = CommandLine::command();
    let top = clap::Command::new("kernway").version(env!("CARGO_PKG_VERSION")).subcommand_required(true);
    top.about(whole.get_about().cloned().unwrap_or_default())
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}
