use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use kernway_link::{Address, Options};
use kernway_remote::Offer;

use crate::{Compression, Device, DeviceInfo, DeviceKind, Error, ErrorKind, RemoteDevice, Result};

/// A machine that runs `kernway serve`, and how to reach it. Making one does not connect.
///
/// It parses from `HOST`, `HOST:PORT` or `[V6]:PORT`. Its settings start as `KERNWAY_KEY_FILE`, `KERNWAY_TLS` and
/// `KERNWAY_COMPRESSION` give them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Node {
    pub(crate) address: Address,
    pub(crate) options: Options,
}

impl Node {
    /// The nodes in a list as people write it: between commas or on lines, with `#` before a comment.
    pub fn list(text: &str) -> Result<Vec<Node>> {
        kernway_link::parse_nodes(text).map_err(bad_setting)?.into_iter().map(Node::at).collect()
    }

    /// The nodes in `KERNWAY_NODES`, or else in dOpenCL's node file. It may be none.
    pub fn from_environment() -> Result<Vec<Node>> {
        kernway_link::nodes_from_environment().map_err(bad_setting)?.into_iter().map(Node::at).collect()
    }

    /// Proves the key in this file. The default is the key held for the node, or else the user's own.
    pub fn key_file(mut self, path: impl Into<PathBuf>) -> Node {
        self.options.key_file = Some(path.into());
        self
    }

    /// Whether to ask for TLS; the default is yes, except on loopback. A node that wants it gets it either way.
    pub fn tls(mut self, is_on: bool) -> Node {
        self.options.tls = Some(is_on);
        self
    }

    /// Chooses how tensors and modules are compressed.
    pub fn compression(mut self, compression: Compression) -> Node {
        self.options.compression = match compression {
            Compression::Auto => kernway_link::Compression::Auto,
            Compression::Off => kernway_link::Compression::Off,
            Compression::Lz4 => kernway_link::Compression::Lz4,
            Compression::Ibm842 => kernway_link::Compression::Ibm842,
        };
        self
    }

    /// This node's device of the same kind and number as `device`.
    pub fn device(&self, device: &Device) -> Device {
        Device::Remote(RemoteDevice::new(self, device.id()))
    }

    /// Asks the node for its devices.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        self.devices_of(DeviceKind::ALL)
    }

    pub(crate) fn devices_of(&self, kinds: &[DeviceKind]) -> Result<Vec<DeviceInfo>> {
        let kinds: Vec<_> = kinds.iter().map(|kind| kind.resolve()).collect();
        let offers = kernway_remote::list(&self.address, &self.options, &kinds).map_err(Error::from_remote)?;
        let info = |Offer { description, load }: Offer| {
            DeviceInfo::new(Device::Remote(RemoteDevice::new(self, description.id)), description, Some(load))
        };
        Ok(offers.into_iter().map(info).collect())
    }

    fn at(address: Address) -> Result<Node> {
        Ok(Node { address, options: Options::from_environment().map_err(bad_setting)? })
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl FromStr for Node {
    type Err = Error;

    fn from_str(name: &str) -> Result<Node> {
        Node::at(name.parse().map_err(bad_setting)?)
    }
}

fn bad_setting(error: kernway_link::Error) -> Error {
    Error::new(ErrorKind::Unsupported, error)
}
