//! A build as a list of steps, which can be printed or carried out.

mod emulation;
mod execute;
mod host;
mod stamp;

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display};
use std::path::PathBuf;

use kernway_toolchain::{Compile, Link};

pub use execute::Progress;
pub(crate) use host::{HostBuild, HostToolchain, without_sds_options};

use crate::error::Place;
use crate::model::{Configuration, Project};
use crate::paths;

pub struct Plan {
    /// Holds all that the steps write.
    pub folder: PathBuf,
    /// A step waits for those whose outputs are among its inputs.
    pub steps: Vec<Step>,
    pub containers: Vec<PathBuf>,
    /// `None` if the project has only kernels.
    pub program: Option<PathBuf>,
    pub warnings: Vec<String>,
}

pub struct Step {
    /// Such as `compile src/host.cpp`.
    pub title: String,
    pub action: Action,
    /// What is known to be read before the step has run.
    pub inputs: Vec<PathBuf>,
    pub output: PathBuf,
    /// What asks for this step in the project's file.
    pub place: Place,
}

#[derive(Debug)]
pub enum Action {
    CompileKernel(Compile),
    LinkContainer(Link),
    /// A program and its arguments, started in the plan's folder with no shell. It may list the files that it read,
    /// as `gcc -MF` does.
    Command {
        line: Vec<OsString>,
        dependency_file: Option<PathBuf>,
    },
    Write(String),
}

impl Project {
    /// Where a configuration is built, under `root` or else in the project's folder.
    pub fn build_folder(&self, configuration: &Configuration, root: Option<PathBuf>) -> PathBuf {
        root.unwrap_or_else(|| self.folder.join(paths::BUILD_FOLDER)).join(paths::as_file_name(&configuration.name))
    }
}

impl Step {
    /// The shell command that does the same under `kernway project env`.
    pub fn command_line(&self) -> String {
        let mut line: Vec<OsString> = Vec::new();
        let mut add = |option: &str, value: &dyn AsRef<OsStr>| line.extend([option.into(), value.into()]);
        match &self.action {
            Action::Command { line, .. } => return shell_line(line),
            Action::Write(text) => {
                let (text, file) = (text.trim_end().into(), self.output.clone().into());
                return format!("echo {} > {}", shell_line(&[text]), shell_line(&[file]));
            }
            Action::CompileKernel(job) => {
                add("v++", &"-c");
                job.kernel.iter().for_each(|kernel| add("-k", kernel));
                job.include_folders.iter().for_each(|folder| add("-I", folder));
                job.defines.iter().for_each(|define| add("-D", define));
                add("-o", &job.output);
                line.extend(job.debug.then(|| "-g".into()));
                line.extend(job.sources.iter().map(OsString::from));
            }
            Action::LinkContainer(job) => {
                add("v++", &"-l");
                add("--platform", &job.platform);
                for it in &job.compute_units {
                    add("--nk", &format!("{}:{}:{}", it.kernel, it.count, it.names.join(".")).trim_end_matches(':'));
                }
                job.banks.iter().for_each(|it| add("--sp", &format!("{}.{}:{}", it.port.unit, it.port.name, it.bank)));
                for it in &job.streams {
                    let depth = it.depth.map(|depth| format!(":{depth}")).unwrap_or_default();
                    add("--sc", &format!("{}.{}:{}.{}{depth}", it.from.unit, it.from.name, it.to.unit, it.to.name));
                }
                add("-o", &job.output);
                line.extend(job.objects.iter().map(OsString::from));
            }
        }
        shell_line(&line)
    }
}

pub(crate) fn shell_line(words: &[OsString]) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    quoter.join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
}

impl Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.steps.iter().try_for_each(|it| writeln!(out, "# {}\n{}", it.title.escape_debug(), it.command_line()))
    }
}
