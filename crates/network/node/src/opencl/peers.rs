//! Links to other nodes that serve the same client. The node that needs bytes connects, and pulls them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use kernway_link::{Incoming, Key, Receiver, Sender, connect_with_ticket};
use kernway_wire::opencl::commands::{Completion, PEER_LOST};
use kernway_wire::opencl::{Id, Pull, Report};

use super::ledger::completed;
use super::memory::Region;
use super::native::{Result, lock};
use super::queue::Queue;
use super::service::{Service, spawn};
use super::streams::{self, Intakes};

/// The links over which this node pulls.
#[derive(Default)]
pub struct Peers(Mutex<HashMap<Id, (Sender, Arc<Intakes>)>>);

impl Peers {
    /// Answers the pulls of the node that comes with `ticket`.
    pub fn expect(service: &'static Service, ticket: Key) {
        service.worker.expect_peer(ticket, move |sender, mut receiver| {
            while let Ok(Some(Incoming::Message(bytes))) = receiver.next(None)
                && let Ok(Pull { id, queue, span }) = kernway_wire::decode(bytes)
            {
                let give = || streams::give(service, &sender, id, &*service.queue(queue)?, &service.region(span)?);
                let _ = sender.send(&completed(id, give(), Vec::new()));
            }
        });
    }

    pub fn connect(&'static self, service: &'static Service, id: Id, address: String, ticket: Key) {
        let connect = move || -> std::result::Result<_, Box<dyn std::error::Error>> {
            Ok(connect_with_ticket(&address.parse()?, &ticket, service.worker.link_options())?)
        };
        let work = move || {
            let (sender, receiver) = match connect() {
                Ok(link) => link,
                Err(error) => {
                    tracing::info!("a client's buffers will move through the client: {error}");
                    return service.ledger.report(id, Err(PEER_LOST));
                }
            };
            let intakes = Arc::<Intakes>::default();
            lock(&self.0).insert(id, (sender, intakes.clone()));
            service.ledger.report(id, Ok(None));
            let _ = receive(service, receiver, &intakes);
            lock(&self.0).remove(&id);
            intakes.abandon(service, None, PEER_LOST);
        };
        if spawn("peer", work).is_err() {
            service.ledger.report(id, Err(PEER_LOST));
        }
    }

    pub fn fetch(
        &self,
        service: &Service,
        id: Id,
        peer: Id,
        pull: Pull,
        queue: Result<Arc<Queue>>,
        to: Result<Region>,
    ) {
        // While the link is listed, its thread has yet to abandon what is expected of it.
        let links = lock(&self.0);
        let Some((sender, intakes)) = links.get(&peer).cloned() else {
            drop(links);
            return service.ledger.report(id, Err(PEER_LOST));
        };
        intakes.expect(id, pull.span.part.packed_bytes(), queue, to);
        drop(links);
        // The other node reads no pull while it streams, so the socket may be full.
        let _ = sender.post(&pull);
        sender.flush_soon();
    }
}

fn receive(service: &'static Service, mut receiver: Receiver, intakes: &Intakes) -> kernway_link::Result<()> {
    loop {
        match receiver.next(None)? {
            Some(Incoming::Chunk(chunk)) => intakes.take(service, chunk)?,
            Some(Incoming::Message(bytes)) => {
                if let Report::Completed(Completion { id, status: status @ ..0, .. }) = kernway_wire::decode(bytes)? {
                    intakes.abandon(service, Some(id), status);
                }
                if service.ledger.sweep() {
                    service.ledger.hand_over();
                }
            }
            None => {}
        }
    }
}
