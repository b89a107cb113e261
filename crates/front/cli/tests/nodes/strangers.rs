//! What a node does with connections that break the protocol or prove nothing, and what an onlooker sees.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use kernway_link::Refusal;
use kernway_wire::frame::{Header, Kind};
use kernway_wire::handshake::{Greeting, refusal};

use crate::clients::{DIGITS, Link, User, connections, dial, read_record, read_until_dropped, shake_hands};
use crate::node::{Node, wait_until};
use crate::sandbox::assert_mentions;

#[test]
fn garbage_is_dropped_with_no_process_started_and_little_logged() {
    let node = Node::setup().with_metrics().start();
    let (spare, mut random) = (node.workers(), fastrand::Rng::with_seed(4));
    for round in 0..200 {
        let start: &[u8] =
            [&b"GET / HTTP/1.1\r\n"[..], b"\x16\x03\x01", b"KERNWAY\n", b"KERNWAY\n\x01\0\x01\0"][round % 4];
        let garbage: Vec<u8> =
            start.iter().copied().chain((0..random.usize(80..4000)).map(|_| random.u8(4..))).collect();
        let mut socket = dial(&node);
        socket.write_all(&garbage).unwrap();
        read_until_dropped(socket);
    }
    assert_eq!((connections(&node, "invalid"), node.metric("kernway_pending_connections")), (200, 0));
    assert_eq!(node.workers(), spare);
    assert!(node.log().lines().count() < 100);
    Link::to(&node);
}

#[test]
fn idle_strangers_are_bounded_and_dropped_and_lock_nobody_out() {
    let node = Node::setup().with_metrics().start();
    let spare = node.workers();
    let mut strangers: Vec<_> = (0..400).map(|_| dial(&node)).collect();
    for stranger in strangers.iter_mut().step_by(2) {
        // It may have been dropped already.
        let _ = stranger.write_all(b"KERNW");
    }
    wait_until("the node has seen them all", || connections(&node, "idle") >= 400 - 256);
    assert!(node.metric("kernway_pending_connections") <= 256);
    assert_eq!(node.workers(), spare);

    let mut client = Link::to(&node);
    for stranger in strangers {
        assert_eq!(read_until_dropped(stranger), b"");
    }
    assert_eq!((connections(&node, "idle"), node.metric("kernway_pending_connections")), (400, 0));
    client.ask().expect("an admitted client may idle");
}

#[test]
fn a_replayed_handshake_is_refused() {
    let node = Node::setup().with_metrics().start();
    let (_admitted, greeting, answer) = shake_hands(&node);
    let mut replay = dial(&node);
    replay.write_all(&greeting).unwrap();
    let _: Greeting = read_record(&replay);
    replay.write_all(&answer).unwrap();
    assert_eq!(read_until_dropped(replay), refusal(Refusal::WrongKey));
    assert_eq!((connections(&node, "admitted"), connections(&node, "wrong_key")), (1, 1));
}

#[test]
fn an_oversized_frame_or_garbage_after_the_handshake_ends_that_client_only() {
    let node = Node::setup().with_metrics().start();
    let mut bystander = Link::to(&node);
    let frame = |body_bytes, body: &[u8]| {
        let mut bytes = Vec::new();
        Header { kind: Kind::Message, body_bytes }.write(&mut bytes);
        [&bytes, body].concat()
    };
    for bytes in [frame(u32::MAX as usize, b""), frame(4, &[0xff; 4]), vec![0xee; 64]] {
        let (mut socket, ..) = shake_hands(&node);
        socket.write_all(&bytes).unwrap();
        read_until_dropped(socket);
    }
    wait_until("their workers have ended", || node.metric("kernway_clients") == 1);
    assert_eq!(node.metric("kernway_worker_crashes_total"), 0);
    bystander.ask().unwrap();
}

/// Passes one connection on to the node, and gives all that the client sent.
fn watch_one_connection(node: &Node, client: impl FnOnce(&str)) -> Vec<u8> {
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let (mut seen, mut buffer) = (Vec::new(), [0; 4096]);
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            seen.extend(&buffer[..count]);
            let _ = to.write_all(&buffer[..count]);
        }
        let _ = to.shutdown(Shutdown::Both);
        seen
    };
    let (listener, far) = (TcpListener::bind("127.0.0.1:0").unwrap(), dial(node));
    let address = listener.local_addr().unwrap().to_string();
    let watcher = thread::spawn(move || {
        let (near, _) = listener.accept().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| pass(&far, &near));
            pass(&near, &far)
        })
    });
    client(&address);
    watcher.join().unwrap()
}

#[test]
fn tls_hides_a_run_if_either_side_asks_for_it_and_the_key_never_crosses() {
    let user = User::new();
    for (on_node, on_client, is_hidden) in [("off", "off", false), ("on", "off", true), ("off", "on", true)] {
        let node = Node::setup().arguments(&format!("--tls {on_node}")).start();
        let options = format!("--tls {on_client} --compression off --key-file {}", node.key_file().display());
        let seen = watch_one_connection(&node, |address| {
            assert_mentions(&user.run_on(address, &options).succeeds().out, &[DIGITS]);
        });
        let shows = |text: &str| seen.windows(text.len()).any(|window| window == text.as_bytes());
        assert_eq!(shows("images"), !is_hidden, "the input's name, with {on_node} and {on_client}");
        assert!(!shows(std::fs::read_to_string(node.key_file()).unwrap().trim()));
    }
}
