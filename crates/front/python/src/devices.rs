//! Devices, here and on nodes.

use std::path::PathBuf;

use kernway::{Device, DeviceInfo, DeviceKind, Node, Pool};
use pyo3::prelude::*;

use crate::compiling::log;
use crate::errors::Result;
use crate::fork;
use crate::waiting::{OnSignal, in_background};

/// A `kernway.Device`. Where a list of nodes is wanted, its name is that list.
#[derive(Clone, FromPyObject)]
pub struct DeviceName {
    name: String,
    key_file: Option<PathBuf>,
    tls: Option<bool>,
    compression: Option<String>,
}

/// The fields of `kernway.DeviceInfo`.
type Listed = (String, String, Vec<String>, u64, Option<u64>);

impl DeviceName {
    pub fn resolve(&self) -> Result<Device> {
        let device = self.name.parse()?;
        fork::claim(&device)?;
        Ok(match &device {
            Device::Remote(remote) => self.configure(remote.node().clone())?.device(&device),
            _ => device,
        })
    }

    fn configure(&self, node: Node) -> Result<Node> {
        let node = self.tls.into_iter().fold(self.key_file.iter().fold(node, Node::key_file), Node::tls);
        Ok(self.compression.as_deref().map(str::parse).transpose()?.into_iter().fold(node, Node::compression))
    }

    /// With none named, those of the environment.
    fn pool(&self) -> Result<Pool> {
        let nodes = if self.name.is_empty() { Node::from_environment()? } else { Node::list(&self.name)? };
        Ok(Pool::new(nodes.into_iter().map(|node| self.configure(node)).collect::<Result<Vec<_>>>()?))
    }
}

fn listed(info: DeviceInfo) -> Listed {
    let targets = info.targets.iter().map(ToString::to_string).collect();
    (info.device.to_string(), info.description, targets, info.memory_bytes, info.load)
}

/// Of one kind, or of all. A kind whose driver is missing has none.
#[pyfunction]
pub fn local_devices(py: Python<'_>, kind: Option<&str>) -> Vec<Listed> {
    let kinds = DeviceKind::ALL.iter().copied().filter(|known| kind.is_none_or(|kind| known.to_string() == kind));
    let usable = kinds.filter(|kind| *kind == DeviceKind::Cpu || fork::claim_gpus());
    py.detach(|| usable.flat_map(|kind| kind.devices().unwrap_or_default()).map(listed).collect())
}

#[pyfunction]
pub fn node_devices(py: Python<'_>, nodes: DeviceName) -> Result<Vec<Listed>> {
    let pool = nodes.pool()?;
    in_background(py, OnSignal::Abandon, move |_| {
        let answers = pool.devices(DeviceKind::ALL).into_iter().collect::<kernway::Result<Vec<_>>>()?;
        Ok(answers.into_iter().flatten().map(listed).collect())
    })
}

#[pyfunction]
pub fn choose_device(py: Python<'_>, kind: &str, nodes: DeviceName) -> Result<String> {
    let (kind, pool) = (kind.parse()?, nodes.pool()?);
    in_background(py, OnSignal::Abandon, move |_| {
        Ok(pool.choose(kind, |down| log("warning", &down.to_string()))?.to_string())
    })
}
