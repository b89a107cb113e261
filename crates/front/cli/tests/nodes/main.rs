//! `kernway serve` and its clients, as real processes.

#[path = "../support/network.rs"]
mod network;
#[path = "../support/node.rs"]
mod node;
