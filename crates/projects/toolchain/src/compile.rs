//! One compile: what the languages share, and the choice between them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::source::{Dialect, Source};
use crate::support::Support;
use crate::{Compile, Error, Report, Toolchain, hls, host, is_rtl, opencl};

pub struct Compilation<'a> {
    pub toolchain: &'a Toolchain,
    pub job: &'a Compile,
    pub compiler: PathBuf,
    pub support: Support,
    pub report: Report,
    scratch: tempfile::TempDir,
}

pub fn compile(toolchain: &Toolchain, job: &Compile) -> Result<Report, Error> {
    let sources = classify(&job.sources)?;
    let mut compilation = Compilation {
        toolchain,
        job,
        compiler: host::find_compiler()?,
        support: Support::install()?,
        report: Report { inputs: job.sources.clone(), messages: String::new() },
        scratch: host::scratch_folder()?,
    };
    let object = match sources.iter().filter(|(_, dialect)| *dialect == Dialect::OpenCl).count() {
        0 => hls::compile(&mut compilation, &sources)?,
        count if count == sources.len() => opencl::compile(&mut compilation, &sources)?,
        _ => return Err(Error::Invalid(format!("{} mix OpenCL C with C or C++", compilation.file_names()))),
    };
    object.write(&job.output)?;
    let mut report = compilation.report;
    report.inputs = report.inputs.iter().filter_map(|input| std::path::absolute(input).ok()).collect();
    report.inputs.sort();
    report.inputs.dedup();
    Ok(report)
}

fn classify(paths: &[PathBuf]) -> Result<Vec<(&Path, Dialect)>, Error> {
    if let Some(path) = paths.iter().find(|path| is_rtl(path)) {
        return Err(Error::Rtl(path.clone()));
    }
    let mut sources = Vec::new();
    for path in paths {
        fs::metadata(path).map_err(Error::file("read", path))?;
        match Dialect::of(path) {
            Some(dialect) if !sources.contains(&(path.as_path(), dialect)) => sources.push((path.as_path(), dialect)),
            Some(_) => {}
            // Makefiles pass all of a rule's prerequisites.
            None if Dialect::has_extension(path, &["h", "hh", "hpp", "hxx", "inc"]) => {}
            None => {
                let known = "a kernel's source ends in .cl, .c, .cpp, .cc or .cxx";
                return Err(Error::Invalid(format!("cannot tell the language of {}; {known}", path.display())));
            }
        }
    }
    if sources.is_empty() {
        return Err(Error::Invalid("the kernel has no source file".to_owned()));
    }
    Ok(sources)
}

impl Compilation<'_> {
    pub fn file_names(&self) -> String {
        self.job.sources.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
    }

    /// Runs the preprocessor, which `command` has set up for the language, with the job's folders and defines.
    pub fn preprocess(&mut self, mut command: Command, file: &Path, skipped: Option<&Path>) -> Result<Source, Error> {
        command.args(["-E", "-fno-working-directory"]);
        for folder in self.job.include_folders.iter().filter(|folder| !folder.as_os_str().is_empty()) {
            command.arg("-I").arg(as_operand(folder));
        }
        for define in &self.job.defines {
            command.arg(format!("-D{define}"));
        }
        let source = Source::new(self.run(command.arg(as_operand(file)))?, skipped);
        let included = source.included.iter().filter(|path| !path.starts_with(&self.support.root));
        self.report.inputs.extend(included.cloned());
        Ok(source)
    }

    pub fn run(&mut self, command: &mut Command) -> Result<String, Error> {
        let subject = match &self.job.kernel {
            Some(name) => format!("kernel {name} in {}", self.file_names()),
            None => self.file_names(),
        };
        host::run(command, &subject, &mut self.report.messages)
    }

    pub fn warn(&mut self, place: &str, text: &str) {
        self.report.messages += &format!("{place}: warning: {text}\n");
    }

    pub fn scratch_path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn scratch_file(&self, name: &str, text: &str) -> Result<PathBuf, Error> {
        let path = self.scratch_path(name);
        fs::write(&path, text).map_err(Error::file("write", &path))?;
        Ok(path)
    }

    pub fn no_such_kernel(&self, name: &str, found: Vec<String>) -> Error {
        Error::NoSuchKernel { files: self.file_names(), name: name.to_owned(), found }
    }
}

/// The path, spelled so that a compiler cannot take it for an option or a file of options.
pub fn as_operand(path: &Path) -> PathBuf {
    let is_odd = matches!(path.as_os_str().as_encoded_bytes().first(), Some(b'-' | b'@' | b'='));
    if is_odd { Path::new(".").join(path) } else { path.to_owned() }
}
