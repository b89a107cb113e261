//! Both ends of a link over loopback, and how a handshake fails.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use kernway_link::*;

pub type End = (Sender, Receiver);

pub fn listen<T: Send + 'static>(serve: impl FnOnce(TcpStream) -> T + Send + 'static) -> (Address, JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (listener.local_addr().unwrap().into(), thread::spawn(move || serve(listener.accept().unwrap().0)))
}

pub fn admit(stream: TcpStream, key: &Key) -> Result<(TcpStream, Admission)> {
    let mut progress = Progress::Waiting(Visitor::new(stream).unwrap());
    loop {
        match progress {
            Progress::Waiting(visitor) => progress = visitor.advance()?,
            Progress::Answered(applicant) => return applicant.admit(key, None, None),
        }
        thread::yield_now();
    }
}

fn node(key: &Key) -> (Address, JoinHandle<Result<End>>) {
    let key = key.clone();
    listen(move |stream| admit(stream, &key).and_then(|(stream, admission)| accept(stream, &admission)))
}

/// The client's end, and the node's.
pub fn pair(tls: bool, compression: Compression) -> (End, End) {
    let key = Key::random();
    let (address, node) = node(&key);
    let client = connect_with_ticket(&address, &key, &Options { tls: Some(tls), compression, key_file: None });
    (client.unwrap(), node.join().unwrap().unwrap())
}

#[test]
fn something_else_on_the_port_is_called_that() {
    let (address, server) = listen(|mut stream| {
        stream.write_all(b"SSH-2.0\r\n").unwrap();
        stream.read_to_end(&mut Vec::new())
    });
    let error = connect_with_ticket(&address, &Key::random(), &Options::default()).err().unwrap();
    assert!(matches!(error, Error::NotANode { .. }), "{error}");
    let _ = server.join().unwrap();
}

#[test]
fn tls_with_anyone_but_the_side_that_proved_the_key_fails() {
    // What a relay could do at best: pass the challenge on, then run TLS itself, with a secret of another connection.
    let key = Key::random();
    let options = Options { tls: Some(true), ..Options::default() };
    let dial = |address: Address| {
        let (key, options) = (key.clone(), options.clone());
        thread::spawn(move || connect_with_ticket(&address, &key, &options).err())
    };
    let [(first, other), (second, taken)] =
        [key.clone(), key.clone()].map(|key| listen(move |stream| admit(stream, &key)));
    let (abandoned, client) = (dial(first), dial(second));
    let (_, admission) = other.join().unwrap().unwrap();
    let at_node = accept(taken.join().unwrap().unwrap().0, &admission).err();
    assert!(matches!(at_node, Some(Error::Impostor { .. })), "{at_node:?}");
    assert!(matches!(client.join().unwrap(), Some(Error::Impostor { .. })));
    assert!(abandoned.join().unwrap().is_some());
}

#[test]
fn with_tls_nothing_readable_crosses() {
    for tls in [false, true] {
        let key = Key::random();
        let (address, node) = node(&key);
        let (relay, overheard) = listen(move |mut client| {
            let mut node = TcpStream::connect(address.to_string()).unwrap();
            let (mut from, mut to) = (node.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || std::io::copy(&mut from, &mut to));
            let (mut heard, mut piece) = (Vec::<u8>::new(), [0; 4096]);
            while let Ok(count @ 1..) = client.read(&mut piece) {
                heard.extend(&piece[..count]);
                node.write_all(&piece[..count]).unwrap();
            }
            heard
        });
        let (sender, _) = connect_with_ticket(&relay, &key, &Options { tls: Some(tls), ..Options::default() }).unwrap();
        let _node = node.join().unwrap().unwrap();
        sender.send("private words").unwrap();
        sender.close();
        assert_eq!(overheard.join().unwrap().windows(13).any(|bytes| bytes == b"private words"), !tls);
    }
}
