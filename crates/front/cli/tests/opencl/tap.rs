//! A relay in front of a node, which counts the client's bytes and can hold the node's back.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::node::Node;

pub struct Tap {
    pub address: String,
    shared: Arc<Shared>,
}

#[derive(Clone, Copy, Default)]
pub enum Replies {
    #[default]
    Flow,
    /// Just enough for the node to count as alive: a reply takes half a minute.
    Trickle,
    Stop,
}

#[derive(Default)]
struct Shared {
    client_bytes: AtomicUsize,
    replies: Mutex<Replies>,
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

    pub fn let_replies(&self, replies: Replies) {
        *self.shared.replies.lock().unwrap() = replies;
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.let_replies(Replies::Flow);
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, shared: Arc<Shared>, is_reply: bool) {
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut bytes = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut bytes) {
            shared.client_bytes.fetch_add(count, SeqCst);
            let (mut left, mut last_write) = (&bytes[..count], Instant::now());
            while !left.is_empty() {
                let replies = if is_reply { *shared.replies.lock().unwrap() } else { Replies::Flow };
                let size = match replies {
                    Replies::Flow => left.len(),
                    Replies::Trickle if last_write.elapsed() > Duration::from_secs(2) => 1,
                    _ => {
                        thread::sleep(Duration::from_millis(5));
                        continue;
                    }
                };
                let _ = to.write_all(&left[..size]);
                (left, last_write) = (&left[size..], Instant::now());
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
