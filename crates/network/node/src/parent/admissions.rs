//! What becomes of a connection that answers the challenge.

use std::collections::VecDeque;
use std::fmt::Display;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use kernway_link::{Applicant, Compression, Error, KeyEntry, Progress, Refusal, Service, Visitor};
use tracing::{debug, error, warn};

use super::keys::Keys;
use super::lobby::{CAPACITY, Guest, Lobby};
use super::metrics::Connections;
use super::workers::Workers;

/// A client that comes straight after another may arrive before the other's worker has ended.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(2);
const KEY_CHECK_PERIOD: Duration = Duration::from_millis(500);
/// Strangers must not be able to fill the log.
const COMPLAINTS_A_MINUTE: u32 = 20;

pub struct Admissions {
    pub connections: Connections,
    pub max_clients: usize,
    keys: Keys,
    next_key_check: Instant,
    tls: Option<bool>,
    compression: Option<Compression>,
    /// Those with a key, who wait for room until the time given.
    queue: VecDeque<(Applicant, Instant)>,
    /// Those whose tickets no worker has registered yet. They have proved nothing.
    early_peers: Lobby<Applicant>,
    /// The start of the present minute, and the complaints in it.
    complaints: (Instant, u32),
}

impl Admissions {
    pub fn new(keys: Keys, tls: Option<bool>, compression: Option<Compression>, max_clients: usize) -> Self {
        Self {
            connections: Connections::default(),
            max_clients,
            keys,
            next_key_check: Instant::now(),
            tls,
            compression,
            queue: VecDeque::new(),
            early_peers: Lobby::new(),
            complaints: (Instant::now(), 0),
        }
    }

    pub fn waiting(&self) -> usize {
        self.queue.len() + self.early_peers.guests().len()
    }

    pub fn next_deadline(&self, workers: &Workers) -> Option<Instant> {
        let key_check = (workers.clients() > 0).then_some(self.next_key_check);
        let queue = self.queue.front().map(|(_, deadline)| *deadline);
        [key_check, queue, self.early_peers.next_deadline()].into_iter().flatten().min()
    }

    /// Reads what a visitor has sent, and gives it back if it has more to say.
    pub fn hear(&mut self, guest: Guest<Visitor>, workers: &mut Workers) -> Option<Guest<Visitor>> {
        match guest.connection.advance() {
            Ok(Progress::Waiting(connection)) => return Some(Guest { connection, ..guest }),
            Ok(Progress::Answered(peer)) if peer.service() == Service::Peer => {
                let early = self.admit_peer(peer, workers);
                if let Some(evicted) = early.and_then(|peer| self.early_peers.enter(peer, guest.address)) {
                    self.refuse_key(evicted.connection);
                }
            }
            Ok(Progress::Answered(client)) => {
                self.refresh_keys(workers);
                match self.key_of(&client) {
                    None => self.refuse_key(client),
                    Some(_) if self.queue.len() == CAPACITY => self.refuse_as_full(client),
                    Some(_) => self.queue.push_back((client, Instant::now() + WAIT_FOR_ROOM)),
                }
            }
            Err(failure) => {
                self.connections.invalid += 1;
                match failure {
                    Error::Protocol(breach) => self.complain(guest.address, format_args!("dropped: it {breach}")),
                    // Health checks connect and leave.
                    other => debug!("{other}"),
                }
            }
        }
        None
    }

    /// Call it when a worker may have registered a ticket.
    pub fn review_peers(&mut self, workers: &mut Workers) {
        let mut early = std::mem::replace(&mut self.early_peers, Lobby::new());
        early.attend(&vec![true; early.guests().len()], |guest| {
            Some(Guest { connection: self.admit_peer(guest.connection, workers)?, ..guest })
        });
        self.early_peers = early;
    }

    /// Follows the key file, and admits or refuses those who wait.
    pub fn review(&mut self, now: Instant, workers: &mut Workers) {
        if now >= self.next_key_check {
            self.refresh_keys(workers);
        }
        for guest in self.early_peers.expire(now) {
            self.refuse_key(guest.connection);
        }
        loop {
            let has_room = workers.clients() < self.max_clients;
            match self.queue.pop_front_if(|(_, deadline)| has_room || *deadline <= now) {
                Some((client, _)) if has_room => self.admit(client, workers),
                Some((client, _)) => self.refuse_as_full(client),
                None => return,
            }
        }
    }

    fn refresh_keys(&mut self, workers: &mut Workers) {
        self.next_key_check = Instant::now() + KEY_CHECK_PERIOD;
        self.keys.refresh();
        workers.dismiss("the node has withdrawn this client's key", |key| self.keys.has_withdrawn(key));
    }

    fn key_of(&self, client: &Applicant) -> Option<&KeyEntry> {
        self.keys.entries().iter().find(|entry| client.holds(&entry.key))
    }

    fn admit(&mut self, client: Applicant, workers: &mut Workers) {
        let Some(entry) = self.key_of(&client) else { return self.refuse_key(client) };
        if let Err(cause) = workers.ensure_spare() {
            error!(client = %client.peer(), "cannot start a worker: {cause}");
            return client.refuse(Refusal::Unavailable);
        }
        let admitted = client.admit(&entry.key, self.tls, self.compression);
        let Ok((socket, admission)) = admitted.inspect_err(|failure| debug!("{failure}")) else { return };
        match workers.hand_over(&socket, admission, entry) {
            Ok(()) => self.connections.admitted += 1,
            Err(cause) => error!("cannot pass a client to its worker: {cause}"),
        }
        if let Err(cause) = workers.ensure_spare() {
            warn!("cannot start a spare worker: {cause}");
        }
    }

    /// Gives the peer back if its ticket is not known.
    fn admit_peer(&mut self, peer: Applicant, workers: &mut Workers) -> Option<Applicant> {
        let Some(ticket) = workers.redeem(|key| peer.holds(key)) else { return Some(peer) };
        let admitted = peer.admit(&ticket.key, self.tls, self.compression).inspect_err(|failure| debug!("{failure}"));
        self.connections.peers += u64::from(admitted.is_ok());
        if let Err(cause) = ticket.hand_over(admitted.ok()) {
            warn!("cannot pass a peer to its worker: {cause}");
        }
        None
    }

    fn refuse_key(&mut self, applicant: Applicant) {
        self.connections.wrong_key += 1;
        let what = match applicant.service() {
            Service::Peer => "an unknown ticket",
            _ if self.keys.is_damaged() => "no key is taken until the key file is mended",
            _ => "a wrong key",
        };
        self.complain(applicant.peer(), format_args!("refused: {what}"));
        applicant.refuse(Refusal::WrongKey);
    }

    fn refuse_as_full(&mut self, client: Applicant) {
        self.connections.busy += 1;
        warn!(client = %client.peer(), "refused: the node has its {} clients; see --max-clients", self.max_clients);
        client.refuse(Refusal::Full);
    }

    fn complain(&mut self, stranger: SocketAddr, complaint: impl Display) {
        let (since, count) = &mut self.complaints;
        if since.elapsed() >= Duration::from_secs(60) {
            (*since, *count) = (Instant::now(), 0);
        }
        *count = count.saturating_add(1);
        if *count <= COMPLAINTS_A_MINUTE {
            warn!(%stranger, "{complaint}");
        }
        if *count == COMPLAINTS_A_MINUTE {
            warn!("further strangers will go unlogged for up to a minute");
        }
    }
}
