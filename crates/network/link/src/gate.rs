//! The node's side of the handshake. The parent's part never blocks, and costs a few hundred bytes.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use kernway_wire::handshake::{self, Agreement, CLAIM_BYTES, Claim, GREETING_BYTES, Greeting, Side, Transcript};
use kernway_wire::random_bytes;
use serde::{Deserialize, Serialize};

use crate::channel::arrived;
use crate::socket::Socket;
use crate::{Compression, Error, Key, Receiver, Refusal, Result, Sender, Service, sender, tls};

const TLS_HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// A client is dropped when its kernel acknowledges nothing for so long. One that is only suspended stays, unless a
/// large reply fills its buffers meanwhile.
const CLIENT_ABSENCE: Duration = Duration::from_secs(30);

/// A connection that has not yet answered the challenge. Call [`Visitor::advance`] whenever it is readable.
pub struct Visitor {
    socket: Socket,
    peer: SocketAddr,
    record: Greeting,
    filled: usize,
    transcript: Option<Transcript>,
}

pub enum Progress {
    Waiting(Visitor),
    Answered(Applicant),
}

/// A connection that has answered, with a key that is still to be found.
pub struct Applicant {
    socket: Socket,
    peer: SocketAddr,
    service: Service,
    transcript: Transcript,
    answer: Claim,
}

/// What a worker needs to take over an admitted socket. It does not hold the key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Admission {
    agreement: Agreement,
    peer: SocketAddr,
    compression: Compression,
}

impl Visitor {
    pub fn new(stream: TcpStream) -> io::Result<Visitor> {
        let peer = stream.peer_addr()?;
        Ok(Visitor { socket: Socket::new(stream)?, peer, record: [0; GREETING_BYTES], filled: 0, transcript: None })
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Whether it has sent a greeting, and so is likelier than a silent one to be a client.
    pub fn has_greeted(&self) -> bool {
        self.transcript.is_some()
    }

    /// Reads what has arrived. An error closes the connection.
    pub fn advance(mut self) -> Result<Progress> {
        let peer = self.peer;
        let wanted = if self.has_greeted() { CLAIM_BYTES } else { GREETING_BYTES };
        let read = (&self.socket).read(&mut self.record[self.filled..wanted]);
        self.filled += arrived(read).map_err(|cause| lost(peer, &cause))?;
        if !self.has_greeted() && !handshake::may_be_greeting(&self.record[..self.filled]) {
            return Err(kernway_wire::Error::NotKernway.into());
        }
        if self.filled < wanted {
            return Ok(Progress::Waiting(self));
        }
        let Some(transcript) = self.transcript else {
            // Sent whatever the visitor's version, so that it can tell its user ours.
            let own = handshake::greeting(random_bytes());
            (&self.socket).write_all(&own).map_err(|cause| lost(peer, &cause))?;
            let transcript = Some(Transcript::new(Side::Node, &own, &self.record)?);
            return Ok(Progress::Waiting(Visitor { transcript, filled: 0, ..self }));
        };
        let answer: Claim = std::array::from_fn(|at| self.record[at]);
        let service = handshake::terms(&answer)?.service;
        Ok(Progress::Answered(Applicant { socket: self.socket, peer, service, transcript, answer }))
    }
}

impl AsFd for Visitor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Applicant {
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    pub fn service(&self) -> Service {
        self.service
    }

    pub fn holds(&self, key: &Key) -> bool {
        self.transcript.is_answered(key, &self.answer)
    }

    pub fn refuse(self, refusal: Refusal) {
        let _ = (&self.socket).write_all(&handshake::refusal(refusal));
    }

    /// Proves `key` in return. By default a node wants TLS off loopback, and compresses as its client does.
    pub fn admit(
        self,
        key: &Key,
        tls: Option<bool>,
        compression: Option<Compression>,
    ) -> Result<(TcpStream, Admission)> {
        if !self.holds(key) {
            return Err(Error::Impostor { peer: name(self.peer) });
        }
        let tls = tls.unwrap_or(!self.peer.ip().to_canonical().is_loopback());
        let (verdict, agreement) = self.transcript.admit(key, &self.answer, tls)?;
        (&self.socket).write_all(&verdict).map_err(|cause| lost(self.peer, &cause))?;
        let compression = compression.unwrap_or(agreement.terms.compression);
        Ok((self.socket.into_stream(), Admission { agreement, peer: self.peer, compression }))
    }
}

impl Admission {
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    pub fn service(&self) -> Service {
        self.agreement.terms.service
    }

    pub fn uses_tls(&self) -> bool {
        self.agreement.terms.tls
    }

    pub fn compression(&self) -> Compression {
        self.compression
    }
}

/// The worker's part: TLS, and the key proved again inside it.
pub fn accept(stream: TcpStream, admission: &Admission) -> Result<(Sender, Receiver)> {
    let Admission { ref agreement, peer, compression } = *admission;
    let socket = Socket::new(stream).map_err(|cause| lost(peer, &cause))?;
    socket.give_up_after(CLIENT_ABSENCE);
    let secured = tls::secure(socket, Side::Node, agreement, Instant::now() + TLS_HANDSHAKE_TIME);
    let (channel, held) = secured.map_err(|cause| lost(peer, &cause))?.ok_or(Error::Impostor { peer: name(peer) })?;
    sender::open(channel, held, Side::Node, agreement.version, name(peer), compression)
        .map_err(|cause| lost(peer, &cause))
}

fn name(peer: SocketAddr) -> String {
    format!("client {peer}")
}

fn lost(peer: SocketAddr, cause: &io::Error) -> Error {
    Error::Lost { peer: name(peer), cause: sender::describe(cause) }
}
