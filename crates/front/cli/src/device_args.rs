//! `--device`, and the flags that go with a node's device or a pool.

use std::str::FromStr;
use std::sync::OnceLock;

use anyhow::{Result, bail, ensure};
use clap::Args;
use kernway::{Device, DeviceKind, Node, Pool};

use crate::link_args::{LinkArgs, NodeArgs};
use crate::slurm::JobNodes;
use crate::terminal;

#[derive(Clone)]
pub enum DeviceName {
    One(Device),
    /// `any/cuda` and its kin: the least busy among `--nodes`.
    Any(DeviceKind),
    /// `all/cuda` and its kin, for `tune`.
    All(DeviceKind),
}

#[derive(Args)]
pub struct NetworkArgs {
    #[command(flatten)]
    pub nodes: NodeArgs,
    #[command(flatten)]
    link: LinkArgs,
    /// Started when first needed.
    #[arg(skip)]
    job: OnceLock<JobNodes>,
}

impl FromStr for DeviceName {
    type Err = kernway::Error;

    fn from_str(name: &str) -> kernway::Result<DeviceName> {
        match name.split_once('/') {
            Some(("any", kind)) => kind.parse().map(DeviceName::Any),
            Some(("all", kind)) => kind.parse().map(DeviceName::All),
            _ => name.parse().map(DeviceName::One),
        }
    }
}

impl NetworkArgs {
    /// A command calls this once, so that it compiles for the device that it loads on.
    pub fn choose(&self, name: &DeviceName) -> Result<Device> {
        let device = match name {
            DeviceName::One(device @ Device::Remote(remote)) => self.named(remote.node())?.device(device),
            DeviceName::One(device) => device.clone(),
            DeviceName::All(kind) => bail!("only `tune` takes all/{kind}; any/{kind} chooses one such device"),
            DeviceName::Any(kind) => {
                let device = self.pool()?.choose(*kind, warn_of_node)?;
                terminal::note(format!("any/{kind} is {}", self.name_of(&device)));
                return Ok(device);
            }
        };
        if !self.nodes.nodes.is_empty() && !matches!(device, Device::Remote(_)) {
            let kind = device.kind();
            terminal::note(format!("using this machine's {device}; to use --nodes, pass --device any/{kind}"));
        }
        Ok(device)
    }

    /// The names, with each `all/KIND` replaced by the nodes' devices of that kind.
    pub fn spell_out(&self, names: &[DeviceName]) -> Result<Vec<DeviceName>> {
        let mut spelled = Vec::new();
        for name in names {
            let DeviceName::All(kind) = name else {
                spelled.push(name.clone());
                continue;
            };
            let pool = self.pool()?;
            ensure!(!pool.nodes().is_empty(), "all/{kind} needs nodes; pass --nodes A,B or set KERNWAY_NODES");
            let answers = pool.devices(&[*kind]).into_iter().filter_map(|answer| answer.map_err(warn_of_node).ok());
            let devices: Vec<_> = answers.flatten().map(|info| info.device).collect();
            ensure!(!devices.is_empty(), "no node offers a {kind} device; `kernway devices` lists what they have");
            let listed: Vec<_> = devices.iter().map(|device| self.name_of(device)).collect();
            terminal::note(format!("all/{kind} is {}", listed.join(", ")));
            spelled.extend(devices.into_iter().map(DeviceName::One));
        }
        Ok(spelled)
    }

    /// What `--device` takes for it, also in a later command.
    pub fn name_of(&self, device: &Device) -> String {
        let name = device.to_string();
        let in_job = |(node, local)| Some(format!("{}/{local}", self.job.get()?.host_of(node)?));
        name.split_once('/').and_then(in_job).unwrap_or(name)
    }

    pub fn pool(&self) -> Result<Pool> {
        let addresses = if self.nodes.are_slurms() { self.job()?.addresses() } else { self.nodes.addresses()? };
        let nodes = addresses.iter().map(|address| self.configured(address.to_string().parse()?));
        Ok(Pool::new(nodes.collect::<Result<Vec<_>>>()?))
    }

    fn job(&self) -> Result<&JobNodes> {
        match self.job.get() {
            Some(job) => Ok(job),
            None => JobNodes::start().map(|job| self.job.get_or_init(|| job)),
        }
    }

    /// With `--nodes slurm`, a host's name stands for the job's node there.
    fn named(&self, node: &Node) -> Result<Node> {
        let address = node.to_string().parse()?;
        let own =
            if self.nodes.are_slurms() && JobNodes::may_hold(&address) { self.job()?.find(&address) } else { None };
        self.configured(own.map_or(Ok(node.clone()), |own| own.to_string().parse())?)
    }

    fn configured(&self, mut node: Node) -> Result<Node> {
        let LinkArgs { key_file, tls, compression } = &self.link;
        let job = self.job.get().filter(|job| job.host_of(&node.to_string()).is_some());
        if let Some(path) = job.map(|job| &job.key_file).or(key_file.as_ref()) {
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
