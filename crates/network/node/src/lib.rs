//! The server that offers a machine's devices: a parent that admits clients, and a worker process for each.
//!
//! It must not know the compiler, and the parent must not know what a client asks for.

// The other modules join when the link does. Services use `crate::{Worker, Counter, Reservation, Occupation, Outcome}`.
mod settings;

pub use settings::Settings;

/// How a service ended. An error is logged, and told to the client if its link still stands.
pub type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;
