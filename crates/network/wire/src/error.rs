use crate::handshake::Refusal;

/// A breach of the protocol, or a handshake that failed. Each reads on from the other side's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("does not speak Kernway's protocol")]
    NotKernway,
    #[error("speaks protocol versions {oldest} to {newest}")]
    Version { oldest: u16, newest: u16 },
    #[error("refused the connection: {0:?}")]
    Refused(Refusal),
    #[error("could not prove that it holds the key")]
    Impostor,
    #[error("sent {0}")]
    Malformed(&'static str),
    #[error("cannot take a frame of {bytes} bytes; the limit is {limit}")]
    TooLarge { bytes: usize, limit: usize },
    #[error("sent a message that cannot be read: {0}")]
    Message(postcard::Error),
}
