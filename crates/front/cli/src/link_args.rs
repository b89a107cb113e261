//! The flags of every command that reaches a node.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use kernway_link::{Address, Compression, Options, asks_for_slurm, nodes_from_environment, parse_nodes, parse_switch};

#[derive(Args, Clone, Default)]
pub struct LinkArgs {
    /// The key to prove [default: the one held for the node, or else your own]
    #[arg(long, value_name = "F")]
    pub key_file: Option<PathBuf>,
    /// Encrypt the link. It is encrypted if either side wants that [default: on, except on loopback]
    #[arg(long, value_name = "on|off", value_parser = parse_switch)]
    pub tls: Option<bool>,
    /// auto, off, lz4 or 842 [default: auto]
    #[arg(long, value_name = "C")]
    pub compression: Option<Compression>,
}

#[derive(Args, Clone, Default)]
pub struct NodeArgs {
    /// Nodes, as HOST, HOST:PORT or [V6]:PORT; or slurm, for one on each host of this allocation [default: KERNWAY_NODES]
    #[arg(long, value_name = "A,B")]
    pub nodes: Vec<String>,
}

impl LinkArgs {
    /// The flags, over the environment's settings.
    pub fn options(&self) -> Result<Options> {
        let inherited = Options::from_environment()?;
        Ok(Options {
            key_file: self.key_file.clone().or(inherited.key_file),
            tls: self.tls.or(inherited.tls),
            compression: self.compression.unwrap_or(inherited.compression),
        })
    }
}

impl NodeArgs {
    /// Whether the flag, or else the environment, asks for nodes on the hosts of a Slurm allocation.
    pub fn are_slurms(&self) -> bool {
        let list = if self.nodes.is_empty() { env::var("KERNWAY_NODES").ok() } else { Some(self.nodes.join("\n")) };
        list.is_some_and(|list| asks_for_slurm(&list))
    }

    /// Those of the flag, or else of the environment. It may be none.
    pub fn addresses(&self) -> Result<Vec<Address>> {
        Ok(if self.nodes.is_empty() { nodes_from_environment() } else { parse_nodes(&self.nodes.join("\n")) }?)
    }
}
