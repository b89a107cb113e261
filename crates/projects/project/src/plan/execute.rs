//! Carrying out a plan: steps that are out of date, as many at once as do not wait for each other.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::{io, thread};

use kernway_toolchain::{Report, Toolchain};

use super::stamp::{self, Freshness};
use super::{Action, Plan, Step};
use crate::error::{Error, Result, cannot};
use crate::sources::EXCLUDE_ONE;
use crate::text;

/// What to do about a compiler's message.
const ADVICE: [(&str, &str); 4] = [
    ("multiple definition of `main'", EXCLUDE_ONE),
    ("undefined reference to `main'", "none of the host's sources defines `main`"),
    ("CL/cl.h: No such", "install the OpenCL headers: `apt install opencl-headers`"),
    ("CL/opencl.hpp: No such", "install OpenCL's C++ header: `apt install opencl-clhpp-headers`"),
];

pub enum Progress<'a> {
    /// The step is out of date, and has started.
    Started(&'a Step),
    /// A compiler's warnings.
    Messages(String),
}

enum Event<'a> {
    Progress(Progress<'a>),
    Ended(&'a Step, Result<()>),
}

impl Plan {
    /// After a failure no step starts, and those that are running are waited for.
    pub fn execute<'a>(
        &'a self,
        toolchain: &Toolchain,
        jobs: NonZeroUsize,
        mut tell: impl FnMut(Progress<'a>),
    ) -> Result<()> {
        let _lock = self.lock_folder()?;
        let worker = Worker { toolchain, fingerprint: toolchain.fingerprint(), folder: &self.folder };
        let mut waiting: Vec<_> = self.steps.iter().collect();
        let mut unbuilt: BTreeSet<_> = self.steps.iter().map(|step| &step.output).collect();
        let (sender, events) = mpsc::channel();
        let (mut running, mut outcome) = (0, Ok(()));
        thread::scope(|scope| {
            loop {
                while outcome.is_ok()
                    && running < jobs.get()
                    && let Some(at) = waiting.iter().position(|it| !it.inputs.iter().any(|it| unbuilt.contains(it)))
                {
                    let (step, sender, worker) = (waiting.remove(at), sender.clone(), &worker);
                    running += 1;
                    scope.spawn(move || {
                        let tell = |progress| drop(sender.send(Event::Progress(progress)));
                        // Were a panic to end the thread in silence, the build would wait for ever.
                        let result =
                            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| worker.update(step, tell)));
                        let _ = sender.send(Event::Ended(step, result.unwrap_or_else(|_| Err(Error::new("a bug")))));
                    });
                }
                match (running > 0).then(|| events.recv().ok()).flatten() {
                    Some(Event::Progress(progress)) => tell(progress),
                    Some(Event::Ended(step, result)) => {
                        running -= 1;
                        unbuilt.remove(&step.output);
                        let failure = |cause| failure_of(step, &cause);
                        outcome = outcome.and(result.map_err(failure));
                    }
                    None => return outcome,
                }
            }
        })
    }

    /// Another build of the same configuration waits until the file is closed.
    fn lock_folder(&self) -> Result<File> {
        let refusal = |cause: io::Error| {
            let folder = self.folder.display();
            Error::new(format!("cannot build in {folder}: {cause}\nname another folder with --build-dir"))
        };
        fs::create_dir_all(&self.folder).map_err(refusal)?;
        let marker = self.folder.join(".stamps");
        if !crate::paths::entries(&self.folder).is_empty() && !marker.is_dir() {
            return Err(refusal(io::Error::other("it holds files that Kernway did not make")));
        }
        fs::create_dir_all(&marker).map_err(refusal)?;
        let lock = File::create(marker.join("lock")).map_err(refusal)?;
        // Some network file systems have no locks.
        let _ = lock.lock();
        fs::write(self.folder.join(".gitignore"), "*\n").map_err(refusal)?;
        Ok(lock)
    }
}

struct Worker<'a> {
    toolchain: &'a Toolchain,
    fingerprint: String,
    folder: &'a Path,
}

impl Worker<'_> {
    fn update<'a>(&self, step: &'a Step, tell: impl Fn(Progress<'a>)) -> Result<()> {
        let uses_toolchain = matches!(step.action, Action::CompileKernel(_) | Action::LinkContainer(_));
        let freshness = Freshness::of(step, if uses_toolchain { &self.fingerprint } else { "" }, self.folder);
        if freshness.is_current() {
            return Ok(());
        }
        tell(Progress::Started(step));
        // A step that fails must not leave an older result to be taken for its own.
        let _ = fs::remove_file(&step.output);
        step.output.parent().map_or(Ok(()), fs::create_dir_all).map_err(cannot("write", &step.output))?;
        let report = match &step.action {
            Action::CompileKernel(job) => self.toolchain.compile(job).map_err(Error::new)?,
            Action::LinkContainer(job) => self.toolchain.link(job).map_err(Error::new)?,
            Action::Command { line, dependency_file } => self.command(line, dependency_file.as_deref())?,
            Action::Write(content) => text::write(&step.output, content).map(|()| Report::default())?,
        };
        if !report.messages.trim().is_empty() {
            tell(Progress::Messages(report.messages));
        }
        freshness.record(report.inputs)
    }

    fn command(&self, line: &[OsString], dependency_file: Option<&Path>) -> Result<Report> {
        let (program, arguments) = line.split_first().ok_or_else(|| Error::new("the command is empty"))?;
        let name = program.display();
        let output = Command::new(program).args(arguments).current_dir(self.folder).stdin(Stdio::null()).output();
        let output = output.map_err(|cause| {
            Error::new(format!(
                "cannot start {name}: {cause}\ninstall it; on Debian, `apt install g++` brings the compilers"
            ))
        })?;
        let messages = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if !output.status.success() {
            let advice = ADVICE.iter().find(|(sign, _)| messages.contains(sign));
            let ending = advice.map_or_else(|| format!("{name} ended with {}", output.status), |it| it.1.to_owned());
            return Err(Error::new(format!("{messages}{ending}")));
        }
        let rule = dependency_file.map(|file| fs::read(file).map_err(cannot("read", file))).transpose()?;
        let inputs = stamp::prerequisites(&String::from_utf8_lossy(&rule.unwrap_or_default()));
        Ok(Report { inputs: inputs.iter().map(|input| self.folder.join(input)).collect(), messages })
    }
}

fn failure_of(step: &Step, cause: &Error) -> Error {
    let cause = cause.to_string();
    // The toolchain's own heading says the same as the step's title.
    let details = cause.split_once('\n').filter(|(heading, _)| heading.starts_with("cannot compile "));
    step.place.error(format!("cannot {}\n{}", step.title, details.map_or(&*cause, |(_, details)| details)))
}
