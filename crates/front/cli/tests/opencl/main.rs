//! The OpenCL driver, with C programs of our own: what they do on PoCL they must do through a node.

mod commands;
mod loading;
mod many_nodes;
#[path = "../support/node.rs"]
mod node;
mod objects;
mod scenario;
#[path = "../../../../../tests/skip.rs"]
mod skip;
mod tap;
mod vendors;
#[allow(dead_code, reason = "each test crate uses a part")]
#[path = "../support/workshop.rs"]
mod workshop;

use workshop::{Run, Workshop};

/// Runs `programs/NAME.c` natively, and through a node that works in another folder. Gives what both printed.
#[track_caller]
fn prints_the_same(workshop: &Workshop, name: &str, node_count: usize) -> String {
    let native = workshop.command(format!("./{name}")).succeeds().out;
    let remote = workshop.exec_on(&workshop::nodes(node_count), &format!("-- ./{name}")).succeeds().out;
    let differences: Vec<_> = native.lines().zip(remote.lines()).filter(|(native, remote)| native != remote).collect();
    assert!(native == remote, "natively, and through a node: {differences:#?}");
    native
}
