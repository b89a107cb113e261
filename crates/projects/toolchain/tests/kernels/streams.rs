//! HLS kernels that are joined by streams.

use std::thread;

use crate::card::{Card, Value, scalar};
use crate::workshop::{Workshop, assert_mentions, stream};

#[test]
fn packets_pass_through_a_free_running_kernel_with_their_side_channels() {
    let workshop = Workshop::new();
    if !workshop.has("ap_int.h") {
        return;
    }
    let source = r#"
        #include "ap_axi_sdata.h"
        typedef ap_axiu<32, 0, 0, 0> packet;
        void send(const int *in, hls::stream<packet> &out, int count) {
            for (int i = 0; i < count; i++) { packet p; p.data = in[i]; p.last = i + 1 == count; out << p; }
        }
        void mark(hls::stream<qdma_axis<32, 0, 0, 0>> &in, hls::stream<int> *out) {
        #pragma HLS INTERFACE ap_ctrl_none port=return
            if (in.empty()) return;
            auto p = in.read();
            out->write(p.get_last() ? -1 : 2 * int(p.get_data()));
        }
        void receive(hls::stream<packet> &in, int *out) { do *out = in.read().data; while (*out++ >= 0); }"#;
    let mut job = workshop.compile_all("chain.cpp", source, &["send", "mark", "receive"]);
    job.streams = vec![stream("send_1.out", "mark_1.in"), stream("mark_1.out", "receive_1.in")];
    job.streams[0].depth = Some(64);
    let container = workshop.link(&job);
    assert_eq!(container.kernels.iter().map(|kernel| kernel.free_running).collect::<Vec<_>>(), [false, true, false]);

    let card = Card::new(&container);
    let (mut input, mut out): (Vec<i32>, _) = ((0..10_000).collect(), vec![0; 10_000]);
    thread::scope(|scope| {
        scope.spawn(|| card.run("receive_1", &mut [Value::Stream, Value::Buffer(&mut out)]).unwrap());
        card.run("send_1", &mut [Value::Buffer(&mut input), Value::Stream, scalar(&10_000)]).unwrap();
    });
    assert_eq!(out, (0..9999).map(|x| 2 * x).chain([-1]).collect::<Vec<_>>());
}

#[test]
fn a_full_stream_deepens_and_a_starved_one_is_named() {
    let workshop = Workshop::new();
    // A project's own copy of the vendor's header.
    workshop.write("hls_stream.h", "#ifndef X_HLS_STREAM_SIM_H\nnot ours\n#endif\n");
    let source = r#"
        #include "hls_stream.h"
        void give(hls::stream<int> &out, int count) { while (count--) out.write(count); }
        void take(hls::stream<int> &in, int *sum, int count) { while (count--) *sum += in.read(); }"#;
    let mut job = workshop.compile_all("pair.cpp", source, &["give", "take"]);
    job.streams = vec![stream("give_1.out", "take_1.in")];
    let (card, mut sum) = (Card::new(&workshop.link(&job)), [0]);
    card.announce(0, 1);
    card.run("give_1", &mut [Value::Stream, scalar(&10_000)]).unwrap();
    let error = card.run("take_1", &mut [Value::Stream, Value::Buffer(&mut sum), scalar(&10_001)]).unwrap_err();
    assert_mentions(error, &["deadlock", "take_1 waits to read stream give_1.out -> take_1.in", "out-of-order"]);
    assert_eq!(sum, [(0..10_000).sum::<i32>()]);
}
