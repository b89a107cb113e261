//! Debian's Slurm daemons, as `cluster.sh` lays them out.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;

use crate::node::{KERNWAY, children_of};
use crate::skip::skip;
use crate::workshop::{Run, Workshop};

const NAMESPACES: [&str; 5] = ["--net", "--pid", "--mount-proc", "--fork", "--kill-child"];

pub struct Cluster {
    holder: Child,
    /// The first process of its namespaces.
    first: u32,
    pub workshop: Workshop,
}

impl Cluster {
    /// `None`, and a skip, on a machine that cannot run it.
    pub fn start() -> Option<Cluster> {
        if ["/usr/sbin/slurmctld", "/usr/sbin/slurmd", "/usr/bin/srun", "/sbin/ip"]
            .iter()
            .any(|file| !Path::new(file).exists())
        {
            skip("this needs slurmctld, slurmd, slurm-client and iproute2");
            return None;
        }
        if !Command::new("unshare").args(NAMESPACES).arg("true").output().is_ok_and(|output| output.status.success()) {
            skip("Slurm's daemons need root, and namespaces to keep them private");
            return None;
        }
        let workshop = Workshop::new();
        let mut unshare = workshop.command("unshare");
        unshare.args(NAMESPACES).args(["sh", "-c", include_str!("cluster.sh"), "cluster.sh", KERNWAY]);
        unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(workshop.path("log")).unwrap());
        let mut holder = unshare.spawn().unwrap();
        let mut line = String::new();
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n", "Slurm did not start:\n{}", workshop.read("log"));
        Some(Cluster { first: children_of(holder.id())[0], holder, workshop })
    }

    /// A shell script on the login host, with `kernway` on its path.
    pub fn login(&self, script: &str) -> Command {
        self.shell(&[], script)
    }

    /// The same in an allocation, for which `salloc` has these options.
    pub fn job(&self, options: &str, script: &str) -> Command {
        let salloc: Vec<_> = ["salloc", "--quiet"].into_iter().chain(options.split(' ')).collect();
        self.shell(&salloc, script)
    }

    fn shell(&self, launcher: &[&str], script: &str) -> Command {
        let mut command = self.workshop.command("nsenter");
        command.args(["--target", &self.first.to_string(), "--net", "--pid", "--mount", "env", "--chdir"]);
        command.arg(self.workshop.path("")).args(launcher).args(["sh", "-ec", script]);
        command.env("PATH", format!("{}:/usr/bin:/bin", Path::new(KERNWAY).parent().unwrap().display()));
        command.env("SLURM_CONF", self.workshop.path("slurm.conf")).env("TMPDIR", self.workshop.path("tmp"));
        command
    }

    /// The steps that Slurm knows to be running.
    pub fn steps(&self) -> String {
        self.login("squeue --steps --noheader --format=%j").succeeds().out
    }

    /// The processes on all hosts that are nodes, their workers or `srun`.
    pub fn node_processes(&self) -> Vec<u32> {
        let namespace = |process: u32| fs::read_link(format!("/proc/{process}/ns/pid")).ok();
        let is_ours = |process: &u32| {
            let line = fs::read_to_string(format!("/proc/{process}/cmdline")).unwrap_or_default();
            namespace(*process) == namespace(self.first) && (line.contains("\0serve\0") || line.contains("\0worker\0"))
        };
        let processes = fs::read_dir("/proc").unwrap().flatten();
        processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_ours).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.holder.wait();
        if thread::panicking() {
            eprintln!("Slurm's log:\n{}", self.workshop.read("log"));
        }
    }
}
