//! One node's way into another node's worker.

use std::thread;

use kernway_link::{Error, Key, Options, Receiver, Sender, Service, connect_with_ticket};
use kernway_wire::opencl::Request;

use crate::clients::{Link, connections};
use crate::node::{Node, wait_until};

fn show(node: &Node, ticket: &Key) -> Result<(Sender, Receiver), Error> {
    connect_with_ticket(&node.address.parse()?, ticket, &Options::default())
}

#[test]
fn a_ticket_is_good_once_even_if_its_holder_comes_first_and_dies_with_its_worker() {
    let node = Node::setup().with_metrics().arguments("--tls on --max-clients 1").start();
    let client = Link::open(&node.address, &node.key_file(), Service::OpenCl).unwrap();
    let [prompt, late, unused] = [(); 3].map(|()| Key::random());
    let expect = |ticket: &Key| client.sender.send(&Request::ExpectPeer { ticket: ticket.clone() }).unwrap();

    expect(&unused);
    expect(&prompt);
    let (first, receiver) = show(&node, &prompt).unwrap();
    assert!(first.is_encrypted());
    thread::scope(|scope| {
        let early = scope.spawn(|| show(&node, &late));
        wait_until("the peer is waiting", || node.metric("kernway_pending_connections") == 1);
        expect(&late);
        early.join().unwrap().unwrap();
    });
    assert_eq!((connections(&node, "peer"), node.metric("kernway_clients")), (2, 1));
    thread::scope(|scope| {
        scope.spawn(|| assert!(matches!(show(&node, &prompt), Err(Error::WrongTicket { .. }))));
        let with_a_key = Link::open(&node.address, &node.key_file(), Service::Peer);
        assert!(matches!(with_a_key, Err(Error::WrongKey { .. })));
    });

    drop(client);
    Link { sender: first, receiver }.end();
    wait_until("the worker has ended", || node.metric("kernway_clients") == 0);
    assert!(matches!(show(&node, &unused), Err(Error::WrongTicket { .. })));
}
