//! A node on loopback, with a key of its own, that lives as long as one program.

use std::env;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use super::process;

pub struct PrivateNode {
    server: Child,
    address: String,
    key_file: PathBuf,
    _folder: TempDir,
}

impl PrivateNode {
    pub fn start() -> Result<PrivateNode> {
        let folder = process::private_folder("kernway-node-")?;
        let key_file = folder.path().join("key");
        let mut command = Command::new(env::current_exe().context("cannot tell where this program is")?);
        command.args(["serve", "--quiet", "--listen", "127.0.0.1:0", "--tls", "off", "--key-file"]).arg(&key_file);
        // Its own group keeps Ctrl-C from it: the program may need its devices in order to stop.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0);
        process::end_with_us(&mut command);
        let server = command.spawn().context("cannot start a local node")?;
        let mut node = PrivateNode { server, address: String::new(), key_file, _folder: folder };

        let mut line = String::new();
        if let Some(output) = &mut node.server.stdout {
            BufReader::new(output).read_line(&mut line).context("cannot hear from the local node")?;
        }
        let address = line.strip_prefix("listening on ").and_then(|rest| rest.split_whitespace().next());
        node.address = address.context("a local node did not start; `kernway doctor` says what is missing")?.into();
        Ok(node)
    }

    pub fn introduce_to(&self, program: &mut Command) {
        program.env("KERNWAY_NODES", &self.address).env("KERNWAY_KEY_FILE", &self.key_file).env("KERNWAY_TLS", "off");
    }
}

impl Drop for PrivateNode {
    fn drop(&mut self) {
        // These fail only if it has gone already.
        let _ = kill_process_group(Pid::from_child(&self.server), Signal::KILL);
        let _ = self.server.wait();
    }
}
