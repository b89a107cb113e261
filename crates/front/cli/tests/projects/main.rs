//! `kernway project`, on small projects of our own in each of the vendor's forms.

mod bad_input;
mod building;
mod cards;
mod hardware;
mod makefiles;
#[path = "../support/node.rs"]
mod node;
mod reading;
mod running;
#[path = "../../../../../tests/skip.rs"]
mod skip;
#[allow(dead_code, reason = "each test crate uses a part")]
#[path = "../support/workshop.rs"]
mod workshop;
mod workspace;
