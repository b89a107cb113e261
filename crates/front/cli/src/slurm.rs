//! `--nodes slurm`: a node on each host of the present allocation, for as long as one command runs.
//!
//! One `srun` starts them all. Its standard input carries the job's key to each node, and its end stops them, so
//! they outlive no client, however that dies.

use std::env;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use kernway_link::{Address, DEFAULT_PORT, KeyEntry, KeyFile};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{launch, terminal};

/// A site's prologue can take minutes.
const START_TIME: Duration = Duration::from_secs(300);
const STOP_TIME: Duration = Duration::from_secs(15);

/// What `srun` would inherit of the job's own tasks. A node is to have all of its host's share, and plain streams.
const UNWANTED_VARIABLES: [&str; 18] = [
    "SLURM_CPUS_PER_GPU",
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPU_BIND",
    "SLURM_DISTRIBUTION",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPU_BIND",
    "SLURM_HINT",
    "SLURM_LABELIO",
    "SLURM_MEM_BIND",
    "SLURM_NTASKS_PER_",
    "SLURM_STDERRMODE",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_TRES_BIND",
    "SLURM_TRES_PER_TASK",
    "SRUN_CPUS_PER_TASK",
];

/// The nodes stop when this is dropped.
pub struct JobNodes {
    srun: Child,
    /// In Slurm's order.
    hosts: Vec<Host>,
    pub key_file: PathBuf,
    _folder: TempDir,
}

struct Host {
    rank: usize,
    /// Slurm's name for it.
    name: String,
    node: Address,
}

enum News {
    Listening(Host),
    TaskEnded,
}

impl JobNodes {
    pub fn start() -> Result<JobNodes> {
        let job = variable("SLURM_JOB_ID").context(
            "the nodes `slurm` need a Slurm allocation, and SLURM_JOB_ID is not set\n\
             run this under salloc or sbatch, as in `salloc -N 2 kernway devices --nodes slurm`; \
             for a host of that name, write slurm:25025",
        )?;
        let _spinner = terminal::spinner(&format!("starting the nodes of Slurm job {job}"));
        JobNodes::start_step().with_context(|| format!("cannot start the nodes of Slurm job {job}"))
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.hosts.iter().map(|host| host.node.clone()).collect()
    }

    /// The node on the host that Slurm knows by this name.
    pub fn find(&self, named: &Address) -> Option<Address> {
        self.hosts.iter().find(|host| host.name.eq_ignore_ascii_case(&named.host)).map(|host| host.node.clone())
    }

    /// Slurm's name for the host of this node. Unlike the port, it is the same for the next command.
    pub fn host_of(&self, node: &str) -> Option<&str> {
        self.hosts.iter().find(|host| host.node.to_string() == node).map(|host| host.name.as_str())
    }

    /// Whether this can be a host of the job: a port names a node that runs already.
    pub fn may_hold(named: &Address) -> bool {
        named.port == DEFAULT_PORT
    }

    fn start_step() -> Result<JobNodes> {
        let count = variable("SLURM_JOB_NUM_NODES").and_then(|count| count.parse().ok()).filter(|&count| count > 0);
        let count = count.context("SLURM_JOB_NUM_NODES does not give the number of its hosts, as Slurm would")?;
        let folder = launch::private_folder("kernway-job-")?;
        let (key, key_file) = (KeyEntry::random(""), KeyFile { path: folder.path().join("key") });
        key_file.replace(&key)?;

        let srun = srun(count)?.spawn().context("cannot run srun; put Slurm's commands on the PATH")?;
        let mut nodes = JobNodes { srun, hosts: Vec::new(), key_file: key_file.path, _folder: folder };
        // If `srun` has failed already, its own words say why.
        let _ = nodes.srun.stdin.as_mut().map(|input| input.write_all(format!("{}\n", key.text).as_bytes()));
        let (sender, news) = mpsc::channel();
        relay(nodes.srun.stdout.take(), sender.clone())?;
        relay(nodes.srun.stderr.take(), sender)?;
        nodes.hosts = gather(&news, count)?;
        Ok(nodes)
    }
}

impl Drop for JobNodes {
    fn drop(&mut self) {
        drop(self.srun.stdin.take());
        let give_up = Instant::now() + STOP_TIME;
        while matches!(self.srun.try_wait(), Ok(None)) {
            if Instant::now() > give_up {
                // On this signal `srun` has Slurm kill the step.
                let _ = kill_process(Pid::from_child(&self.srun), Signal::TERM);
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}

fn srun(hosts: usize) -> Result<Command> {
    let mut srun = Command::new("srun");
    srun.args([format!("--nodes={hosts}"), format!("--ntasks={hosts}")]);
    srun.args(["--ntasks-per-node=1", "--job-name=kernway", "--export=ALL", "--mpi=none", "--cpu-bind=none"]);
    // The job's own steps, of which this command may be one, need the same cores.
    srun.arg("--overlap");
    // Clients go on without a node that is lost.
    srun.args(["--kill-on-bad-exit=0", "--wait=0", "--no-kill"]);
    srun.arg(env::current_exe().context("cannot tell where this program is")?);
    srun.args(["serve", "--quiet", "--attached", "--slurm-task"]);
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| UNWANTED_VARIABLES.iter().any(|start| name.starts_with(start))) {
            srun.env_remove(name);
        }
    }
    // Its own group keeps Ctrl-C from it: the command may need its devices in order to stop.
    srun.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    Ok(srun)
}

/// Picks the nodes' announcements out of a stream of `srun`'s. All else goes to standard error.
fn relay(stream: Option<impl Read + Send + 'static>, news: Sender<News>) -> io::Result<()> {
    let lines = stream.into_iter().flat_map(|stream| BufReader::new(stream).split(b'\n').map_while(Result::ok));
    let hear = move |line: Vec<u8>| {
        let line = String::from_utf8_lossy(&line);
        if let Some(host) = Host::announced_by(&line) {
            _ = news.send(News::Listening(host));
            return;
        }
        // Where Slurm binds no task, it remarks on being told not to.
        if !line.ends_with("lacks support for cpu binding") {
            terminal::log(&line);
        }
        // As in "srun: error: gpu2: task 1: Exited with exit code 2". `srun` itself stays for the other tasks.
        if line.contains("srun: error: ") && line.contains(": task") {
            _ = news.send(News::TaskEnded);
        }
    };
    thread::Builder::new().name("srun".into()).spawn(move || lines.for_each(hear)).map(drop)
}

fn gather(news: &Receiver<News>, count: usize) -> Result<Vec<Host>> {
    let (mut hosts, deadline) = (Vec::new(), Instant::now() + START_TIME);
    while hosts.len() < count {
        match news.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(News::Listening(host)) => hosts.push(host),
            Ok(News::TaskEnded) => bail!(
                "a node ended as it started, for the reason above\n\
                 if a host lacks {}, set SLURM_BCAST=/tmp/ to have Slurm copy it there",
                env::current_exe()?.display()
            ),
            Err(RecvTimeoutError::Disconnected) => bail!("srun ended, for the reason above"),
            Err(RecvTimeoutError::Timeout) => bail!(
                "only {} of {count} had started after {} s; see whether `srun --overlap hostname` works",
                hosts.len(),
                START_TIME.as_secs()
            ),
        }
    }
    hosts.sort_by_key(|host| host.rank);
    Ok(hosts)
}

impl Host {
    fn announced_by(line: &str) -> Option<Host> {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["listening", "on", node, "as", "task", rank, "on", name] => {
                Some(Host { rank: rank.parse().ok()?, name: name.into(), node: node.parse().ok()? })
            }
            _ => None,
        }
    }
}

/// A node's own side, as a task of `srun`.
pub struct Task {
    /// A free port on the network over which Slurm joins this host to the client's, which needs no name to resolve.
    pub listen: SocketAddr,
    /// What follows `listening on ADDRESS`.
    pub signature: String,
}

impl Task {
    pub fn from_environment() -> Result<Task> {
        let needed = |name| variable(name).ok_or_else(|| anyhow!("{name} is not set; this is not a task of srun"));
        let client: IpAddr = needed("SLURM_LAUNCH_NODE_IPADDR")?.parse().context("Slurm gave no address for srun")?;
        let own = address_facing(client.to_canonical()).with_context(|| format!("there is no route to {client}"))?;
        let signature = format!(" as task {} on {}", needed("SLURM_PROCID")?, needed("SLURMD_NODENAME")?);
        Ok(Task { listen: SocketAddr::new(own, 0), signature })
    }
}

fn address_facing(other: IpAddr) -> io::Result<IpAddr> {
    let any: IpAddr = if other.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    // This only looks up the route: nothing is sent.
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect((other, DEFAULT_PORT))?;
    Ok(socket.local_addr()?.ip())
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
