//! What a run waits for, seen from outside the client: a relay lets bytes pass one way at a time.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use kernway::{Device, Session};

use crate::node::{Node, wait_until};
use crate::relay::Relay;
use crate::{DIGITS, images, load, load_here, reach};

const RUNS: &str = "kernway_module_runs_total";

fn relayed_session() -> (Node, Relay, Session) {
    let node = Node::setup().with_metrics().start();
    let relay = Relay::to(&node.address);
    let session = load(&DIGITS, &reach(&node, &relay.address).device(&Device::Cpu));
    (node, relay, session)
}

#[test]
fn a_run_takes_one_round_trip_even_at_a_new_shape() {
    let ((node, relay, session), local) = (relayed_session(), load_here(&DIGITS));
    for (runs, batch) in (1..).zip([1, 1, 7, 0, 2000]) {
        // The node starts the run though the client has heard nothing, and the run ends though it can say no more.
        relay.to_client.hold_after(0);
        thread::scope(|scope| {
            let running = scope.spawn(|| session.run(&images(batch)));
            wait_until("the node starts the run", || node.metric(RUNS) == runs);
            relay.to_node.hold_after(0);
            relay.to_client.release();
            assert!(running.join().unwrap().unwrap().iter().eq(local.run(&images(batch)).unwrap().iter()));
        });
        relay.to_node.release();
    }
}

#[test]
fn submitted_runs_outlive_their_session() {
    let ((_node, _relay, session), local) = (relayed_session(), load_here(&DIGITS));
    let pending: Vec<_> = (0..12).map(|_| session.submit(&images(50))).collect();
    drop(session);
    let expected = local.run(&images(50)).unwrap();
    assert!(pending.into_iter().all(|run| run.wait().unwrap().iter().eq(expected.iter())));
}

#[test]
fn one_thread_keeps_sixteen_runs_in_flight_and_no_more() {
    let ((node, relay, session), local) = (relayed_session(), load_here(&DIGITS));
    let submitted = AtomicUsize::new(0);
    relay.to_client.hold_after(0);
    let pending = thread::scope(|scope| {
        let submit = |batch| (session.submit(&images(batch)), submitted.fetch_add(1, Ordering::SeqCst)).0;
        let submitting = scope.spawn(move || (0..40).map(submit).collect::<Vec<_>>());
        wait_until("16 runs start", || node.metric(RUNS) >= 16 && submitted.load(Ordering::SeqCst) >= 16);
        assert_eq!((node.metric(RUNS), submitted.load(Ordering::SeqCst)), (16, 16));
        relay.to_client.release();
        submitting.join().unwrap()
    });
    // In any order, and with some abandoned.
    for (batch, run) in pending.into_iter().enumerate().rev().filter(|(batch, _)| batch % 3 != 1) {
        assert!(run.wait().unwrap().iter().eq(local.run(&images(batch)).unwrap().iter()));
    }
}

#[test]
fn the_runs_of_several_threads_do_not_wait_for_each_others_replies() {
    let ((node, relay, session), local) = (relayed_session(), load_here(&DIGITS));
    relay.to_client.hold_after(0);
    thread::scope(|scope| {
        for batch in [1, 2, 3, 40, 300, 700] {
            let (session, expected) = (&session, local.run(&images(batch)).unwrap());
            scope.spawn(move || {
                (0..10).for_each(|_| assert!(session.run(&images(batch)).unwrap().iter().eq(expected.iter())));
            });
        }
        wait_until("each thread's first run starts", || node.metric(RUNS) == 6);
        relay.to_client.release();
    });
}

#[test]
fn resident_tensors_do_not_cross_the_link() {
    let (_node, relay, session) = relayed_session();
    let [(name, pixels)] = images(1000);
    let resident = [(name, session.upload(&pixels).unwrap())];
    let crossed = || relay.to_node.passed() + relay.to_client.passed();
    let before = crossed();
    let outputs = session.run_on_device(&resident).unwrap();
    assert!(crossed() - before < 1000, "{} bytes", crossed() - before);
    assert_eq!(outputs["digit"].download().unwrap(), session.run(&[(name, pixels)]).unwrap()["digit"]);
}
