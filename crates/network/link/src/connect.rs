//! The client's side of the handshake.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use kernway_wire::handshake::{Side, Terms, Transcript, greeting, may_be_greeting};
use kernway_wire::{Error as WireError, random_bytes};

use crate::channel::arrived;
use crate::socket::Socket;
use crate::{Address, Error, Key, KeyFile, Options, Receiver, Refusal, Result, Sender, Service, sender, tls};

/// For all of a name's addresses together.
const DIAL_TIME: Duration = Duration::from_secs(4);
const HANDSHAKE_TIME: Duration = Duration::from_secs(8);

pub fn connect(node: &Address, service: Service, options: &Options) -> Result<(Sender, Receiver)> {
    // A node that is down is worth knowing of before a key that is missing.
    let stream = dial(node)?;
    let file = KeyFile::to_reach(node, options.key_file.as_deref())?;
    let Some(entry) = file.read()?.into_iter().next() else {
        return Err(Error::NoKey { node: node.clone(), key_file: file.path });
    };
    let refused = Error::WrongKey { node: node.clone(), key_file: file.path };
    shake_hands(stream, node, service, &entry.key, options).map_err(|failure| failure.explain(node, refused))
}

/// Connects one node to another, which was told to expect `ticket`.
pub fn connect_with_ticket(node: &Address, ticket: &Key, options: &Options) -> Result<(Sender, Receiver)> {
    let refused = Error::WrongTicket { node: node.clone() };
    shake_hands(dial(node)?, node, Service::Peer, ticket, options).map_err(|failure| failure.explain(node, refused))
}

fn dial(node: &Address) -> Result<TcpStream> {
    let unknown = |cause: io::Error| Error::UnknownName { node: node.clone(), cause: cause.to_string() };
    let addresses: Vec<SocketAddr> = (node.host.as_str(), node.port).to_socket_addrs().map_err(unknown)?.collect();
    let mut error = unknown(io::ErrorKind::NotFound.into());
    for address in &addresses {
        match TcpStream::connect_timeout(address, DIAL_TIME / addresses.len() as u32) {
            Ok(stream) => return Ok(stream),
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => {
                error = Error::NotListening { node: node.clone() };
            }
            // A refusal says more: the machine is up.
            Err(_) if matches!(error, Error::NotListening { .. }) => {}
            Err(cause) => error = Error::Unreachable { node: node.clone(), cause: cause.to_string() },
        }
    }
    Err(error)
}

fn shake_hands(
    stream: TcpStream,
    node: &Address,
    service: Service,
    key: &Key,
    options: &Options,
) -> Result<(Sender, Receiver), Failure> {
    let deadline = Instant::now() + HANDSHAKE_TIME;
    let is_loopback = stream.peer_addr()?.ip().to_canonical().is_loopback();
    let terms = Terms { service, tls: options.tls.unwrap_or(!is_loopback), compression: options.compression };
    let socket = Socket::new(stream)?;

    let own = greeting(random_bytes());
    (&socket).write_all(&own)?;
    let mut heard = Vec::new();
    let other = socket.read_record(deadline, |to| {
        let count = arrived((&socket).read(to))?;
        heard.extend(&to[..count]);
        if may_be_greeting(&heard) { Ok(count) } else { Err(io::ErrorKind::InvalidData.into()) }
    });
    let other = other
        .map_err(|cause| if may_be_greeting(&heard) { Failure::Io(cause) } else { WireError::NotKernway.into() })?;
    let transcript = Transcript::new(Side::Client, &own, &other)?;

    let answer = transcript.answer(key, terms);
    (&socket).write_all(&answer)?;
    let verdict = socket.read_record(deadline, |to| arrived((&socket).read(to)))?;
    let agreement = transcript.read_verdict(key, &answer, &verdict)?;

    let (channel, held) = tls::secure(socket, Side::Client, &agreement, deadline)?.ok_or(WireError::Impostor)?;
    Ok(sender::open(channel, held, Side::Client, agreement.version, format!("node {node}"), options.compression)?)
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum Failure {
    Io(#[from] io::Error),
    Wire(#[from] WireError),
}

impl Failure {
    fn explain(self, node: &Address, refused: Error) -> Error {
        let node = node.clone();
        match self {
            Failure::Io(cause) => {
                let cause = match cause.kind() {
                    io::ErrorKind::TimedOut => "it took the connection but did not answer".into(),
                    _ => format!("{} during the handshake", sender::describe(&cause)),
                };
                Error::Unreachable { node, cause }
            }
            Failure::Wire(WireError::Version { oldest, newest }) => Error::Version { node, oldest, newest },
            Failure::Wire(WireError::Refused(Refusal::WrongKey)) => refused,
            Failure::Wire(WireError::Refused(Refusal::Full)) => Error::Full { node },
            Failure::Wire(WireError::Refused(Refusal::Unavailable)) => Error::NoWorker { node },
            Failure::Wire(WireError::Impostor) => Error::Impostor { peer: format!("node {node}") },
            Failure::Wire(_) => Error::NotANode { node },
        }
    }
}
