//! This program under the name of one of the vendor's, as `project env` puts it on the `PATH`.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use kernway_project::Tool;

use crate::terminal;

/// `None` if this program was started under any other name.
pub fn stand_in() -> Option<Result<ExitCode>> {
    let name = PathBuf::from(env::args_os().next()?);
    let tool = Tool::named(&name)?;
    Some(act_as(tool).with_context(|| format!("Kernway's {} failed", name.file_name().unwrap_or_default().display())))
}

fn act_as(tool: Tool) -> Result<ExitCode> {
    let arguments = env::args_os().skip(1).map(|it| it.into_string().map_err(|it| anyhow!("{it:?} is not UTF-8")));
    let outcome = tool.run(&arguments.collect::<Result<Vec<_>>>()?)?;
    terminal::log(&outcome.messages);
    outcome.notes.iter().for_each(terminal::note);
    terminal::print(outcome.output)?;
    Ok(ExitCode::SUCCESS)
}
