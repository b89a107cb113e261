//! `kernway exec` and `kernway icd`, with C programs of our own on PoCL.

mod dopencl;
mod icd;
mod launch;
#[path = "../support/network.rs"]
mod network;
#[path = "../support/node.rs"]
mod node;
#[path = "../../../../../tests/skip.rs"]
mod skip;
mod trace;
#[path = "../support/workshop.rs"]
mod workshop;
