//! A real `kernway serve` on a free port, with folders of its own. Test crates include this file by its path.

#![allow(dead_code, reason = "each test crate uses a part")]

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const KERNWAY: &str = env!("CARGO_BIN_EXE_kernway");

/// Long enough for a loaded machine. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A node that has not started yet.
pub struct NodeSetup {
    folder: TempDir,
    /// The program that starts it, and that program's arguments.
    launcher: Vec<OsString>,
    listen: String,
    arguments: Vec<String>,
    variables: Vec<(String, OsString)>,
}

impl NodeSetup {
    /// More arguments of `serve`, split at spaces.
    pub fn arguments(mut self, arguments: &str) -> Self {
        self.arguments.extend(arguments.split_whitespace().map(String::from));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Turns on what [`Node::metric`] reads.
    pub fn with_metrics(self) -> Self {
        self.arguments("--metrics 127.0.0.1:0")
    }

    /// So that one client's key opens both nodes.
    pub fn with_key_of(self, other: &Node) -> Self {
        fs::create_dir_all(self.key_file().parent().unwrap()).unwrap();
        fs::copy(other.key_file(), self.key_file()).unwrap();
        self
    }

    /// In a namespace of `network.rs`: `.inside(host.launcher(), &host.ip)`.
    pub fn inside(mut self, launcher: Vec<OsString>, ip: &str) -> Self {
        (self.launcher, self.listen) = (launcher, format!("{ip}:0"));
        self
    }

    pub fn start(self) -> Node {
        let (process, address) = self.spawn(&self.listen);
        Node { process, address, setup: self }
    }

    fn key_file(&self) -> PathBuf {
        self.folder.path().join("config/kernway/key")
    }

    fn log_file(&self) -> PathBuf {
        self.folder.path().join("log")
    }

    fn spawn(&self, listen: &str) -> (Child, String) {
        let mut words = self.launcher.iter().map(OsString::as_os_str).chain([OsStr::new(KERNWAY)]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(["serve", "--listen", listen]).args(&self.arguments);
        isolate(&mut command, self.folder.path());
        let log = File::options().create(true).append(true).open(self.log_file()).unwrap();
        command.envs(self.variables.iter().cloned()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
        let mut process = command.spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        match line.trim_end().strip_prefix("listening on ") {
            Some(address) => (process, address.to_owned()),
            None => panic!("the node did not start: {line}{}", fs::read_to_string(self.log_file()).unwrap()),
        }
    }
}

/// Gives the command its settings and caches under `folder`, and none of the user's.
pub fn isolate(command: &mut Command, folder: &Path) {
    command.env("XDG_CONFIG_HOME", folder.join("config")).env("XDG_CACHE_HOME", folder.join("cache"));
    // PoCL's kernels would go under XDG_CACHE_HOME too, and be built again for each test.
    command.env("POCL_CACHE_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("pocl"));
    for name in ["KERNWAY_NODES", "KERNWAY_KEY_FILE", "KERNWAY_TLS", "KERNWAY_COMPRESSION", "DCL_NODE_FILE"] {
        command.env_remove(name);
    }
}

/// It is killed when dropped, and its log is shown if the test failed.
pub struct Node {
    /// `HOST:PORT`
    pub address: String,
    process: Child,
    setup: NodeSetup,
}

impl Node {
    pub fn start() -> Node {
        Node::setup().start()
    }

    pub fn setup() -> NodeSetup {
        let (folder, listen) = (tempfile::tempdir().unwrap(), "127.0.0.1:0".to_owned());
        NodeSetup { folder, launcher: Vec::new(), listen, arguments: Vec::new(), variables: Vec::new() }
    }

    /// What a client passes as `--key-file` or `KERNWAY_KEY_FILE`.
    pub fn key_file(&self) -> PathBuf {
        self.setup.key_file()
    }

    /// It holds `config` and `cache`, the node's `XDG_CONFIG_HOME` and `XDG_CACHE_HOME`.
    pub fn folder(&self) -> &Path {
        self.setup.folder.path()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The process ids of its workers, the spare included.
    pub fn workers(&self) -> Vec<u32> {
        children_of(self.pid())
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.setup.log_file()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        wait_until(&format!("the node logs {words:?}"), || self.log().contains(words));
    }

    /// The whole HTTP response to a request for `path` at the metrics' address.
    pub fn get(&self, path: &str) -> String {
        let log = self.log();
        let (_, rest) = log.rsplit_once("metrics at http://").expect("start the node `with_metrics`");
        let mut stream = TcpStream::connect(rest.split('/').next().unwrap()).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: node\r\n\r\n").as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    /// The value of a series such as `kernway_module_uploads_total`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> u64 {
        let page = self.get("/metrics");
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok());
        value.unwrap_or_else(|| panic!("no {series} in:\n{page}"))
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn stop_with(&mut self, stop: Signal) -> ExitStatus {
        signal(self.pid(), stop);
        wait_until("the node stops", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap()
    }

    /// With the same key and cache, on another free port.
    pub fn restart(&mut self) {
        self.kill();
        (self.process, self.address) = self.setup.spawn(&self.setup.listen);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if thread::panicking() {
            eprintln!("the log of node {}:\n{}", self.address, self.log());
        }
    }
}

pub fn signal(process: u32, signal: Signal) {
    kill_process(Pid::from_raw(process.cast_signed()).unwrap(), signal).unwrap();
}

pub fn children_of(parent: u32) -> Vec<u32> {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let ids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    ids.filter(|&id| status_field(id, "PPid") == Some(parent.to_string())).collect()
}

/// A line of `/proc/ID/status`, or `None` if the process is gone.
pub fn status_field(process: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

/// A zombie is not: a container may have nobody to bury orphans.
pub fn is_running(process: u32) -> bool {
    status_field(process, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}
