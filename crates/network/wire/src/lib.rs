//! The protocol between clients and nodes: the handshake, frames, compression formats and each service's messages.
//!
//! It turns values into bytes and back, and must not know of sockets, threads or files. docs/protocol.md describes it.

mod codec;
mod error;
pub mod frame;
pub mod handshake;
mod key;
pub mod modules;
pub mod opencl;

pub use codec::{Codec, Compression};
pub use error::Error;
pub use frame::decode;
pub use handshake::{Refusal, Service};
pub use key::{Key, random_bytes};
