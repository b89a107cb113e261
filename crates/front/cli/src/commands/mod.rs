//! One function for each subcommand that needs no compiler. The others are in `models`.

mod attached;
pub mod devices;
mod exec;
pub mod icd;
mod key;
mod manuals;
mod project;
mod serve;

pub use devices::devices;
pub use exec::{ExecArgs, exec};
pub use icd::{IcdCommand, icd};
pub use key::{KeyArgs, key};
pub use manuals::{completions, manuals};
pub use project::{ProjectCommand, project, stand_in};
pub use serve::{ServeArgs, WorkerArgs, serve, worker};
