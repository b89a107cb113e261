//! A relay in front of a node, which counts the client's bytes and can hold the node's back.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use crate::node::Node;

pub struct Tap {
    pub address: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    client_bytes: AtomicUsize,
    is_holding: AtomicBool,
}

impl Tap {
    /// The first connection is the client's, and any others are nodes'. Past `connections`, nothing listens.
    pub fn before(node: &Node, connections: usize) -> Tap {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tap = Tap { address: listener.local_addr().unwrap().to_string(), shared: Arc::default() };
        let (shared, node) = (tap.shared.clone(), node.address.clone());
        thread::spawn(move || {
            for (index, near) in listener.incoming().flatten().take(connections).enumerate() {
                let far = TcpStream::connect(&node).unwrap();
                let shared = if index == 0 { shared.clone() } else { Arc::default() };
                relay(near.try_clone().unwrap(), far.try_clone().unwrap(), shared.clone(), false);
                relay(far, near, shared, true);
            }
        });
        tap
    }

    /// In both directions.
    pub fn client_bytes(&self) -> usize {
        self.shared.client_bytes.load(SeqCst)
    }

    pub fn hold_replies(&self, holds: bool) {
        self.shared.is_holding.store(holds, SeqCst);
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.hold_replies(false);
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, shared: Arc<Shared>, is_reply: bool) {
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut bytes = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut bytes) {
            while is_reply && shared.is_holding.load(SeqCst) {
                thread::sleep(Duration::from_millis(5));
            }
            shared.client_bytes.fetch_add(count, SeqCst);
            if to.write_all(&bytes[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
