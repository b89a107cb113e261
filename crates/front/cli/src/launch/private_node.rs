//! A node on loopback, with a key of its own, that lives as long as one program.

use std::env;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use super::process;

pub struct PrivateNode {
    server: Child,
    pub address: String,
    pub key_file: PathBuf,
    _folder: TempDir,
}

impl PrivateNode {
    /// A key that the user named is used as it is, since the program may add nodes that ask for it.
    pub fn start(named_key: Option<&Path>) -> Result<PrivateNode> {
        let folder = process::private_folder("kernway-node-")?;
        let key_file = named_key.filter(|key| key.exists()).map_or(folder.path().join("key"), Path::to_owned);
        let mut command = Command::new(env::current_exe().context("cannot tell where this program is")?);
        command.args(["serve", "--quiet", "--listen", "127.0.0.1:0", "--key-file"]).arg(&key_file);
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
}

impl Drop for PrivateNode {
    fn drop(&mut self) {
        // These fail only if it has gone already.
        let _ = kill_process_group(Pid::from_child(&self.server), Signal::KILL);
        let _ = self.server.wait();
    }
}
