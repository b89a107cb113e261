//! What a service may ask of the process that it runs in.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kernway_link::{Compression, Key, Options, Receiver, Sender};

use super::memory::{OverMemoryLimit, Reservation};
use super::peers::Peers;
use crate::control::{Control, Setup};
use crate::settings::Settings;
use crate::tally::{Counter, Row, Tally};

/// The process that serves one client. Clones are cheap, and any thread may use one.
#[derive(Clone)]
pub struct Worker(Arc<Shared>);

struct Shared {
    settings: Settings,
    link_options: Options,
    tally: Tally,
    row: usize,
    reserved: Arc<AtomicU64>,
    peers: Peers,
}

impl Worker {
    pub(super) fn new(setup: Setup, tally: Tally, control: Arc<Control>, compression: Compression) -> Self {
        let Setup { settings, tls, tally_row: row, .. } = setup;
        let (link_options, peers) = (Options { key_file: None, tls, compression }, Peers::new(control));
        Self(Arc::new(Shared { settings, link_options, tally, row, reserved: Arc::default(), peers }))
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// For `connect_with_ticket`: the node's choice of TLS, and this client's compression.
    pub fn link_options(&self) -> &Options {
        &self.0.link_options
    }

    /// Counts `bytes` against the client's limit. Call it before allocating for the client, on the host or a device.
    ///
    /// A worker whose host memory passes the limit in other ways is ended.
    pub fn reserve(&self, bytes: u64) -> Result<Reservation, OverMemoryLimit> {
        Reservation::take(bytes, &self.0.reserved, self.0.settings.memory_limit)
    }

    /// Adds one to the device's `load` until the result is dropped or the process ends.
    pub fn occupy(&self, device: &str) -> Occupation {
        if let Some(users) = self.row().users_of(device) {
            users.fetch_add(1, Relaxed);
        }
        Occupation { worker: self.clone(), device: device.to_owned() }
    }

    /// How many occupations of the device there are, by all the node's clients.
    pub fn load(&self, device: &str) -> u64 {
        self.0.tally.users_of(device)
    }

    /// Adds to a metric, at the cost of one atomic addition.
    pub fn count(&self, counter: Counter, amount: u64) {
        self.row().add(counter, amount);
    }

    /// Lets another node connect once with `ticket`, and calls `on_link` on a thread of its own, which it may keep.
    ///
    /// This does not wait, and a peer that comes a few seconds early is kept waiting. If none has come within a minute,
    /// or its handshake fails, `on_link` is dropped.
    pub fn expect_peer(&self, ticket: Key, on_link: impl FnOnce(Sender, Receiver) + Send + 'static) {
        self.0.peers.expect(ticket, Box::new(on_link));
    }

    pub(super) fn peers(&self) -> &Peers {
        &self.0.peers
    }

    fn row(&self) -> &Row {
        &self.0.tally.rows()[self.0.row]
    }
}

/// One use of a device, which pools see.
#[must_use]
pub struct Occupation {
    worker: Worker,
    device: String,
}

impl Drop for Occupation {
    fn drop(&mut self) {
        if let Some(users) = self.worker.row().users_of(&self.device) {
            users.fetch_sub(1, Relaxed);
        }
    }
}
