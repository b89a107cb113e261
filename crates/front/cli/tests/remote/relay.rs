//! Stands between a client and a node, knowing nothing of the protocol, and counts or holds up what passes.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

pub struct Relay {
    pub address: String,
    pub to_node: Arc<Lane>,
    pub to_client: Arc<Lane>,
}

/// One direction, over all connections.
#[derive(Default)]
pub struct Lane {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    passed: usize,
    limit: Option<usize>,
    is_cut: bool,
}

impl Relay {
    pub fn to(node: &str) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let relay = Relay { address, to_node: Arc::default(), to_client: Arc::default() };
        let (node, to_node, to_client) = (node.to_owned(), relay.to_node.clone(), relay.to_client.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let node = TcpStream::connect(&node).unwrap();
                for (lane, from, to) in [(&to_node, &client, &node), (&to_client, &node, &client)] {
                    let (lane, from, to) = (lane.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
                    thread::spawn(move || {
                        let _ = lane.carry(&from, &to);
                        [from, to].map(|socket| socket.shutdown(Shutdown::Both))
                    });
                }
            }
        });
        relay
    }
}

impl Lane {
    pub fn passed(&self) -> usize {
        self.state.lock().unwrap().passed
    }

    /// Lets so many more bytes through, and keeps the rest waiting.
    pub fn hold_after(&self, bytes: usize) {
        self.change(|state| state.limit = Some(state.passed + bytes));
    }

    pub fn release(&self) {
        self.change(|state| state.limit = None);
    }

    /// Closes the connections whose bytes are waiting.
    pub fn cut(&self) {
        self.change(|state| state.is_cut = true);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
    }

    fn carry(&self, mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
        to.set_nodelay(true)?;
        let mut buffer = vec![0; 1 << 16];
        while let count @ 1.. = from.read(&mut buffer)? {
            let mut rest = &buffer[..count];
            while !rest.is_empty() {
                let is_held = |state: &mut State| state.limit == Some(state.passed) && !state.is_cut;
                let mut state = self.changed.wait_while(self.state.lock().unwrap(), is_held).unwrap();
                if state.is_cut {
                    return Ok(());
                }
                let allowed = state.limit.map_or(rest.len(), |limit| rest.len().min(limit - state.passed));
                state.passed += allowed;
                drop(state);
                to.write_all(rest.split_off(..allowed).unwrap())?;
            }
        }
        Ok(())
    }
}
