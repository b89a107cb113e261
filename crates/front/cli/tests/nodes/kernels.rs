//! Workers that run real OpenCL kernels on PoCL, which brings signal handlers and threads of its own.

use std::process::{Child, Command, Stdio};
use std::slice;

use rustix::process::Signal;

use crate::clients::latest_worker;
use crate::node::{KERNWAY, Node, is_running, signal, wait_until};
use crate::workshop::{Run, Workshop, assert_mentions};

fn workshop() -> Option<Workshop> {
    let workshop = Workshop::with_opencl()?;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nodes/misbehave.c");
    workshop.command("cc").args(["-Wall", "-Werror", "-o", "misbehave", source, "-lOpenCL"]).succeeds();
    Some(workshop)
}

fn program(workshop: &Workshop, node: &Node, conduct: &str) -> Command {
    workshop.exec_on(slice::from_ref(node), &format!("-- ./misbehave {conduct}"))
}

#[test]
fn a_kernel_that_faults_is_reported_as_a_crash_and_the_node_goes_on() {
    let Some(workshop) = workshop() else { return };
    let node = Node::start();
    assert_mentions(&program(&workshop, &node, "crash").exits_with(1).err, &[&node.address, "crashed with SIGSEGV"]);
    assert_eq!(program(&workshop, &node, "behave").succeeds().out, "42\n");
}

fn start_spinning(workshop: &Workshop, node: &Node) -> Child {
    program(workshop, node, "behave").succeeds();
    // All but the last read.
    let until_the_spin = 2 * node.metric("kernway_opencl_commands_total") - 1;
    let client = program(workshop, node, "spin").stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the kernel is enqueued", || node.metric("kernway_opencl_commands_total") == until_the_spin);
    client
}

#[test]
fn a_kernel_that_never_ends_dies_with_its_client() {
    let Some(workshop) = workshop() else { return };
    let node = Node::setup().with_metrics().start();
    let mut client = start_spinning(&workshop, &node);
    let worker = latest_worker(&node);
    client.kill().unwrap();
    client.wait().unwrap();
    wait_until("the worker has ended", || !is_running(worker));
}

#[test]
fn an_abort_is_reported_although_the_driver_took_over_the_signal() {
    let Some(workshop) = workshop() else { return };
    let node = Node::setup().with_metrics().start();
    let client = start_spinning(&workshop, &node);
    let sent = node.metric("kernway_sent_bytes_total");
    wait_until("the worker has made its periodic check", || node.metric("kernway_sent_bytes_total") > sent);
    signal(latest_worker(&node), Signal::ABORT);
    assert_mentions(&String::from_utf8_lossy(&client.wait_with_output().unwrap().stderr), &["crashed with SIGABRT"]);
}

#[test]
fn a_node_started_under_exec_offers_its_machines_own_driver() {
    let Some(workshop) = workshop() else { return };
    let outer = Node::setup().with_metrics().start();
    let launcher = [KERNWAY, "exec", "--nodes", &outer.address, "--"].map(Into::into).into();
    let inner = Node::setup().with_key_of(&outer).inside(launcher, "127.0.0.1").start();
    assert_eq!(program(&workshop, &inner, "behave").succeeds().out, "42\n");
    assert_eq!(outer.metric("kernway_opencl_commands_total"), 0);
}

#[test]
fn a_node_offers_only_the_platforms_that_match() {
    let Some(workshop) = workshop() else { return };
    let matching = Node::setup().arguments("--platform Portable --force-flush").start();
    assert_eq!(program(&workshop, &matching, "behave").succeeds().out, "42\n");
    let other = Node::setup().arguments("--platform Imaginary").start();
    program(&workshop, &other, "behave").exits_with(3);
}
