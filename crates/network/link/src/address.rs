//! Nodes' names, and lists of them as people write them.

use std::collections::HashSet;
use std::net::{Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fmt};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, text};

pub const DEFAULT_PORT: u16 = 25025;
const MAX_NODES: usize = 4096;
const SLURM: &str = "slurm";

/// `host`, `host:port`, `[v6]:port` or a bare IPv6 address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    /// In lower case, and without brackets.
    pub host: String,
    pub port: u16,
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Address> {
        let wrong =
            |why: &str| Error::Setting(format!("{text:?} is not a node: {why}; write HOST, HOST:PORT or [V6]:PORT"));
        let is_v6 = |host: &str| host.split('%').next().is_some_and(|host| host.parse::<Ipv6Addr>().is_ok());
        let text = text.trim();
        let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((host, "")) if is_v6(host) => (host, None),
            Some((host, port)) if is_v6(host) && port.starts_with(':') => (host, Some(&port[1..])),
            _ if is_v6(text) => (text, None),
            _ => text.rsplit_once(':').map_or((text, None), |(host, port)| (host, Some(port))),
        };
        let is_name = !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c));
        if !(is_name || is_v6(host)) || host.contains('/') {
            return Err(wrong("its host is neither a name nor an IP address"));
        }
        let port =
            port.map_or(Ok(DEFAULT_PORT), str::parse).map_err(|_| wrong("its port is not a number up to 65535"))?;
        Ok(Address { host: host.to_lowercase(), port })
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Address {
        Address { host: address.ip().to_canonical().to_string(), port: address.port() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Address { host, port } = self;
        f.pad(&if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
    }
}

/// Nodes between commas, semicolons, spaces or line ends. `#` starts a comment. A node named twice counts once.
pub fn parse_nodes(list: &str) -> Result<Vec<Address>> {
    parse_list(list, |_| String::new())
}

/// The nodes in `KERNWAY_NODES`, or else in the file `DCL_NODE_FILE`, or else in `dcl.nodes`. It may be none.
pub fn nodes_from_environment() -> Result<Vec<Address>> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(list) = variable("KERNWAY_NODES") {
        return parse_list(&list.to_string_lossy(), |_| "KERNWAY_NODES: ".into());
    }
    match variable("DCL_NODE_FILE")
        .map(PathBuf::from)
        .or_else(|| Some("dcl.nodes".into()).filter(|path: &PathBuf| path.exists()))
    {
        Some(file) => read_list(&file),
        None => Ok(Vec::new()),
    }
}

/// Whether the list is the one word that has the `kernway` command start nodes through Slurm.
pub fn asks_for_slurm(list: &str) -> bool {
    let mut names = names(list).map(|(_, name)| name).peekable();
    names.peek().is_some() && names.all(|name| name.eq_ignore_ascii_case(SLURM))
}

fn read_list(file: &Path) -> Result<Vec<Address>> {
    let list = text::read(file)
        .map_err(|cause| Error::Setting(format!("cannot read the list of nodes {}: {cause}", file.display())))?;
    parse_list(&list, |line| format!("{}:{line}: ", file.display()))
}

/// Each with the number of its line.
fn names(list: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_separator = |c: char| c.is_whitespace() || ",;".contains(c);
    let words =
        text::lines(list).flat_map(move |(number, line)| line.split(is_separator).map(move |word| (number, word)));
    words.filter(|(_, name)| !name.is_empty())
}

fn parse_list(list: &str, place: impl Fn(usize) -> String) -> Result<Vec<Address>> {
    let (mut nodes, mut seen) = (Vec::new(), HashSet::new());
    for (number, name) in names(list) {
        if name.eq_ignore_ascii_case(SLURM) {
            return Err(Error::Setting(format!(
                "{}only the `kernway` command starts the nodes `slurm`, and with no others beside them: run a program \
                 under `kernway exec --nodes slurm`; for a host of that name, write slurm:{DEFAULT_PORT}",
                place(number)
            )));
        }
        let node: Address = name.parse().map_err(|error| Error::Setting(format!("{}{error}", place(number))))?;
        if seen.insert(node.clone()) {
            nodes.push(node);
        }
        if nodes.len() > MAX_NODES {
            return Err(Error::Setting(format!("{}a list may name at most {MAX_NODES} nodes", place(number))));
        }
    }
    Ok(nodes)
}
