//! Limits, many clients, and the metrics that count them.

use std::fs;
use std::io::Write;
use std::thread;

use kernway_link::Service;
use kernway_wire::frame::{Header, Kind, MAX_MESSAGE_BYTES};
use kernway_wire::modules::Mode;

use crate::clients::{Link, User, connections, random_images, read_until_dropped, shake_hands};
use crate::node::{Node, status_field, wait_until};
use crate::sandbox::assert_mentions;

#[test]
fn thirty_two_clients_at_once_get_right_answers() {
    let (node, user) = (Node::setup().with_metrics().start(), User::new());
    let module = user.compile_example();
    let local = kernway::Module::open(&module).unwrap().load().unwrap();
    let clients: Vec<_> = thread::scope(|scope| {
        let arriving: Vec<_> = (0..32).map(|_| scope.spawn(|| Link::to(&node))).collect();
        arriving.into_iter().map(|client| client.join().unwrap()).collect()
    });
    assert_eq!(node.metric("kernway_clients"), 32);
    thread::scope(|scope| {
        for (seed, mut client) in (0..).zip(clients) {
            let (module, local, images) = (&module, &local, random_images(seed));
            scope.spawn(move || {
                client.start_run(module, &images, Mode::Outputs);
                let expected = local.run(&[("images", images)]).unwrap();
                let expected: Vec<u8> = expected.iter().flat_map(|(_, tensor)| tensor.bytes()).copied().collect();
                assert_eq!(client.outputs(), expected);
            });
        }
    });
}

#[test]
fn after_a_thousand_connections_memory_and_descriptors_are_back_where_they_began() {
    let node = Node::start();
    let connect = |times: usize| {
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..times / 2).for_each(|_| drop(Link::to(&node))));
            }
        });
        wait_until("only the spare is left", || node.workers().len() == 1);
    };
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap().count();
    let kibibytes = || status_field(node.pid(), "RssAnon").unwrap().trim_end_matches(" kB").parse::<u64>().unwrap();
    let at_first = descriptors();
    // The first connections touch pages of the stack and the heap.
    connect(20);
    let warm = kibibytes();
    connect(1000);
    assert_eq!(descriptors(), at_first);
    assert!(kibibytes() <= warm + 32, "it grew from {warm} to {} KiB", kibibytes());
}

#[test]
fn a_client_past_the_limit_is_told_so_and_gets_in_when_another_leaves() {
    let node = Node::setup().with_metrics().arguments("--max-clients 2").start();
    let clients = [Link::to(&node), Link::to(&node)];
    let refused = Link::open(&node.address, &node.key_file(), Service::Modules).err().unwrap();
    assert_mentions(&refused.to_string(), &[&node.address, "as many clients as it allows"]);
    assert_eq!((connections(&node, "busy"), node.metric("kernway_clients")), (1, 2));
    drop(clients);
    wait_until("there is room", || node.metric("kernway_clients") < 2);
    Link::to(&node);
}

#[test]
fn a_request_past_the_memory_limit_is_refused_with_the_limit() {
    let (node, user) = (Node::setup().arguments("--max-memory 100MiB").start(), User::new());
    let run = |batch| format!("run digits.onnx --shape images={batch}x1x16x16 --device {}/cpu", node.address);
    let refused = user.with_key_of(&node, &run(110_000)).exits_with(1);
    assert_mentions(&refused.err, &["allows each 100 MiB", "--max-memory"]);
    user.with_key_of(&node, &run(10)).succeeds();
}

#[test]
fn a_worker_that_grows_past_the_memory_limit_unasked_is_ended_and_says_why() {
    let node = Node::setup().arguments("--max-memory 48m").start();
    let (mut socket, ..) = shake_hands(&node);
    let mut unfinished = Vec::new();
    Header { kind: Kind::Message, body_bytes: MAX_MESSAGE_BYTES }.write(&mut unfinished);
    unfinished.resize(MAX_MESSAGE_BYTES - 1, 1);
    // The worker may end before it has read it all.
    let _ = socket.write_all(&unfinished);
    assert_mentions(&String::from_utf8_lossy(&read_until_dropped(socket)), &["allows each 48 MiB"]);
    node.wait_for_log("--max-memory");
}

#[test]
fn metrics_outlive_workers_and_are_in_prometheus_text_format() {
    let (node, user) = (Node::setup().with_metrics().start(), User::new());
    for _ in 0..2 {
        user.run_on(&node.address, &format!("--key-file {}", node.key_file().display())).succeeds();
    }
    wait_until("both have left", || node.metric("kernway_clients") == 0);
    let counts = ["runs", "uploads", "cache_hits"].map(|name| node.metric(&format!("kernway_module_{name}_total")));
    assert_eq!(counts, [2, 1, 1]);
    assert!(node.metric("kernway_received_bytes_total") > 0 && node.metric("kernway_sent_bytes_total") > 0);

    let response = node.get("/metrics");
    let (head, page) = response.split_once("\r\n\r\n").unwrap();
    assert_mentions(head, &["HTTP/1.1 200", "text/plain; version=0.0.4", &format!("Content-Length: {}", page.len())]);
    for line in page.lines().filter(|line| !line.starts_with('#')) {
        let name = line.split(['{', ' ']).next().unwrap();
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        assert_mentions(page, &[&format!("# TYPE {name} {kind}\n")]);
    }
    assert!(node.get("/other").starts_with("HTTP/1.1 404"));
}
