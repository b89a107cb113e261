//! The server that offers a machine's devices: a parent that admits clients, and a worker process for each.
//!
//! It must not know the compiler, and the parent must not know what a client asks for.

mod control;
mod modules;
mod opencl;
mod parent;
mod settings;
#[cfg_attr(target_os = "linux", path = "system/linux.rs")]
#[cfg_attr(target_os = "macos", path = "system/macos.rs")]
mod system;
mod tally;
mod waiting;
mod worker;

pub use parent::{Config, Server, StartError};
pub use settings::Settings;
pub use tally::Counter;
pub use worker::{Occupation, OverMemoryLimit, Reservation, Worker, run_worker};

/// How a service ended. An error is logged, and told to the client if its link still stands.
type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;
