//! The processor that this program runs on: the crate `kernway-cpu`, and the outside libraries that it leaves out.

mod libraries;

pub use kernway_cpu::*;
pub(crate) use libraries::{Installed, find_library};
