//! `--device`, and the flags that go with a node's device or a pool.

use std::str::FromStr;

use anyhow::Result;
use clap::Args;
use kernway::{Device, DeviceKind, Node, Pool};

use crate::link_args::{LinkArgs, NodeArgs};
use crate::terminal;

#[derive(Clone)]
pub enum DeviceName {
    One(Device),
    /// `any/cuda` and its kin: the least busy among `--nodes`.
    Any(DeviceKind),
}

#[derive(Args)]
pub struct NetworkArgs {
    #[command(flatten)]
    pub nodes: NodeArgs,
    #[command(flatten)]
    link: LinkArgs,
}

impl FromStr for DeviceName {
    type Err = kernway::Error;

    fn from_str(name: &str) -> kernway::Result<DeviceName> {
        match name.strip_prefix("any/") {
            Some(kind) => kind.parse().map(DeviceName::Any),
            None => name.parse().map(DeviceName::One),
        }
    }
}

impl NetworkArgs {
    /// A command calls this once, so that it compiles for the device that it loads on.
    pub fn choose(&self, name: &DeviceName) -> Result<Device> {
        let device = match name {
            DeviceName::One(device @ Device::Remote(remote)) => self.configured(remote.node().clone())?.device(device),
            DeviceName::One(device) => device.clone(),
            DeviceName::Any(kind) => {
                let device = self.pool()?.choose(*kind, warn_of_node)?;
                terminal::note(format!("any/{kind} is {device}"));
                return Ok(device);
            }
        };
        if !self.nodes.nodes.is_empty() && !matches!(device, Device::Remote(_)) {
            let kind = device.kind();
            terminal::note(format!("using this machine's {device}; to use --nodes, pass --device any/{kind}"));
        }
        Ok(device)
    }

    pub fn pool(&self) -> Result<Pool> {
        let addresses = self.nodes.addresses()?;
        let nodes = addresses.iter().map(|address| self.configured(address.to_string().parse()?));
        Ok(Pool::new(nodes.collect::<Result<Vec<_>>>()?))
    }

    fn configured(&self, mut node: Node) -> Result<Node> {
        let LinkArgs { key_file, tls, compression } = &self.link;
        if let Some(path) = key_file {
            node = node.key_file(path);
        }
        if let Some(is_on) = *tls {
            node = node.tls(is_on);
        }
        if let Some(compression) = compression {
            node = node.compression(compression.to_string().parse()?);
        }
        Ok(node)
    }
}

pub fn warn_of_node(error: kernway::Error) {
    terminal::warn(&anyhow::Error::new(error).context("passing over a node"));
}
