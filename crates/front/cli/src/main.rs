//! The kernway command.
fn main() {}
