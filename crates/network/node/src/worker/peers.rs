//! The other nodes that a worker expects.

use std::collections::HashMap;
use std::net::TcpStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use kernway_link::{Admission, Key, Receiver, Sender};

use crate::control::{Control, ExpectPeer};

type OnLink = Box<dyn FnOnce(Sender, Receiver) + Send>;

pub struct Peers {
    control: Arc<Control>,
    next_ticket: AtomicU64,
    expected: Mutex<HashMap<u64, OnLink>>,
}

impl Peers {
    pub fn new(control: Arc<Control>) -> Self {
        Self { control, next_ticket: AtomicU64::new(0), expected: Mutex::default() }
    }

    pub fn expect(&self, key: Key, on_link: OnLink) {
        let ticket = self.next_ticket.fetch_add(1, Relaxed);
        self.expected().insert(ticket, on_link);
        if self.control.send(&ExpectPeer { ticket, key }, None).is_err() {
            self.settle(ticket, None);
        }
    }

    /// Calls or drops the ticket's callback, on another thread because either may take long.
    pub fn settle(&self, ticket: u64, arrival: Option<(TcpStream, Admission)>) {
        let Some(on_link) = self.expected().remove(&ticket) else { return };
        let link = move || match arrival.map(|(socket, admission)| kernway_link::accept(socket, &admission)) {
            Some(Ok((sender, receiver))) => on_link(sender, receiver),
            Some(Err(error)) => tracing::warn!("a peer's handshake failed: {error}"),
            None => tracing::debug!("an expected peer did not come"),
        };
        if let Err(error) = thread::Builder::new().name("peer".into()).spawn(link) {
            tracing::warn!("cannot start a thread for a peer: {error}");
        }
    }

    fn expected(&self) -> MutexGuard<'_, HashMap<u64, OnLink>> {
        self.expected.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
