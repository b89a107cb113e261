//! A folder in which to compile the programs and run them.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::node::{KERNWAY, Node, isolate};
use crate::skip::skip;

pub struct Workshop(TempDir);

pub struct Printed {
    pub out: String,
    pub err: String,
}

impl Workshop {
    pub fn new() -> Workshop {
        driver();
        Workshop(tempfile::tempdir().unwrap())
    }

    /// With `programs/NAME.c` built as `./NAME`. `None`, and a skip, on a machine that cannot build or run it.
    pub fn with(name: &str) -> Option<Workshop> {
        let workshop = Workshop::with_opencl()?;
        workshop.compile(name, &["-lOpenCL"]);
        Some(workshop)
    }

    pub fn with_opencl() -> Option<Workshop> {
        let has_device = kernway_drivers::opencl::list().is_ok_and(|devices| !devices.is_empty());
        if !has_device || !Path::new("/usr/include/CL/cl.h").exists() {
            skip("this needs pocl-opencl-icd and ocl-icd-opencl-dev");
            return None;
        }
        Some(Workshop::new())
    }

    pub fn compile(&self, name: &str, flags: &[&str]) {
        let source =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/{}/programs/{name}.c", env!("CARGO_CRATE_NAME")));
        self.command("cc").args(["-Wall", "-Werror", "-pthread", "-o", name]).arg(source).args(flags).succeeds();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        isolate(command.current_dir(&self.0), self.0.path());
        command
    }

    /// The arguments are split at spaces.
    pub fn kernway(&self, arguments: &str) -> Command {
        let mut command = self.command(KERNWAY);
        command.args(arguments.split_whitespace());
        command
    }

    /// `exec` on these nodes, which have one key.
    pub fn exec_on(&self, nodes: &[Node], arguments: &str) -> Command {
        let addresses: Vec<_> = nodes.iter().map(|node| node.address.as_str()).collect();
        let mut command = self.kernway(&format!("exec --nodes {} --key-file", addresses.join(",")));
        command.arg(nodes[0].key_file()).args(arguments.split_whitespace());
        command
    }
}

pub fn driver() -> PathBuf {
    Path::new(KERNWAY).with_file_name("libkernway_opencl.so")
}

pub fn nodes(count: usize) -> Vec<Node> {
    let mut nodes = vec![Node::start()];
    for _ in 1..count {
        nodes.push(Node::setup().with_key_of(&nodes[0]).start());
    }
    nodes
}

pub trait Run {
    fn exits_with(&mut self, code: i32) -> Printed;

    #[track_caller]
    fn succeeds(&mut self) -> Printed {
        self.exits_with(0)
    }
}

impl Run for Command {
    #[track_caller]
    fn exits_with(&mut self, code: i32) -> Printed {
        let Output { status, stdout, stderr } = self.output().unwrap();
        let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(code), "{self:?}\n{out}{err}");
        Printed { out, err }
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}
