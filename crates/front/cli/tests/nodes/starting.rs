//! How a node starts and stops, and what its workers inherit.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;

use crate::clients::{Link, User, latest_worker};
use crate::node::{Node, is_running, signal, wait_until};
use crate::sandbox::assert_mentions;

#[test]
fn the_first_start_makes_a_private_key_and_says_how_to_bring_it_to_a_client() {
    let mut node = Node::start();
    let key = fs::read_to_string(node.key_file()).unwrap();
    assert_eq!(fs::metadata(node.key_file()).unwrap().permissions().mode() & 0o777, 0o600);
    assert_mentions(&node.log(), &["made a key", node.key_file().to_str().unwrap(), "kernway key add", "run code"]);
    node.restart();
    Link::to(&node);
    assert_eq!(fs::read_to_string(node.key_file()).unwrap(), key);
    assert!(!node.log().contains(key.trim()), "the key is in the log");
}

#[test]
fn a_quiet_node_logs_nothing() {
    let mut node = Node::setup().arguments("--quiet").start();
    Link::to(&node);
    node.stop_with(Signal::TERM);
    assert_eq!(node.log(), "");
}

#[test]
fn a_port_in_use_is_named_with_the_way_out() {
    let (node, user) = (Node::start(), User::new());
    user.kernway(&format!("serve --listen {}", node.address)).fails_saying(&[&node.address, "give --listen another"]);
    user.kernway(&format!("serve --listen 0 --metrics {}", node.address)).fails_saying(&["give --metrics another"]);
}

#[test]
fn wrong_options_and_key_files_are_refused_before_listening() {
    let user = User::new();
    for (options, words) in [
        ("--listen host:99999", "port"),
        ("--listen 0 --max-memory 512", "512M"),
        ("--listen 0 --max-cache lots", "512M"),
        ("--listen 0 --max-clients 0", "--max-clients"),
        ("--listen 0 --tls maybe", "neither on nor off"),
    ] {
        assert_mentions(&user.kernway(&format!("serve {options}")).exits_with(2).err, &[words]);
    }
    user.0.write("short", "# ours\npassword\n");
    user.kernway("serve --listen 0 --key-file short").fails_saying(&["short:2", "not a key"]);
    user.0.write("empty", "");
    user.kernway("serve --listen 0 --key-file empty").fails_saying(&["holds no key", "kernway key new"]);
    user.kernway("worker info").fails_saying(&["only `kernway serve` starts workers"]);
}

#[test]
fn sigint_and_sigterm_stop_the_node_cleanly_and_its_clients_learn_why() {
    for stop in [Signal::INT, Signal::TERM] {
        let mut node = Node::start();
        let _hung = Link::to(&node);
        signal(latest_worker(&node), Signal::STOP);
        let (client, workers) = (Link::to(&node), node.workers());
        assert!(node.stop_with(stop).success());
        assert_mentions(&client.end(), &[&node.address, "the node is stopping"]);
        assert!(!workers.into_iter().any(is_running));
        assert!(!node.log().contains("WARN"));
    }
}

#[test]
fn a_spare_worker_is_waiting_when_a_client_comes_and_is_replaced_if_it_dies() {
    let node = Node::start();
    let spares = node.workers();
    let _first = Link::to(&node);
    assert_eq!(spares, [latest_worker(&node)]);

    wait_until("there is another spare", || node.workers().len() == 2);
    signal(node.workers().into_iter().find(|worker| *worker != spares[0]).unwrap(), Signal::KILL);
    node.wait_for_log("the spare worker ended");
    Link::to(&node);
}

#[test]
fn workers_do_not_inherit_what_points_at_kernways_own_driver() {
    let user = User::new();
    let (ours, other) = (user.0.path("ours"), user.0.path("other"));
    fs::create_dir(&ours).unwrap();
    user.0.write("libkernway_opencl.so", "");
    symlink(user.0.path("libkernway_opencl.so"), ours.join("libOpenCL.so.1")).unwrap();
    user.0.write("ours/kernway.icd", "libkernway_opencl.so\n");
    let node = Node::setup()
        .env("LD_LIBRARY_PATH", format!("{}:{}", ours.display(), other.display()))
        .env("LD_PRELOAD", user.0.path("libkernway_opencl.so"))
        .env("OCL_ICD_VENDORS", &ours)
        .start();
    let _client = Link::to(&node);

    let variables = fs::read_to_string(format!("/proc/{}/environ", latest_worker(&node))).unwrap();
    let value = |name: &str| variables.split('\0').find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    assert_eq!(value("KERNWAY_IN_NODE"), Some("1"));
    assert_eq!(value("LD_LIBRARY_PATH"), other.to_str());
    assert_eq!((value("LD_PRELOAD"), value("OCL_ICD_VENDORS")), (None, None));
}
