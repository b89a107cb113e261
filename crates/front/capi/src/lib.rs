//! The small runtime: a C API that loads and runs CPU modules. `include/kernway.h` is generated from it.
//!
//! It must not know the compiler, the network or any GPU. It opens no library and starts no process.

mod api;
mod failure;
mod outputs;
mod port;
mod session;
mod view;

// For `kernway-run`, which is this runtime with a `main`.
pub use failure::Failure;
pub use outputs::Outputs;
pub use session::Session;
