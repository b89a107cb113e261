//! What dOpenCL's users rely on.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};

use rustix::process::Signal;

use crate::node::signal;
use crate::workshop::{Run, Workshop, assert_mentions, nodes};

const WITH_EXTENSIONS: [&str; 3] = ["-Idcl/include", "-Ldcl/icdpp", "-ldOpenCL"];

struct Daemon(Child);

impl Daemon {
    /// Also gives its address.
    fn start(workshop: &Workshop, arguments: &[&str], log_level: &str) -> (Daemon, String) {
        let mut command = workshop.command("dcld");
        let path = format!("{}:{}", workshop.path("dcl/daemon").display(), std::env::var("PATH").unwrap());
        command.args(arguments).env("PATH", path).env("DCL_LOG_LEVEL", log_level);
        let mut daemon = Daemon(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(daemon.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        (daemon, line.trim().strip_prefix("listening on ").unwrap().to_owned())
    }

    /// Gives its log.
    fn stop(mut self) -> String {
        signal(self.0.id(), Signal::TERM);
        let mut log = String::new();
        self.0.stderr.take().unwrap().read_to_string(&mut log).unwrap();
        log
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_program_set_up_the_dopencl_way_runs() {
    let Some(workshop) = Workshop::with("platforms") else { return };
    workshop.kernway("icd install --dopencl").env("DCL_HOME", workshop.path("dcl")).succeeds();
    let (talkative, first) = Daemon::start(&workshop, &["-pPortable", "127.0.0.1:0"], "VERBOSE");
    let (quiet, second) = Daemon::start(&workshop, &["--force-flush", "127.0.0.1:0"], "ERROR");
    let (_empty, third) = Daemon::start(&workshop, &["127.0.0.1:0", "-pNoSuchPlatform"], "ERROR");
    fs::write(workshop.path("dcl.nodes"), format!("# three nodes\r\n{first}\r\n\r\n{second}\r\n{third}")).unwrap();

    let mut program = workshop.command(workshop.path("platforms"));
    program.env("LD_LIBRARY_PATH", workshop.path("dcl/icdpp")).env("LD_PRELOAD", "libdOpenCL.so");
    assert_eq!(program.env("DCL_DISABLE_IO_LINK_COMPRESSION", "1").succeeds().out, "Kernway: 2\n");

    fs::write(workshop.path("elsewhere"), &first).unwrap();
    let printed = program.env("DCL_NODE_FILE", "elsewhere").env("DCL_LOG_LEVEL", "INFO").succeeds();
    assert_eq!(printed.out, "Kernway: 1\n");
    assert_mentions(&printed.err, &[&first]);
    assert_mentions(&talkative.stop(), &["INFO"]);
    assert!(!quiet.stop().contains("INFO"));
}

#[test]
fn the_layout_never_replaces_or_removes_anothers_file() {
    let workshop = Workshop::new();
    for _ in 0..2 {
        workshop.kernway("icd install --dopencl dcl").succeeds();
    }
    fs::remove_file(workshop.path("dcl/daemon/dcld")).unwrap();
    fs::write(workshop.path("dcl/daemon/dcld"), "the real one").unwrap();
    assert_mentions(&workshop.kernway("icd install --dopencl dcl").exits_with(1).err, &["dcld is not Kernway's"]);
    assert_eq!(workshop.kernway("icd uninstall --dopencl dcl").succeeds().out.lines().count(), 4);
    assert_eq!(workshop.read("dcl/daemon/dcld"), "the real one");
}

#[test]
fn a_program_adds_a_node_while_it_runs() {
    let Some(workshop) = Workshop::with_opencl() else { return };
    workshop.kernway("icd install --dopencl dcl").succeeds();
    workshop.compile("added_node", &WITH_EXTENSIONS);
    let nodes = nodes(2);
    let printed = workshop.exec_on(&nodes[..1], "./added_node").arg(&nodes[1].address).succeeds();
    assert_eq!(printed.out, format!("{} 2\n", nodes[1].address));
}

#[test]
fn broadcast_and_reduce_are_right_over_three_nodes_and_move_data_between_them() {
    let Some(workshop) = Workshop::with_opencl() else { return };
    workshop.kernway("icd install --dopencl dcl").succeeds();
    workshop.compile("collectives", &WITH_EXTENSIONS);
    let nodes = nodes(3);
    assert_eq!(workshop.exec_on(&nodes, "./collectives").succeeds().out, "right\n");

    workshop.exec_on(&nodes, "--trace t.json ./collectives").succeeds();
    let timeline = crate::trace::Timeline::of(&workshop);
    assert_eq!(timeline.totals("call", "clEnqueueBroadcastBufferWWU").0, 7);
    assert_eq!(timeline.totals("call", "clEnqueueCopyBuffer").0, 0, "the program itself copies nothing");
    // Two of the broadcast's targets, and two of the first reduction's sources, are a megabyte on another node.
    assert!(timeline.totals("move", "").1 > 4_000_000);
    assert!(!workshop.read("t.json").contains("through the client"));
}
