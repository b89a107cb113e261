//! `--nodes slurm` on a real Slurm cluster of two hosts, and `serve --attached`, on which it rests.

mod cluster;
#[path = "../support/node.rs"]
mod node;
#[path = "../../../../../tests/skip.rs"]
mod skip;
#[allow(dead_code, reason = "these tests have no C programs of their own")]
#[path = "../support/workshop.rs"]
mod workshop;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use cluster::Cluster;
use node::wait_until;
use serde_json::Value;
use workshop::{Run, Workshop, assert_mentions};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../examples");

/// Starts a command that prints a line, and then waits for its input.
fn start(command: &mut Command) -> (Child, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (child, line.trim().to_owned())
}

/// The name and the node of each CPU that `devices --json` found on a node.
fn remote_cpus(json: &str) -> Vec<(String, String)> {
    let devices: Vec<Value> = serde_json::from_str(json).expect(json);
    let named =
        devices.iter().filter_map(|it| Some((it["name"].as_str()?.to_owned(), it["node"].as_str()?.to_owned())));
    named.filter(|(name, _)| name.ends_with("/cpu")).collect()
}

#[test]
fn each_host_gets_one_node_whatever_the_jobs_tasks_and_none_outlives_the_command() {
    let Some(cluster) = Cluster::start() else { return };
    let script = "kernway devices --nodes slurm --json
                  SLURM_LABELIO=1 KERNWAY_NODES=Slurm srun --nodes=1 --ntasks=1 --output=nested.json kernway devices --json";
    let printed = cluster.job("--nodes=2 --ntasks-per-node=4 --cpus-per-task=2", script).succeeds();
    // srun breaks a long line, and labels each piece.
    let nested = cluster.workshop.read("nested.json").lines().filter_map(|line| line.strip_prefix("0: ")).collect();
    for json in [printed.out, nested] {
        let cpus = remote_cpus(&json);
        let hosts: Vec<_> = cpus.iter().map(|(name, node)| (name.as_str(), node.split(':').next().unwrap())).collect();
        assert_eq!(hosts, [("alpha/cpu", "10.77.0.2"), ("beta/cpu", "10.77.0.3")]);
    }
    assert_eq!(printed.err, "");
    wait_until("the nodes end", || cluster.node_processes().is_empty());
    assert_eq!(fs::read_dir(cluster.workshop.path("tmp")).unwrap().count(), 0, "a key was left behind");
    assert!(!cluster.workshop.path("config").exists(), "the job touched the user's keys");
}

#[test]
fn a_model_runs_on_a_named_host_or_any_and_is_tuned_on_all() {
    let Some(cluster) = Cluster::start() else { return };
    let program = "input x: f32[64, 64]\ninput y: f32[64, 64]\noutput z[i, j] = sum(x[i, k] * y[k, j] for k)\n";
    fs::write(cluster.workshop.path("product.kw"), program).unwrap();
    let script = "kernway run product.kw --threads 1 -o here.npz
                  kernway run product.kw --threads 1 -o beta.npz --nodes slurm --device beta/cpu
                  kernway run product.kw --threads 1 -o any.npz --nodes slurm --device any/cpu
                  cmp here.npz beta.npz
                  cmp here.npz any.npz";
    assert_mentions(&cluster.job("--nodes=2", script).succeeds().err, &["any/cpu is "]);

    fs::write(cluster.workshop.path("twice.kw"), "input x: f32[4]\noutput y[i] = 2 * x[i]\n").unwrap();
    let tuned = cluster.job("--nodes=2", "kernway tune twice.kw --threads 1 --json --nodes slurm").succeeds();
    assert_mentions(&tuned.err, &["all/cpu is alpha/cpu, beta/cpu"]);
    let report: Value = serde_json::from_str(&tuned.out).unwrap();
    assert!(report["devices"][0]["default_ms"].is_number() && !tuned.err.contains("warning"), "{report} {}", tuned.err);
}

#[test]
fn opencl_programs_and_projects_use_the_devices_of_the_job() {
    let Some(cluster) = Workshop::with_opencl().and_then(|_| Cluster::start()) else { return };
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/exec/programs/platforms.c");
    cluster.workshop.command("cc").args([source, "-o", "platforms", "-lOpenCL"]).succeeds();
    assert_eq!(cluster.job("--nodes=2", "kernway exec --nodes slurm -- ./platforms").succeeds().out, "Kernway: 2\n");
    cluster.job("--nodes=1", "kernway exec --nodes slurm -- sh -c 'exit 42'").exits_with(42);

    let script = "kernway project env --nodes slurm --device beta/opencl:0 -- sh -c 'echo $KERNWAY_NODES; ./platforms'";
    let printed = cluster.job("--nodes=2", script).succeeds().out;
    assert!(printed.starts_with("10.77.0.3:") && printed.ends_with(": 1\n"), "{printed}");
}

#[test]
fn two_jobs_share_the_hosts_each_with_a_key_that_stays_private() {
    let Some(cluster) = Cluster::start() else { return };
    let script = "kernway exec --nodes slurm -- sh -c 'echo $KERNWAY_NODES $KERNWAY_KEY_FILE; cat'";
    let jobs = [(); 2].map(|()| start(&mut cluster.job("--nodes=2", script)));
    let [(nodes, key_file), (other_nodes, other_key_file)] = [0, 1].map(|at| jobs[at].1.split_once(' ').unwrap());
    assert!(nodes.split(',').all(|node| !other_nodes.contains(node)), "{nodes} {other_nodes}");

    let devices = |key_file| cluster.login(&format!("kernway devices --json --nodes {nodes} --key-file {key_file}"));
    assert_eq!(remote_cpus(&devices(key_file).succeeds().out).len(), 2);
    assert_mentions(&devices(other_key_file).exits_with(1).err, &["refused the key"]);

    for path in Path::new(key_file).ancestors().take(2) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
    let key = fs::read_to_string(key_file).unwrap();
    let processes = cluster.node_processes();
    assert!(processes.len() >= 6, "two of srun and four nodes: {processes:?}");
    for file in
        processes.iter().flat_map(|process| ["cmdline", "environ"].map(|part| format!("/proc/{process}/{part}")))
    {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).contains(key.trim()), "{file}");
    }
    for (mut job, _) in jobs {
        assert!(job.wait().unwrap().success());
    }
}

#[test]
fn the_nodes_stop_when_their_client_is_killed_though_the_job_goes_on() {
    let Some(cluster) = Cluster::start() else { return };
    let script = "kernway exec --nodes slurm -- sh -c 'echo $PPID; exec sleep 600' || cat";
    let (mut job, client) = start(&mut cluster.job("--nodes=2", script));
    assert_eq!(cluster.steps(), "kernway\n");
    cluster.login(&format!("kill -KILL {client}")).succeeds();
    wait_until("the nodes and their step end", || cluster.node_processes().is_empty() && cluster.steps().is_empty());
    assert_eq!(cluster.login("squeue --noheader --format=%T").succeeds().out, "RUNNING\n");
    job.wait().unwrap();
}

#[test]
fn a_host_without_the_command_or_a_job_that_is_over_fails_at_once_with_slurms_reason() {
    let Some(cluster) = Cluster::start() else { return };
    let printed = cluster.job("--nodes=2", "not-on-beta/kernway devices --nodes slurm").exits_with(1);
    assert_mentions(&printed.err, &["No such file", "beta", "cannot start the nodes of Slurm job 1", "SLURM_BCAST"]);
    wait_until("the other node ends", || cluster.node_processes().is_empty());

    let printed = cluster.login("SLURM_JOB_ID=77 SLURM_JOB_NUM_NODES=2 kernway devices --nodes slurm").exits_with(1);
    assert_mentions(&printed.err, &["Invalid job id", "srun ended"]);
}

#[test]
fn outside_an_allocation_each_command_says_how_to_get_one() {
    let workshop = Workshop::new();
    let fails = |arguments: &str| workshop.kernway(arguments).env_remove("SLURM_JOB_ID").exits_with(1).err;
    let model = format!("{EXAMPLES}/digits/digits.onnx");
    let commands =
        ["devices", "exec", "project env", &format!("tune {model}"), &format!("run {model} --device any/cpu")];
    for (command, rest) in commands.iter().zip(["", "true", "true", "", ""]) {
        assert_mentions(&fails(&format!("{command} --nodes slurm {rest}")), &["SLURM_JOB_ID is not set", "salloc"]);
    }
    assert_mentions(&fails("devices --nodes slurm,127.0.0.1:1"), &["no others beside them", "slurm:25025"]);
    assert_mentions(&fails(&format!("run {model} --device all/cpu")), &["only `tune`", "any/cpu"]);
    assert_mentions(&fails(&format!("tune {model} --device all/cpu")), &["needs nodes"]);

    let mut devices = workshop.kernway("devices --nodes slurm");
    devices.envs([("SLURM_JOB_ID", "1"), ("SLURM_JOB_NUM_NODES", "1")]).env("PATH", workshop.path(""));
    assert_mentions(&devices.exits_with(1).err, &["cannot run srun"]);
}

#[test]
fn an_attached_node_takes_its_key_from_its_input_and_ends_with_it() {
    let workshop = Workshop::new();
    let key = "a key of more than thirty-two characters\r\n".replace(' ', "-");
    fs::write(workshop.path("key"), &key).unwrap();
    fs::create_dir(workshop.path("tmp")).unwrap();
    let mut serve = workshop.kernway("serve --attached --quiet --listen 0");
    serve.env("TMPDIR", workshop.path("tmp"));
    assert_mentions(&serve.exits_with(1).err, &["first line of standard input", "not a key"]);

    let mut node = serve.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    node.stdin.as_mut().unwrap().write_all(key.as_bytes()).unwrap();
    let line = BufReader::new(node.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let devices = format!("devices --json --key-file key --nodes {}", line.strip_prefix("listening on ").unwrap());
    assert_eq!(remote_cpus(&workshop.kernway(&devices).succeeds().out).len(), 1);
    assert!(node.wait().unwrap().success());
    assert_eq!(fs::read_dir(workshop.path("tmp")).unwrap().count(), 0, "the key was left behind");
}
