//! What follows the handshake: frames, each a header and a body.

use serde::{Deserialize, Serialize};

use crate::{Codec, Error};

pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// A message waits behind at most one chunk of a stream.
pub const MAX_CHUNK_BYTES: usize = 256 << 10;
pub const MAX_GOODBYE_BYTES: usize = 4 << 10;

const SHORT_HEADER_BYTES: usize = 8;
pub const CHUNK_HEADER_BYTES: usize = 28;

const MESSAGE: u8 = 1;
const CHUNK: u8 = 2;
const HEARTBEAT: u8 = 3;
const GOODBYE: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub body_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One of the service's messages.
    Message,
    /// Bytes `offset..offset + len` of a stream, as `codec` wrote them.
    Chunk {
        stream: u64,
        offset: u64,
        len: usize,
        codec: Codec,
    },
    Heartbeat,
    /// Why the sender is closing the link, as text.
    Goodbye,
}

impl Header {
    pub fn size(&self) -> usize {
        if matches!(self.kind, Kind::Chunk { .. }) { CHUNK_HEADER_BYTES } else { SHORT_HEADER_BYTES }
    }

    pub fn write(&self, to: &mut Vec<u8>) {
        let (kind, codec) = match self.kind {
            Kind::Message => (MESSAGE, Codec::Raw),
            Kind::Chunk { codec, .. } => (CHUNK, codec),
            Kind::Heartbeat => (HEARTBEAT, Codec::Raw),
            Kind::Goodbye => (GOODBYE, Codec::Raw),
        };
        to.extend((self.body_bytes as u32).to_le_bytes());
        to.extend([kind, codec as u8, 0, 0]);
        if let Kind::Chunk { stream, offset, len, .. } = self.kind {
            to.extend(stream.to_le_bytes());
            to.extend(offset.to_le_bytes());
            to.extend((len as u32).to_le_bytes());
        }
    }

    /// The header that `bytes` start with, or `None` if they hold only part of it.
    pub fn parse(mut bytes: &[u8]) -> Result<Option<Header>, Error> {
        let Some([length @ .., kind, codec, spare_a, spare_b]) = take::<8>(&mut bytes) else { return Ok(None) };
        let body_bytes = u32::from_le_bytes(length) as usize;
        let (kind, limit) = match (kind, codec, spare_a, spare_b) {
            (MESSAGE, 0, 0, 0) => (Kind::Message, MAX_MESSAGE_BYTES),
            (HEARTBEAT, 0, 0, 0) => (Kind::Heartbeat, 0),
            (GOODBYE, 0, 0, 0) => (Kind::Goodbye, MAX_GOODBYE_BYTES),
            (CHUNK, codec, 0, 0) => match parse_chunk(bytes, codec, body_bytes)? {
                Some(chunk) => (chunk, MAX_CHUNK_BYTES),
                None => return Ok(None),
            },
            _ => return Err(Error::Malformed("a frame of an unknown kind")),
        };
        within(body_bytes, limit)?;
        Ok(Some(Header { kind, body_bytes }))
    }
}

fn parse_chunk(mut bytes: &[u8], codec: u8, body_bytes: usize) -> Result<Option<Kind>, Error> {
    let codec = Codec::from_number(codec).ok_or(Error::Malformed("a chunk in an unknown format"))?;
    let (Some(stream), Some(offset), Some(len)) = (take(&mut bytes), take(&mut bytes), take(&mut bytes)) else {
        return Ok(None);
    };
    let (offset, len) = (u64::from_le_bytes(offset), u32::from_le_bytes(len) as usize);
    within(len, MAX_CHUNK_BYTES)?;
    if offset.checked_add(len as u64).is_none() || (codec == Codec::Raw && body_bytes != len) {
        return Err(Error::Malformed("a chunk whose sizes disagree"));
    }
    Ok(Some(Kind::Chunk { stream: u64::from_le_bytes(stream), offset, len, codec }))
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

fn within(bytes: usize, limit: usize) -> Result<(), Error> {
    if bytes <= limit { Ok(()) } else { Err(Error::TooLarge { bytes, limit }) }
}

/// Appends a whole message frame. After an error, `to` is as it was.
pub fn encode(message: &(impl Serialize + ?Sized), to: &mut Vec<u8>) -> Result<(), Error> {
    let start = to.len();
    Header { kind: Kind::Message, body_bytes: 0 }.write(to);
    let written = postcard::to_io(message, &mut *to).map(drop).map_err(Error::Message);
    let body_bytes = to.len() - start - SHORT_HEADER_BYTES;
    to[start..][..4].copy_from_slice(&(body_bytes as u32).to_le_bytes());
    written.and(within(body_bytes, MAX_MESSAGE_BYTES)).inspect_err(|_| to.truncate(start))
}

/// Reads the body of a message frame.
pub fn decode<'a, M: Deserialize<'a>>(body: &'a [u8]) -> Result<M, Error> {
    match postcard::take_from_bytes(body).map_err(Error::Message)? {
        (message, []) => Ok(message),
        _ => Err(Error::Malformed("a message with bytes to spare")),
    }
}
