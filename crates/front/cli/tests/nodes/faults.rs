//! Nodes that cannot be reached or that die, and clients and workers that die.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Stdio};
use std::thread;

use kernway_wire::handshake::{GREETING_BYTES, Greeting, greeting};
use kernway_wire::modules::Mode;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::Signal;

use crate::clients::{DIGITS, Link, User, dial, latest_worker, random_images, read_record, read_until_dropped};
use crate::network::{Host, Network};
use crate::node::{Node, PATIENCE, is_running, signal, wait_until};
use crate::sandbox::{Kernway, assert_mentions};
use crate::skip::skip;

fn on_host(host: &Host, command: Kernway) -> Kernway {
    let launcher = host.launcher();
    command.under(&launcher[0], &launcher[1..].iter().map(|word| word.to_str().unwrap()).collect::<Vec<_>>())
}

fn endless_bench(user: &User, node: &Node) -> Kernway {
    // Large enough that `bench`'s limit on runs is never reached.
    let model = "digits.onnx --shape images=256x1x16x16 --threads 1";
    user.with_key_of(node, &format!("bench {model} --seconds 600 --device {}/cpu", node.address))
}

/// A client's process, which is killed when this is dropped.
struct Running(Child);

impl Running {
    fn until_it_runs_a_model(mut command: Kernway, node: &Node) -> Running {
        let client = Running(command.0.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
        node.wait_for_log("worker=");
        let worker = latest_worker(node);
        let maps_a_module = |maps: String| maps.contains(node.folder().to_str().unwrap());
        wait_until("a model runs", || std::fs::read_to_string(format!("/proc/{worker}/maps")).is_ok_and(maps_a_module));
        client
    }

    #[track_caller]
    fn fails_saying(mut self, words: &[&str]) {
        wait_until("the client ends", || self.0.try_wait().unwrap().is_some());
        assert_eq!(self.0.wait().unwrap().code(), Some(1));
        assert_mentions(&std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap(), words);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_refused_connection_says_how_to_start_a_node() {
    // Bound, so that nothing else gets the port, but not listening.
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &"127.0.0.1:0".parse::<SocketAddr>().unwrap()).unwrap();
    let address = SocketAddr::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap().to_string();
    User::new().run_on(&address, "").fails_saying(&[&address, "refused the connection", "kernway serve"]);
}

#[test]
fn a_name_that_does_not_resolve_is_told_apart() {
    // In a namespace, so that no name server is asked.
    let Ok(network) = Network::new(1).inspect_err(|reason| skip(reason)) else { return };
    let user = User::new();
    on_host(&network.hosts[0], user.run_on("name.invalid", "")).fails_saying(&["name.invalid", "does not resolve"]);
}

#[test]
fn another_protocol_version_is_named_on_both_sides() {
    let mut from_the_future = greeting([7; 32]);
    from_the_future[8..12].copy_from_slice(&[98, 0, 99, 0]);

    let (listener, user) = (TcpListener::bind("127.0.0.1:0").unwrap(), User::new());
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        let _: Greeting = read_record(&socket);
        socket.write_all(&from_the_future).unwrap();
    });
    user.kernway("key new").succeeds();
    user.run_on(&address, "").fails_saying(&[&address, "protocol version 98 to 99", "upgrade Kernway here"]);

    let node = Node::start();
    let mut socket = dial(&node);
    socket.write_all(&from_the_future).unwrap();
    assert_eq!(read_until_dropped(socket).len(), GREETING_BYTES, "the node says which versions it speaks");
    node.wait_for_log("speaks protocol versions 98 to 99");
}

#[test]
fn killing_a_node_kills_its_workers_and_fails_the_waiting_call() {
    let (mut node, user) = (Node::start(), User::new());
    let client = Running::until_it_runs_a_model(endless_bench(&user, &node), &node);
    // A worker that can do nothing for itself.
    signal(latest_worker(&node), Signal::STOP);
    let workers = node.workers();
    assert_eq!(workers.len(), 2);
    node.kill();
    client.fails_saying(&["lost node", &node.address]);
    wait_until("the workers are dead", || !workers.iter().copied().any(is_running));
    assert!(!node.log().contains("error"));
}

#[test]
fn across_a_network_the_link_is_encrypted_and_a_partition_fails_the_waiting_call() {
    let Ok(network) = Network::new(2).inspect_err(|reason| skip(reason)) else { return };
    let (here, there, user) = (&network.hosts[0], &network.hosts[1], User::new());
    let node = Node::setup().inside(there.launcher(), &there.ip).start();
    let client = Running::until_it_runs_a_model(on_host(here, endless_bench(&user, &node)), &node);
    assert_mentions(&node.log(), &["tls=true"]);
    let worker = latest_worker(&node);

    there.cut_off_from(here);
    client.fails_saying(&["lost node", &node.address, "nothing was heard for 7 s"]);
    there.reconnect();
    wait_until("the node has let the client go", || !is_running(worker));
    let options = format!("--key-file {}", node.key_file().display());
    assert_mentions(&on_host(here, user.run_on(&node.address, &options)).succeeds().out, &[DIGITS]);
}

#[test]
fn a_client_that_is_killed_frees_its_worker_and_its_place() {
    let (node, user) = (Node::setup().with_metrics().arguments("--max-clients 1").start(), User::new());
    let client = Running::until_it_runs_a_model(endless_bench(&user, &node), &node);
    let worker = latest_worker(&node);
    drop(client);
    wait_until("the client is gone", || node.metric("kernway_clients") == 0);
    assert!(!is_running(worker));
    assert_eq!(node.metric("kernway_worker_crashes_total"), 0);
    Link::to(&node);
}

#[test]
fn a_worker_that_is_too_busy_to_read_ends_when_its_link_closes() {
    let (node, user) = (Node::setup().with_metrics().start(), User::new());
    let mut client = Link::to(&node);
    client.start_run(&user.compile_example(), &random_images(255), Mode::Time(10 * PATIENCE));
    wait_until("the run has begun", || node.metric("kernway_module_runs_total") > 0);
    drop(client);
    wait_until("the worker has ended", || node.metric("kernway_clients") == 0);
}

#[test]
fn a_client_learns_that_its_worker_crashed_and_others_go_on() {
    // With no OpenCL driver, whose handlers would swallow a signal that is only sent. `kernels` has those cases.
    let no_drivers = tempfile::tempdir().unwrap();
    let node = Node::setup().with_metrics().arguments("--tls on").env("OCL_ICD_VENDORS", no_drivers.path()).start();
    let mut bystander = Link::to(&node);
    for (fault, name) in [(Signal::SEGV, "SIGSEGV"), (Signal::ABORT, "SIGABRT")] {
        let mut client = Link::to(&node);
        // The client's side of the handshake ends before the worker's does.
        client.ask().unwrap();
        signal(latest_worker(&node), fault);
        assert_mentions(&client.end(), &[&node.address, "crashed", name]);
        node.wait_for_log(name);
    }
    assert_eq!(node.metric("kernway_worker_crashes_total"), 2);
    bystander.ask().unwrap();
}
