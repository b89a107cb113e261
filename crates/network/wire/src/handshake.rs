//! How both sides prove the key: a greeting each way, the client's answer, the node's verdict.
//!
//! Every record has a fixed size, so a stranger costs a node a fixed amount. Every proof covers all that was said
//! before it, both fresh nonces included, so none can be replayed, altered or sent back.

use blake3::{Hash, Hasher};
use serde::{Deserialize, Serialize};

use crate::{Compression, Error, Key};

/// The versions of the protocol that this release speaks.
pub const NEWEST_VERSION: u16 = 1;
pub const OLDEST_VERSION: u16 = 1;

pub const GREETING_BYTES: usize = 44;
/// The size of the answer, and of the verdict.
pub const CLAIM_BYTES: usize = 36;
const MAGIC: &[u8; 8] = b"KERNWAY\n";

pub type Nonce = [u8; 32];
pub type Greeting = [u8; GREETING_BYTES];
/// Four bytes of terms, and a proof.
pub type Claim = [u8; CLAIM_BYTES];

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Service {
    Modules = 1,
    OpenCl = 2,
    /// From one node to another, with a ticket in place of a key.
    Peer = 3,
}

/// What a client asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub service: Service,
    pub tls: bool,
    pub compression: Compression,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    WrongKey = 1,
    /// The node has as many clients as it may.
    Full = 2,
    /// The node could not start a worker.
    Unavailable = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Node,
}

/// The outcome of a handshake. It holds a secret of this connection alone, not the key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Agreement {
    pub version: u16,
    pub terms: Terms,
    secret: [u8; 32],
}

impl Agreement {
    /// What `side` sends inside TLS, given that channel's exported secret. A relay has two channels, and so cannot
    /// pass it on. Comparing with it takes constant time.
    pub fn binding(&self, side: Side, exported: &[u8; 32]) -> Hash {
        Hasher::new_keyed(&self.secret).update(&[side as u8]).update(exported).finalize()
    }
}

pub fn greeting(nonce: Nonce) -> Greeting {
    let mut record = [0; GREETING_BYTES];
    record[..8].copy_from_slice(MAGIC);
    record[8..10].copy_from_slice(&OLDEST_VERSION.to_le_bytes());
    record[10..12].copy_from_slice(&NEWEST_VERSION.to_le_bytes());
    record[12..].copy_from_slice(&nonce);
    record
}

/// Whether a greeting can start with these bytes.
pub fn may_be_greeting(start: &[u8]) -> bool {
    start.iter().zip(MAGIC).all(|(byte, expected)| byte == expected)
}

/// All that has been said so far.
#[derive(Clone)]
pub struct Transcript {
    version: u16,
    said: Vec<u8>,
}

impl Transcript {
    /// Settles on the newest version that both speak.
    pub fn new(side: Side, own: &Greeting, other: &Greeting) -> Result<Transcript, Error> {
        if !may_be_greeting(other) {
            return Err(Error::NotKernway);
        }
        let [oldest, newest] = [8, 10].map(|at| u16::from_le_bytes([other[at], other[at + 1]]));
        let version = newest.min(NEWEST_VERSION);
        if version < oldest.max(OLDEST_VERSION) {
            return Err(Error::Version { oldest, newest });
        }
        let said = if side == Side::Client { [*own, *other] } else { [*other, *own] }.concat();
        Ok(Transcript { version, said })
    }

    /// The client's answer to the node's challenge.
    pub fn answer(&self, key: &Key, terms: Terms) -> Claim {
        self.claim(key, b"answer", &[], [terms.service as u8, terms.tls.into(), terms.compression as u8, 0])
    }

    /// Whether `answer` was made with `key`, for this connection.
    pub fn is_answered(&self, key: &Key, answer: &Claim) -> bool {
        self.proves(key, b"answer", &[], answer)
    }

    /// The node's verdict on an answer made with `key`. TLS is used if either side wants it.
    pub fn admit(&self, key: &Key, answer: &Claim, tls: bool) -> Result<(Claim, Agreement), Error> {
        let verdict = self.claim(key, b"verdict", answer, [0, (tls || terms(answer)?.tls).into(), 0, 0]);
        Ok((verdict, self.agreement(key, answer, &verdict)?))
    }

    /// Checks that the node holds the key too.
    pub fn read_verdict(&self, key: &Key, answer: &Claim, verdict: &Claim) -> Result<Agreement, Error> {
        match verdict[0] {
            0 if self.proves(key, b"verdict", answer, verdict) => self.agreement(key, answer, verdict),
            0 => Err(Error::Impostor),
            1 => Err(Error::Refused(Refusal::WrongKey)),
            2 => Err(Error::Refused(Refusal::Full)),
            _ => Err(Error::Refused(Refusal::Unavailable)),
        }
    }

    fn agreement(&self, key: &Key, answer: &Claim, verdict: &Claim) -> Result<Agreement, Error> {
        let asked = terms(answer)?;
        let terms = Terms { tls: asked.tls || verdict[1] != 0, ..asked };
        Ok(Agreement { version: self.version, terms, secret: self.proof(key, b"secret", answer, verdict).into() })
    }

    fn claim(&self, key: &Key, purpose: &[u8], earlier: &[u8], terms: [u8; 4]) -> Claim {
        let mut claim = [0; CLAIM_BYTES];
        claim[..4].copy_from_slice(&terms);
        claim[4..].copy_from_slice(self.proof(key, purpose, earlier, &terms).as_bytes());
        claim
    }

    fn proves(&self, key: &Key, purpose: &[u8], earlier: &[u8], claim: &Claim) -> bool {
        // `Hash` compares in constant time.
        self.proof(key, purpose, earlier, &claim[..4]) == claim[4..]
    }

    fn proof(&self, key: &Key, purpose: &[u8], earlier: &[u8], last: &[u8]) -> Hash {
        Hasher::new_keyed(key.bytes()).update(purpose).update(&self.said).update(earlier).update(last).finalize()
    }
}

/// What an answer asks for, whoever made it.
pub fn terms(answer: &Claim) -> Result<Terms, Error> {
    let service = [Service::Modules, Service::OpenCl, Service::Peer].into_iter().find(|&s| s as u8 == answer[0]);
    let compression = Compression::ALL.into_iter().find(|&compression| compression as u8 == answer[2]);
    let (service, compression) = service.zip(compression).ok_or(Error::Malformed("an answer with unknown terms"))?;
    Ok(Terms { service, tls: answer[1] != 0, compression })
}

/// A refusal carries no proof: the node may hold no key that the client knows.
pub fn refusal(refusal: Refusal) -> Claim {
    let mut verdict = [0; CLAIM_BYTES];
    verdict[0] = refusal as u8;
    verdict
}
