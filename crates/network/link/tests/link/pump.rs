use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use kernway_link::*;
use kernway_wire::decode;

use crate::pair::pair;

const THREADS: usize = 8;

#[derive(Default)]
struct Counts {
    replies: [AtomicUsize; THREADS],
    losses: AtomicUsize,
}

struct Counter(Arc<Counts>);

impl Handler for Counter {
    fn receive(&mut self, incoming: Incoming<'_>) -> Result<()> {
        let Incoming::Message(body) = incoming else { panic!("no stream was sent") };
        self.0.replies[decode::<usize>(body)?].fetch_add(1, SeqCst);
        Ok(())
    }

    fn lost(&mut self, _: &Error) {
        self.0.losses.fetch_add(1, SeqCst);
    }
}

/// A pump whose node sends back each number, and the two senders.
fn echo() -> (Pump, Arc<Counts>, Sender, Sender) {
    let ((sender, receiver), (node, mut requests)) = pair(false, Compression::Off);
    let (counts, replies) = (Arc::<Counts>::default(), node.clone());
    thread::spawn(move || {
        while let Ok(Some(Incoming::Message(body))) = requests.next(None) {
            replies.send(&decode::<usize>(body).unwrap()).unwrap();
        }
    });
    (Pump::start(receiver, Counter(counts.clone())).unwrap(), counts, sender, node)
}

#[test]
fn many_waiters_each_get_their_replies() {
    let (pump, counts, sender, _) = echo();
    thread::scope(|scope| {
        for (own, count) in counts.replies.iter().enumerate() {
            let (pump, sender) = (&pump, &sender);
            scope.spawn(move || {
                for round in 1..=300 {
                    sender.send(&own).unwrap();
                    pump.wait_until(|| count.load(SeqCst) == round).unwrap();
                    // Now and then, long enough for the background thread to take over.
                    thread::sleep(Duration::from_millis(if round % 30 == 0 { 4 } else { 0 }));
                }
            });
        }
    });
    assert!(counts.replies.iter().all(|count| count.load(SeqCst) == 300));
}

#[test]
fn replies_are_handled_while_nobody_waits() {
    let (_pump, counts, sender, _) = echo();
    sender.send(&0usize).unwrap();
    assert!((0..3000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        counts.replies[0].load(SeqCst) == 1
    }));
}

#[test]
fn another_thread_can_end_a_wait() {
    let ((pump, ..), is_done) = (&echo(), AtomicBool::new(false));
    thread::scope(|scope| {
        let waiters = [(); 2].map(|()| scope.spawn(|| pump.wait_until(|| is_done.load(SeqCst))));
        thread::sleep(Duration::from_millis(20));
        is_done.store(true, SeqCst);
        pump.wake();
        assert!(waiters.into_iter().all(|waiter| waiter.join().unwrap().is_ok()));
    });
}

#[test]
fn a_bad_message_or_a_panic_fails_every_wait_and_is_reported_once() {
    for (bad, cause) in [(&[0xffu8; 20][..], "bytes to spare"), (&[], "internal error")] {
        let (pump, counts, _sender, node) = echo();
        if bad.is_empty() { node.send(&THREADS) } else { node.send(bad) }.unwrap();
        for _ in 0..2 {
            let error = pump.wait_until(|| false).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        assert_eq!(counts.losses.load(SeqCst), 1);
    }
}
