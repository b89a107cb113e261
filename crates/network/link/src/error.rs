use std::path::PathBuf;

use kernway_wire::handshake::{NEWEST_VERSION, OLDEST_VERSION};

use crate::Address;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each is one line: what happened, to whom, and what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A key file, a list of nodes or a variable is wrong. The text gives the place and the remedy.
    #[error("{0}")]
    Setting(String),
    #[error("cannot find node {node}: the name does not resolve ({cause}); check its spelling, or give an IP address")]
    UnknownName { node: Address, cause: String },
    #[error(
        "node {node} refused the connection: nothing listens there; start `kernway serve --listen 0.0.0.0:{}` on it",
        node.port
    )]
    NotListening { node: Address },
    #[error("cannot reach node {node}: {cause}; check that it is up, and that no firewall blocks the port")]
    Unreachable { node: Address, cause: String },
    #[error("{node} is not a Kernway node; check the port")]
    NotANode { node: Address },
    #[error(
        "node {node} speaks protocol version {}, and this program version {}; upgrade Kernway {}",
        versions(*oldest, *newest),
        versions(OLDEST_VERSION, NEWEST_VERSION),
        if *newest < OLDEST_VERSION { "there" } else { "here" }
    )]
    Version { node: Address, oldest: u16, newest: u16 },
    #[error(
        "there is no key for node {node} in {}; give that machine's key to `kernway key add {node}`, or pass --key-file",
        key_file.display()
    )]
    NoKey { node: Address, key_file: PathBuf },
    #[error(
        "node {node} refused the key in {}; give that machine's key to `kernway key add {node}`, or pass --key-file",
        key_file.display()
    )]
    WrongKey { node: Address, key_file: PathBuf },
    #[error("node {node} refused the ticket: it has been used, has expired or is for another node")]
    WrongTicket { node: Address },
    #[error("{peer} could not prove that it holds the key; something between here and there may be relaying the link")]
    Impostor { peer: String },
    #[error("node {node} has as many clients as it allows; try again later, or raise its limit")]
    Full { node: Address },
    #[error("node {node} could not start a worker; see its log")]
    NoWorker { node: Address },
    /// The link was up, and is not any more.
    #[error("lost {peer}: {cause}")]
    Lost { peer: String, cause: String },
    /// What arrived, or was to be sent, breaks the protocol.
    #[error("the other side {0}")]
    Protocol(#[from] kernway_wire::Error),
}

fn versions(oldest: u16, newest: u16) -> String {
    if oldest == newest { newest.to_string() } else { format!("{oldest} to {newest}") }
}
