//! What is made of a traced program's records: a timeline, a summary, the vendor's CSV and a report.
//!
//! The records are read once for each of these and never held, so a long run needs little memory.

mod lanes;
mod profile_summary;
mod report;
mod summary;
mod text;
mod timeline;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use kernway_base::{Durability, TraceEvent, write_atomically};
use tempfile::TempDir;

use crate::{launch, terminal};
use summary::Summary;

/// The files to write. Their folders must exist.
#[derive(Clone, Default)]
pub struct TraceOutputs {
    /// JSON that Perfetto opens.
    pub timeline: Option<PathBuf>,
    /// The vendor-style profile summary, as CSV.
    pub profile_summary: Option<PathBuf>,
    /// One self-contained HTML page.
    pub report: Option<PathBuf>,
}

type Writer = fn(&Path, &Summary, &mut dyn Write) -> io::Result<()>;

/// The records of one program and of all that it starts.
pub struct Recording {
    folder: TempDir,
    outputs: Vec<(PathBuf, Writer)>,
}

impl Recording {
    /// Has `program` traced if any output is named. One that cannot be written is refused now, not after a long run.
    pub fn start(outputs: &TraceOutputs, program: &mut Command) -> Result<Option<Recording>> {
        let writers: [(_, Writer); 3] = [
            (&outputs.timeline, timeline::write),
            (&outputs.profile_summary, |_, summary, out| profile_summary::write(summary, out)),
            (&outputs.report, report::write),
        ];
        let outputs: Vec<_> = writers.into_iter().filter_map(|(path, writer)| Some((path.clone()?, writer))).collect();
        if outputs.is_empty() {
            return Ok(None);
        }
        for (path, _) in &outputs {
            check_output(path, program).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let folder = launch::private_folder("kernway-trace-")?;
        program.env(kernway_tracer::FOLDER_VARIABLE, folder.path());
        Ok(Some(Recording { folder, outputs }))
    }

    pub fn finish(self) -> Result<()> {
        let records = self.folder.path();
        let summary = Summary::of(records).context("cannot read the program's trace")?;
        // With standard error closed, the files are still wanted.
        let _ = io::stderr().write_all(text::summary(&summary).as_bytes());
        for process in summary.processes.iter().filter(|process| process.is_cut) {
            terminal::warn(&anyhow!("the trace of {} (process {}) is not complete", process.program, process.id));
        }
        for (path, writer) in &self.outputs {
            let written = write_atomically(path, Durability::Buffered, |file| {
                let mut out = BufWriter::new(file);
                writer(records, &summary, &mut out).and_then(|()| out.flush())
            });
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        let paths: Vec<_> = self.outputs.iter().map(|(path, _)| path.display().to_string()).collect();
        terminal::note(format!("wrote {}", paths.join(", ")));
        Ok(())
    }
}

fn check_output(path: &Path, program: &Command) -> Result<()> {
    ensure!(!path.is_dir(), "it is a folder; name a file");
    if let Ok(existing) = path.canonicalize() {
        let is_program = Path::new(program.get_program()).canonicalize().is_ok_and(|program| program == existing);
        ensure!(!is_program, "it is the program itself; name another file");
        if !existing.is_file() {
            return Ok(());
        }
    } else if path.exists() {
        // A pipe, such as /dev/stdout, has no path of its own.
        return Ok(());
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(folder).map(drop).map_err(|error| anyhow!("{}: {}", folder.display(), error.kind()))
}

fn detail_of<'a>(event: &'a TraceEvent, name: &str) -> Option<&'a str> {
    event.details.iter().find(|(named, _)| named == name).map(|(_, value)| value.as_str())
}
