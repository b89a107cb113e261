//! Runs a C program through some nodes, and meets it at the places where it stops.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use crate::node::{KERNWAY, Node};
use crate::workshop::Workshop;

pub struct Scenario {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Scenario {
    /// `line` is the program and its arguments. `keeper` has the key to all the `addresses`.
    pub fn start(workshop: &Workshop, line: &str, addresses: &[&str], keeper: &Node) -> Scenario {
        // A hang ends as a failure.
        let mut command = workshop.command("timeout");
        command.args(["300", KERNWAY, "exec", "--compression", "off", "--nodes", &addresses.join(","), "--key-file"]);
        command.arg(keeper.key_file()).arg("--").args(line.split(' '));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Scenario { output: BufReader::new(process.stdout.take().unwrap()), process }
    }

    pub fn on(workshop: &Workshop, line: &str, node: &Node) -> Scenario {
        Scenario::start(workshop, line, &[&node.address], node)
    }

    #[track_caller]
    pub fn reach(&mut self, place: &str) {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert_eq!(line.trim_end(), place);
    }

    pub fn go_on(&mut self) {
        self.process.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// Gives the rest of its output.
    #[track_caller]
    pub fn succeeds(mut self) -> String {
        let mut output = String::new();
        self.output.read_to_string(&mut output).unwrap();
        let status = self.process.wait().unwrap();
        assert!(status.success(), "{status}\n{output}");
        output
    }
}
