//! A private network of namespaces around one switch. Test crates include this file by its path.
//!
//! Each namespace is held by a process that ends with the test, so nothing is left behind and the machine's own
//! network is never touched.

#![allow(dead_code, reason = "each test crate uses a part")]

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::process::{Child, Command, Stdio};

pub struct Network {
    pub hosts: Vec<Host>,
    switch: Namespace,
}

pub struct Host {
    pub ip: String,
    namespace: Namespace,
}

impl Network {
    /// The error is the reason to skip the test.
    pub fn new(hosts: usize) -> Result<Network, String> {
        let switch = Namespace::hold(Command::new("unshare").args(["--user", "--map-root-user", "--net"]))?;
        switch.run("nft list ruleset && ip link add switch type bridge && ip link set switch up")?;
        let mut network = Network { hosts: Vec::new(), switch };
        for number in 1..=hosts {
            let namespace = Namespace::hold(network.switch.command("unshare").arg("--net"))?;
            let (holder, ip) = (namespace.0.id(), format!("10.77.0.{number}"));
            network.switch.run(&format!(
                "ip link add port{number} type veth peer name eth0 netns {holder} && \
                 ip link set port{number} master switch up"
            ))?;
            namespace.run(&format!("ip link set lo up && ip address add {ip}/24 dev eth0 && ip link set eth0 up"))?;
            network.hosts.push(Host { ip, namespace });
        }
        Ok(network)
    }
}

impl Host {
    /// `program`, to be run on this host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.namespace.command(program)
    }

    /// The words that run the rest of a command line on this host, under the same process id.
    pub fn launcher(&self) -> Vec<OsString> {
        self.namespace.launcher()
    }

    /// Silently drops all that passes between the two, as a cut cable does.
    pub fn cut_off_from(&self, other: &Host) {
        let chain =
            |hook, side| format!("chain {hook} {{ type filter hook {hook} priority 0; ip {side} {} drop; }}", other.ip);
        let rules = format!("table ip cut {{ {}; {}; }}", chain("input", "saddr"), chain("output", "daddr"));
        self.namespace.run(&format!("nft '{rules}'")).unwrap();
    }

    pub fn reconnect(&self) {
        self.namespace.run("nft flush ruleset").unwrap();
    }

    /// Limits what this host sends to a rate such as `1gbit`.
    pub fn shape(&self, rate: &str) -> Result<(), String> {
        self.namespace.run(&format!("tc qdisc replace dev eth0 root tbf rate {rate} burst 512kb latency 20ms"))
    }
}

struct Namespace(Child);

impl Namespace {
    fn hold(unshare: &mut Command) -> Result<Namespace, String> {
        unshare.args(["sh", "-c", "echo && exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = Namespace(unshare.spawn().map_err(|error| format!("cannot run unshare: {error}"))?);
        let ready = holder.0.stdout.as_mut().unwrap().read_exact(&mut [0]);
        ready.map(|()| holder).map_err(|_| "this machine allows no network namespaces".to_owned())
    }

    fn launcher(&self) -> Vec<OsString> {
        let holder = self.0.id().to_string();
        ["nsenter", "--target", &holder, "--user", "--net", "--preserve-credentials", "--"].map(OsString::from).into()
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let launcher = self.launcher();
        let mut command = Command::new(&launcher[0]);
        command.args(&launcher[1..]).arg(program);
        command
    }

    fn run(&self, script: &str) -> Result<(), String> {
        let output = self.command("sh").args(["-c", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")]).output();
        let output = output.map_err(|error| format!("cannot run nsenter: {error}"))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        if output.status.success() { Ok(()) } else { Err(format!("`{script}` failed: {}", complaint.trim())) }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
