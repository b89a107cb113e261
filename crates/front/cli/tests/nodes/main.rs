//! `kernway serve` and its clients, as real processes.

mod clients;
mod faults;
mod kernels;
mod keys;
mod limits;
#[path = "../support/network.rs"]
mod network;
#[path = "../support/node.rs"]
mod node;
#[allow(dead_code, reason = "these tests use a part")]
#[path = "../cli/sandbox.rs"]
mod sandbox;
#[path = "../../../../../tests/skip.rs"]
mod skip;
mod starting;
mod strangers;
mod tickets;
#[allow(dead_code, reason = "these tests use a part")]
#[path = "../support/workshop.rs"]
mod workshop;
