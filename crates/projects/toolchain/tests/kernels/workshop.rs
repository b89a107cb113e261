//! A folder in which a test writes sources and builds them.

use std::fs;
use std::path::{Path, PathBuf};

use kernway_container::Container;
use kernway_toolchain::{Compile, Error, Link, Port, Report, StreamConnection, Toolchain};

pub struct Workshop {
    folder: tempfile::TempDir,
    pub toolchain: Toolchain,
}

impl Workshop {
    pub fn new() -> Self {
        // Where `cargo xtask setup` puts the headers.
        let unpacked = Path::new(env!("CARGO_TARGET_TMPDIR")).join("../hls");
        let toolchain = Toolchain { hls_include: unpacked.exists().then_some(unpacked) };
        Self { folder: tempfile::Builder::new().prefix("a user's ").tempdir().unwrap(), toolchain }
    }

    /// Whether `kernway doctor` would find this. If not, the skip is noted.
    pub fn has(&self, requirement: &str) -> bool {
        let found = self.toolchain.requirements().into_iter().find(|found| found.name == requirement).unwrap().found;
        found.inspect_err(|remedy| crate::skip::skip(remedy)).is_ok()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    pub fn job(&self, kernel: &str, source: &Path) -> Compile {
        let output = self.path(&format!("{kernel}.xo"));
        Compile { kernel: Some(kernel.to_owned()), sources: vec![source.to_owned()], output, ..Compile::default() }
    }

    pub fn compile(&self, kernel: &str, source: &Path) -> Result<Report, Error> {
        self.toolchain.compile(&self.job(kernel, source))
    }

    pub fn link_job(&self, kernels: &[&str]) -> Link {
        let objects = kernels.iter().map(|kernel| self.path(&format!("{kernel}.xo"))).collect();
        Link { objects, platform: "a_board".to_owned(), output: self.path("all.xclbin"), ..Link::default() }
    }

    pub fn link(&self, job: &Link) -> Container {
        self.toolchain.link(job).unwrap_or_else(|error| panic!("{error}"));
        Container::read(&fs::read(&job.output).unwrap()).unwrap()
    }

    /// Compiles the kernels of one file, and gives the job that links them.
    pub fn compile_all(&self, name: &str, text: &str, kernels: &[&str]) -> Link {
        let source = self.write(name, text);
        for kernel in kernels {
            self.compile(kernel, &source).unwrap_or_else(|error| panic!("{error}"));
        }
        self.link_job(kernels)
    }
}

pub fn build(name: &str, text: &str, kernels: &[&str]) -> Container {
    let workshop = Workshop::new();
    workshop.link(&workshop.compile_all(name, text, kernels))
}

pub fn port(spelled: &str) -> Port {
    let (unit, name) = spelled.split_once('.').unwrap();
    Port { unit: unit.to_owned(), name: name.to_owned() }
}

pub fn stream(from: &str, to: &str) -> StreamConnection {
    StreamConnection { from: port(from), to: port(to), depth: None }
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "expected all of {parts:?} in:\n{text}");
}
