//! A listening socket, and the lobby behind it.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;
use std::time::Duration;

use rustix::io::Errno;

use super::lobby::{self, Lobby};

/// Few enough that a guest is attended to several times before a flood can push it out.
const ACCEPTS_A_TURN: usize = lobby::CAPACITY / 16;
const BACKLOG: i32 = 4096;
const PAUSE_WHEN_EXHAUSTED: Duration = Duration::from_millis(20);

pub struct Door<T> {
    listener: TcpListener,
    pub address: SocketAddr,
    pub lobby: Lobby<T>,
}

impl<T: AsFd> Door<T> {
    pub fn open(addresses: &[SocketAddr]) -> io::Result<Self> {
        let listener = TcpListener::bind(addresses)?;
        rustix::net::listen(&listener, BACKLOG)?;
        listener.set_nonblocking(true)?;
        Ok(Self { address: listener.local_addr()?, listener, lobby: Lobby::new() })
    }

    /// The listener, and then each guest.
    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.listener.as_fd()].into_iter().chain(self.lobby.guests().iter().map(|guest| guest.connection.as_fd()))
    }

    /// Lets in some of those who knock, and counts the guests that had to make room.
    pub fn accept(&mut self, greet: impl Fn(TcpStream) -> io::Result<T>) -> usize {
        let mut evicted = 0;
        for _ in 0..ACCEPTS_A_TURN {
            match self.listener.accept() {
                Ok((socket, address)) => {
                    let Ok(connection) = socket.set_nonblocking(true).and_then(|()| greet(socket)) else { continue };
                    evicted += usize::from(self.lobby.enter(connection, address).is_some());
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if is_exhaustion(&error) => {
                    // The listener stays ready, so with nothing freed the loop would spin.
                    match self.lobby.evict() {
                        Some(_) => evicted += 1,
                        None => thread::sleep(PAUSE_WHEN_EXHAUSTED),
                    }
                    break;
                }
                // The trouble was that one connection's.
                Err(_) => {}
            }
        }
        evicted
    }
}

fn is_exhaustion(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM))
}
