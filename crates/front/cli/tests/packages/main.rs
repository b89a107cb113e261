//! The ways to install, and the README's first screen, each tried from a shell outside the checkout.
//!
//! They pack the debug build, and borrow numpy and maturin from the tests' Python. With `KERNWAY_TEST_FROM_SOURCE`,
//! which `cargo xtask install-check` sets, they build for release and fetch what a user would.

mod machine;
#[path = "../support/node.rs"]
mod node;
mod readme;
#[path = "../../../../../tests/skip.rs"]
mod skip;
mod system;
mod wheel;
#[allow(dead_code, reason = "these tests compile no OpenCL program")]
#[path = "../support/workshop.rs"]
mod workshop;
