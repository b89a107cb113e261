//! The command line. Scripts depend on it: add to it, and keep what is here.

use clap::{Parser, Subcommand};

use crate::device_args::NetworkArgs;

/// Run models and kernels on any device, here or across the network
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
    /// Print the script that completes Kernway's commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages
    Manuals {
        /// Where to put them, such as ~/.local/share/man/man1
        #[arg(value_name = "DIR")]
        folder: std::path::PathBuf,
    },
}
