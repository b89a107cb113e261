//! The command line. Scripts depend on it: add to it, and keep what is here.

use clap::{Parser, Subcommand};

use crate::device_args::NetworkArgs;

/// Compile ONNX models to native code, and run them.
#[derive(Parser)]
#[command(name = "kernway", version)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    #[cfg(feature = "compiler")]
    #[command(flatten)]
    Model(Box<crate::models::ModelCommand>),
    /// List the devices that can run a model, here and on nodes
    Devices {
        #[command(flatten)]
        network: NetworkArgs,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Build and emulate SDx and Vitis projects
    #[command(subcommand)]
    Project(Box<crate::commands::ProjectCommand>),
    /// Offer this machine's devices to others
    Serve(crate::commands::ServeArgs),
    #[command(hide = true)]
    Worker(crate::commands::WorkerArgs),
    /// Manage the keys that a node takes, and those that a client holds
    Key(crate::commands::KeyArgs),
    /// Run an OpenCL program on the devices of the nodes
    Exec(crate::commands::ExecArgs),
    /// Register Kernway's OpenCL driver with this machine's OpenCL loader, or remove it
    #[command(subcommand)]
    Icd(crate::commands::IcdCommand),
}
