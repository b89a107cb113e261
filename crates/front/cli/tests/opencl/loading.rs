//! The ways into the driver, and what it says when it has no devices.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::node::Node;
use crate::workshop::{Run, Workshop, assert_mentions, driver};

/// The program with the driver preloaded, and no help from `exec`.
pub fn preloaded(workshop: &Workshop, program: &str, node: &Node) -> Command {
    let mut command = workshop.command(program);
    command.env("LD_PRELOAD", driver()).env("KERNWAY_NODES", &node.address).env("KERNWAY_KEY_FILE", node.key_file());
    command.env_remove("KERNWAY_LOG").env_remove("DCL_LOG_LEVEL");
    command
}

#[test]
fn the_driver_works_preloaded_and_in_place_of_the_loader() {
    let Some(workshop) = Workshop::with("count") else { return };
    let node = Node::start();
    let printed = preloaded(&workshop, "./count", &node).succeeds();
    assert_eq!([printed.out, printed.err], ["Kernway: 1 devices\n", ""]);

    symlink(driver(), workshop.path("libOpenCL.so.1")).unwrap();
    let printed =
        preloaded(&workshop, "./count", &node).env_remove("LD_PRELOAD").env("LD_LIBRARY_PATH", ".").succeeds();
    assert_eq!(printed.out, "Kernway: 1 devices\n");
    // Only there does Rust link with LLD, without which the library has no symbol versions.
    assert!(printed.err.is_empty() || !cfg!(target_arch = "x86_64"), "{}", printed.err);
}

#[test]
fn only_opencl_functions_are_exported() {
    let listed = Workshop::new()
        .command("nm")
        .args(["--dynamic", "--defined-only", "--format=just-symbols"])
        .arg(driver())
        .succeeds();
    assert_mentions(
        &listed.out,
        &["clIcdGetPlatformIDsKHR", "clCreateComputeNodeWWU", "clSetContextDestructorCallback"],
    );
    let others: Vec<_> =
        listed.out.lines().filter(|name| !name.starts_with("cl") && !name.starts_with("xcl")).collect();
    assert_eq!(others, [""; 0]);
}

#[test]
fn with_no_node_reachable_there_are_no_devices_and_one_line_says_why() {
    let Some(workshop) = Workshop::with("count") else { return };
    let (mut gone, stranger) = (Node::start(), Node::start());
    gone.kill();
    let both = format!("{},{}", gone.address, stranger.address);
    for (nodes, words) in [("", "KERNWAY_NODES"), ("a:b:c", "is not a node"), (&both, "refused the key")] {
        let printed = preloaded(&workshop, "./count", &gone).env("KERNWAY_NODES", nodes).succeeds();
        assert_eq!((printed.out.as_str(), printed.err.lines().count()), ("Kernway: 0 devices\n", 1), "{}", printed.err);
        assert_mentions(&printed.err, &[words]);
    }

    let mut command = preloaded(&workshop, "./count", &stranger);
    let printed = command.env("KERNWAY_NODES", both).succeeds();
    assert_eq!(printed.out, "Kernway: 1 devices\n");
    assert_mentions(&printed.err, &["warning", &gone.address]);
    assert_eq!(command.env("DCL_LOG_LEVEL", "ERROR").succeeds().err, "");
    assert_mentions(&command.env("KERNWAY_LOG", "info").succeeds().err, &["connected to node"]);
}

#[test]
fn a_node_never_offers_kernways_own_platform() {
    let Some(workshop) = Workshop::with("count") else { return };
    let inner = Node::start();
    assert_eq!(preloaded(&workshop, "./count", &inner).env("KERNWAY_IN_NODE", "1").succeeds().out, "no platform\n");

    fs::create_dir(workshop.path("vendors")).unwrap();
    fs::write(workshop.path("vendors/kernway.icd"), driver().as_os_str().as_encoded_bytes()).unwrap();
    fs::write(workshop.path("vendors/pocl.icd"), "libpocl.so.2").unwrap();
    let outer = Node::setup().with_key_of(&inner).env("OCL_ICD_VENDORS", workshop.path("vendors/"));
    let printed = preloaded(&workshop, "./count", &outer.env("KERNWAY_NODES", &inner.address).start()).succeeds();
    assert_eq!(printed.out, "Kernway: 1 devices\n");
}

#[test]
fn a_forked_child_gets_errors_and_leaves_its_parent_working() {
    let Some(workshop) = Workshop::with("forks") else { return };
    let printed = preloaded(&workshop, "./forks", &Node::start()).succeeds();
    assert_eq!(printed.err.lines().count(), 1, "{}", printed.err);
    assert_mentions(&printed.err, &["after fork"]);
}

#[test]
fn a_program_removes_a_node_and_hears_when_another_is_lost() {
    let Some(workshop) = Workshop::with_opencl() else { return };
    workshop.compile("compute_nodes", &[driver().to_str().unwrap()]);
    let first = Node::start();
    let second = Node::setup().with_key_of(&first).start();
    preloaded(&workshop, "./compute_nodes", &first).arg(&second.address).arg(second.pid().to_string()).succeeds();
}
