//! The formats that a stream's chunks travel in. Each chunk stands alone.

mod ibm842;
mod zeros;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Raw = 0,
    /// An LZ4 block.
    Lz4 = 1,
    Ibm842 = 2,
    /// Drops zero bytes. On sparse tensors it is both faster and tighter than LZ4.
    Zeros = 3,
}

const DAMAGED: Error = Error::Malformed("a chunk that does not decompress");

impl Codec {
    pub const ALL: [Codec; 4] = [Codec::Raw, Codec::Lz4, Codec::Ibm842, Codec::Zeros];

    pub(crate) fn from_number(number: u8) -> Option<Codec> {
        Codec::ALL.get(usize::from(number)).copied()
    }

    /// Writes into `scratch`, which it grows as needed. The result may be longer than `data`.
    pub fn compress<'a>(self, data: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
        // Enough for the worst case of every format.
        let room = data.len() + data.len() / 4 + 128;
        scratch.resize(scratch.len().max(room), 0);
        let written = match self {
            Codec::Raw => return data,
            Codec::Lz4 => lz4_flex::block::compress_into(data, scratch).expect("there is room for the worst case"),
            Codec::Ibm842 => ibm842::compress(data, scratch),
            Codec::Zeros => zeros::compress(data, scratch),
        };
        &scratch[..written]
    }

    /// Fails unless `body` holds exactly as many bytes as `to`.
    pub fn decompress(self, body: &[u8], to: &mut [u8]) -> Result<(), Error> {
        let written = match self {
            Codec::Raw => (body.len() == to.len()).then(|| to.copy_from_slice(body)).map(|()| body.len()),
            Codec::Lz4 => lz4_flex::block::decompress_into(body, to).ok(),
            Codec::Ibm842 => ibm842::decompress(body, to),
            Codec::Zeros => zeros::decompress(body, to),
        };
        if written == Some(to.len()) { Ok(()) } else { Err(DAMAGED) }
    }
}

/// A user's choice of how to compress a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Compression {
    /// Only while that is faster than sending raw.
    #[default]
    Auto = 0,
    Off = 1,
    Lz4 = 2,
    Ibm842 = 3,
}

impl Compression {
    pub const ALL: [Compression; 4] = [Compression::Auto, Compression::Off, Compression::Lz4, Compression::Ibm842];
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["auto", "off", "lz4", "842"][*self as usize])
    }
}

impl FromStr for Compression {
    type Err = String;

    fn from_str(name: &str) -> Result<Compression, String> {
        let found = Compression::ALL.into_iter().find(|known| known.to_string().eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| format!("unknown compression {name:?}; use auto, off, lz4 or 842"))
    }
}
