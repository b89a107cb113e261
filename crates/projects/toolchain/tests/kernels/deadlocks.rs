//! Kernels that can never go on, and those that only seem so.

use std::thread;
use std::time::Duration;

use crate::card::{Card, Value, scalar};
use crate::workshop::{assert_mentions, build};

const PAIR: &str = "
pipe int there, back __attribute__((xcl_reqd_pipe_depth(32)));
kernel void ask(global int *out, int sends) {
    for (int i = 0; i < sends; i++) write_pipe_block(there, &i);
    read_pipe_block(back, out);
}
kernel void answer(int sends) {
    for (int i = 0; i < sends; i++) write_pipe_block(back, &sends);
    read_pipe_block(there, &sends);
}";

#[test]
fn kernels_that_wait_for_each_other_are_named_with_their_pipes() {
    let card = Card::new(&build("pair.cl", PAIR, &["ask", "answer"]));
    let run_both = |sends: i32| {
        thread::scope(|scope| {
            let asking = scope.spawn(|| card.run("ask_1", &mut [Value::Buffer(&mut [0]), scalar(&sends)]));
            let error = card.run("answer_1", &mut [scalar(&sends)]).unwrap_err();
            assert_eq!(asking.join().unwrap().unwrap_err(), error);
            error
        })
    };
    assert_mentions(
        run_both(0),
        &["deadlock", "ask_1 waits to read pipe 'back'", "answer_1 waits to read pipe 'there'"],
    );
    assert_mentions(
        run_both(100),
        &["write pipe 'there', which is full at 16", "write pipe 'back', which is full at 32"],
    );
}

#[test]
fn a_kernel_waits_as_long_as_the_host_may_yet_start_its_partner() {
    let (card, mut out) = (Card::new(&build("pair.cl", PAIR, &["ask", "answer"])), [0]);
    thread::scope(|scope| {
        scope.spawn(|| card.run("ask_1", &mut [Value::Buffer(&mut out), scalar(&1)]).unwrap());
        // Longer than the runtime's patience with a host that is waiting.
        thread::sleep(Duration::from_secs(6));
        card.run("answer_1", &mut [scalar(&1)]).unwrap();
    });
    assert_eq!(out, [1]);
}

#[test]
fn a_kernel_that_polls_for_ever_is_stopped() {
    let source = "pipe int silent;\nkernel void spin(void) { int value; while (read_pipe(silent, &value)) {} }";
    let error = Card::new(&build("spin.cl", source, &["spin"])).run("spin_1", &mut []).unwrap_err();
    assert_mentions(error, &["deadlock", "spin_1 keeps polling pipe 'silent'"]);
}

#[test]
fn reading_too_much_from_a_kernels_own_stream_names_it_and_the_unit_runs_again() {
    let source = "#include <hls_stream.h>
        void flow(int *out, int reads) {
            hls::stream<int> other, results;
            if (reads < 0) throw std::runtime_error(\"negative\");
            results << 5;
            while (reads--) results >> *out;
        }";
    let (card, mut out) = (Card::new(&build("flow.cpp", source, &["flow"])), [0]);
    let mut run = |reads: i32| card.run("flow_1", &mut [Value::Buffer(&mut out), scalar(&reads)]);
    assert_mentions(run(2).unwrap_err(), &["deadlock", "stream 'results'", "flow.cpp:3"]);
    assert_mentions(run(-1).unwrap_err(), &["flow_1 threw an exception: negative"]);
    assert_eq!(run(1), Ok(()));
}
