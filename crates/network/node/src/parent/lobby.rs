//! Connections that have proved nothing yet. Their number, their time and their memory are all bounded.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

pub const CAPACITY: usize = 256;
const STAY: Duration = Duration::from_secs(5);

pub struct Guest<T> {
    pub connection: T,
    pub address: SocketAddr,
    pub deadline: Instant,
}

/// Oldest first.
pub struct Lobby<T>(Vec<Guest<T>>);

impl<T> Lobby<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn guests(&self) -> &[Guest<T>] {
        &self.0
    }

    /// A newcomer always gets in, so those who came first cannot lock the door.
    pub fn enter(&mut self, connection: T, address: SocketAddr) -> Option<Guest<T>> {
        let evicted = (self.0.len() >= CAPACITY).then(|| self.evict()).flatten();
        self.0.push(Guest { connection, address, deadline: Instant::now() + STAY });
        evicted
    }

    /// Takes the oldest guest from the most crowded source, so that a flood pushes out only its own kind.
    pub fn evict(&mut self) -> Option<Guest<T>> {
        let mut crowds = HashMap::<IpAddr, usize>::new();
        for guest in &self.0 {
            *crowds.entry(source(guest.address)).or_default() += 1;
        }
        let chosen = (0..self.0.len()).min_by_key(|&at| Reverse(crowds[&source(self.0[at].address)]))?;
        Some(self.0.remove(chosen))
    }

    /// Offers each guest for whom `ready` holds to `attend`, which gives back those that stay.
    pub fn attend(&mut self, ready: &[bool], mut attend: impl FnMut(Guest<T>) -> Option<Guest<T>>) {
        let guests = std::mem::take(&mut self.0).into_iter().zip(ready);
        self.0 = guests.filter_map(|(guest, &ready)| if ready { attend(guest) } else { Some(guest) }).collect();
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.first().map(|guest| guest.deadline)
    }

    /// Removes those whose time is up, and gives them.
    pub fn expire(&mut self, now: Instant) -> Vec<Guest<T>> {
        self.0.extract_if(.., |guest| guest.deadline <= now).collect()
    }
}

/// One machine commonly owns a whole IPv6 /64.
fn source(address: SocketAddr) -> IpAddr {
    match address.ip().to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_one_network_pushes_out_only_its_own_connections() {
        let mut lobby = Lobby::new();
        lobby.enter("client", "[2001:db8:0:1::1]:1".parse().unwrap());
        for host in 0..2 * CAPACITY {
            lobby.enter("stranger", format!("[2001:db8:0:2::{host:x}]:1").parse().unwrap());
        }
        assert_eq!(lobby.guests().len(), CAPACITY);
        assert_eq!(lobby.guests()[0].connection, "client");
    }
}
