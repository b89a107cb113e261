//! Authenticated connections between clients and nodes: sockets, TLS, compression, keys and lists of nodes.
//!
//! It carries any service's messages and streams, and must not know what they mean. It has no async runtime and no
//! signal handlers, because it lives in other people's programs.

mod address;
mod channel;
mod compressor;
mod connect;
mod error;
mod gate;
mod keys;
mod options;
mod pump;
mod receiver;
mod sender;
mod socket;
mod tcp;
mod text;
mod tls;

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

pub use address::{Address, DEFAULT_PORT, asks_for_slurm, nodes_from_environment, parse_nodes};
pub use connect::{connect, connect_with_ticket};
pub use error::{Error, Result};
pub use gate::{Admission, Applicant, Progress, Visitor, accept};
pub use kernway_wire::{Compression, Key, Refusal, Service};
pub use keys::{KeyEntry, KeyFile};
pub use options::{Options, parse_switch};
pub use pump::{Handler, Pump};
pub use receiver::{Chunk, Incoming, Receiver, Waker};
pub use sender::{Sender, Traffic};

/// A panic elsewhere must not take the link down with it: no lock here guards a half-made change.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn wait<'a, T>(condition: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condition.wait(guard).unwrap_or_else(PoisonError::into_inner)
}
