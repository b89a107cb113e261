//! Set-up, tests, lints and benchmarks.
fn main() {}
