use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use kernway_link::*;
use kernway_wire::decode;

use crate::pair::pair;

pub fn text(receiver: &mut Receiver) -> Result<String> {
    match receiver.next(None)? {
        Some(Incoming::Message(body)) => Ok(decode(body)?),
        _ => panic!("a message was due"),
    }
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    Rng::with_seed(bytes as u64).fill(&mut data);
    data
}

fn sparse(bytes: usize) -> Vec<u8> {
    noise(bytes).into_iter().map(|byte| if byte < 26 { byte + 1 } else { 0 }).collect()
}

fn receive_stream(receiver: &mut Receiver, bytes: usize, mut after_chunk: impl FnMut(u64)) -> Vec<u8> {
    let (mut whole, mut filled) = (vec![0xa5; bytes], 0);
    while filled < bytes {
        let before = receiver.sender().traffic().received_bytes;
        let Ok(Some(Incoming::Chunk(chunk))) = receiver.next(None) else { panic!("a chunk was due") };
        filled += chunk.len;
        chunk.read_into_stream(&mut whole).unwrap();
        after_chunk(receiver.sender().traffic().received_bytes - before);
    }
    whole
}

#[test]
fn messages_and_streams_of_any_size_arrive_in_order_under_every_setting() {
    let payloads = [0, 1, 4096, 16383, 16384, 65536, 262_144, 262_145, 900_001].map(|size| [noise(size), sparse(size)]);
    for (tls, compression) in [false, true].into_iter().flat_map(|tls| Compression::ALL.map(|kind| (tls, kind))) {
        let ((sender, _), (_, mut receiver)) = pair(tls, compression);
        assert_eq!(sender.is_encrypted(), tls);
        thread::scope(|scope| {
            scope.spawn(|| {
                for payload in payloads.as_flattened() {
                    sender.post(&"m".repeat(payload.len())).unwrap();
                    sender.stream(7, 0, payload).unwrap();
                }
                sender.flush().unwrap();
            });
            for payload in payloads.as_flattened() {
                assert_eq!(text(&mut receiver).unwrap().len(), payload.len());
                assert!(receive_stream(&mut receiver, payload.len(), drop) == *payload, "{tls} {compression}");
            }
        });
    }
}

#[test]
fn a_message_overtakes_a_stream_and_unread_chunks_are_skipped() {
    let ((sender, _), (_, mut receiver)) = pair(false, Compression::Off);
    let data = vec![1; 128 << 20];
    thread::scope(|scope| {
        scope.spawn(|| sender.stream(1, 0, &data));
        assert!(matches!(receiver.next(None), Ok(Some(Incoming::Chunk(_)))));
        sender.post("urgent").unwrap();
        sender.flush_soon();
        let mut passed = 0;
        while let Some(Incoming::Chunk(chunk)) = receiver.next(None).unwrap() {
            passed += chunk.len;
        }
        assert!(passed < data.len() / 4, "{passed}");
        receiver.sender().close();
    });
}

#[test]
fn auto_compresses_for_a_slow_link_only_what_shrinks() {
    const SIZE: usize = 12 << 20;
    for (data, piece, shrinks) in
        [(sparse(SIZE), SIZE, true), (sparse(SIZE), 100_000, true), (noise(SIZE), SIZE, false)]
    {
        let ((sender, _), (_, mut receiver)) = pair(false, Compression::Auto);
        thread::scope(|scope| {
            let send = |(bytes, offset)| sender.stream(1, offset, bytes).unwrap();
            let pieces = data.chunks(piece).zip((0..).step_by(piece));
            scope.spawn(move || pieces.for_each(send));
            // A reader that takes 10 MB a second stands for the slow link.
            let slowly = |bytes| thread::sleep(Duration::from_nanos(100 * bytes));
            assert!(receive_stream(&mut receiver, SIZE, slowly) == data);
        });
        let sent = sender.traffic().sent_bytes as usize;
        assert!(if shrinks { sent < SIZE * 3 / 4 } else { sent < SIZE + 4096 }, "{sent}");
    }
}

#[test]
fn a_goodbye_gives_the_other_side_its_reason() {
    for tls in [false, true] {
        let ((_, mut receiver), (node, _)) = pair(tls, Compression::Off);
        node.post("last").unwrap();
        node.close_because("it is stopping");
        assert_eq!(text(&mut receiver).unwrap(), "last");
        assert!(text(&mut receiver).unwrap_err().to_string().ends_with(": it is stopping"));
    }
}

#[test]
fn a_node_that_is_not_reading_still_learns_that_its_client_left() {
    let (client, (node, _)) = pair(false, Compression::Off);
    let (closed, heard) = mpsc::channel();
    node.on_close(move |error| closed.send(error.to_string()).unwrap());
    drop(client);
    assert!(heard.recv().unwrap().contains("closed the connection"));
}

#[test]
fn heartbeats_keep_a_quiet_link_open() {
    let ((_, mut receiver), (node, _)) = pair(true, Compression::Off);
    assert!(receiver.next(Some(Duration::from_secs(8))).unwrap().is_none());
    node.send("still here").unwrap();
    assert_eq!(text(&mut receiver).unwrap(), "still here");
}
