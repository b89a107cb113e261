//! HLS C++ and C, one kernel at a time.

use kernway_container::ArgumentKind::{Global, Scalar};
use kernway_toolchain::{Compile, ComputeUnits};

use crate::card::{Card, Value, scalar};
use crate::workshop::{Workshop, build};

#[test]
fn arguments_are_found_through_macros_typedefs_and_templates() {
    let workshop = Workshop::new();
    if !workshop.has("ap_int.h") {
        return;
    }
    let source = r#"
        #include <ap_fixed.h>
        #include <hls_math.h>
        #define NAME(part) mi##part
        #define OUTPUT(name) words name
        typedef int *words;
        struct Settings { char tag; long gain; Settings *self() { return this; } };
        const char *decoy = R"(void mix(int x) { )";
        namespace design {
        template <int N> int mix(int x) { return x; }
        }
        void mix(float);
        extern "C" void NAME(x)(OUTPUT(out), const Settings settings, ap_uint<(1 << 7)> wide, ap_fixed<16, 8> fixed,
                     const int grid[2][2], int (&row)[2], const short &level, int &cell, unsigned, char last = 'x') {
        #pragma HLS interface mode = m_axi port=cell
            out[0] = settings.tag * settings.gain;
            out[1] = wide >> 100;
            out[2] = hls::sqrt(fixed) * 2 + int(hls::floor(1.5f));
            out[3] = grid[1][0] + row[1] + level + last;
            cell = 9;
        }
        void mix(float) {}"#;
    let container = workshop.link(&workshop.compile_all("mix.cpp", source, &["mix"]));
    let arguments = &container.kernels[0].arguments;
    let found: Vec<_> = arguments.iter().map(|found| (found.name.as_str(), found.kind, found.size)).collect();
    let expected = [
        ("out", Global, 8),
        ("settings", Scalar, 16),
        ("wide", Scalar, 16),
        ("fixed", Scalar, 2),
        ("grid", Global, 8),
        ("row", Global, 8),
        ("level", Scalar, 2),
        ("cell", Global, 8),
        ("arg8", Scalar, 4),
        ("last", Scalar, 1),
    ];
    assert_eq!(found, expected);
    let integers = arguments.iter().filter(|found| found.is_integer).map(|found| found.name.as_str());
    assert_eq!(Vec::from_iter(integers), ["wide", "fixed", "level", "arg8", "last"]);
    assert_eq!(arguments[2].type_name, "ap_uint<(1<<7)>");

    let (mut out, mut cell) = ([0; 4], [0]);
    let mut values = [
        Value::Buffer(&mut out),
        scalar(&[3i64, 5]),
        scalar(&(77u128 << 100)),
        scalar(&0x0640u16),
        Value::Buffer(&mut [1, 2, 3000, 4]),
        Value::Buffer(&mut [5, 200]),
        scalar(&10i16),
        Value::Buffer(&mut cell),
        scalar(&0),
        scalar(&1u8),
    ];
    Card::new(&container).run("mix_1", &mut values).unwrap();
    assert_eq!((out, cell), ([15, 77, 6, 3211], [9]));
}

#[test]
fn integers_are_told_from_other_scalars_through_typedefs_in_every_language() {
    let types = "typedef float data_t; typedef struct { int a; } map_t; typedef unsigned short count_t;";
    for (file, start) in [("k.cpp", ""), ("k.c", ""), ("k.cl", "kernel")] {
        let source = format!("{types} {start} void k(data_t real, map_t map, count_t count) {{}}");
        let container = build(file, &source, &["k"]);
        let integers = container.kernels[0].arguments.iter().map(|found| found.is_integer);
        assert_eq!(Vec::from_iter(integers), [false, false, true], "{file}");
    }
}

#[test]
fn a_kernel_in_c_calls_a_function_from_another_file() {
    let workshop = Workshop::new();
    let kernel = workshop.write(
        "scale.c",
        "typedef int row[2]; typedef struct { int by; } factor; int times(int, int);
         void scale(int class[], row new, const factor f, register short extra) { class[0] = times(new[1], f.by) + extra; }",
    );
    let helper = workshop.write("times.cpp", "extern \"C\" int times(int a, int b) { return a * b; }");
    let sources = vec![helper, workshop.write("unused.h", ""), kernel.clone()];
    workshop.toolchain.compile(&Compile { sources, debug: true, ..workshop.job("scale", &kernel) }).unwrap();
    let (card, mut out) = (Card::new(&workshop.link(&workshop.link_job(&["scale"]))), [0]);
    card.run("scale_1", &mut [Value::Buffer(&mut out), Value::Buffer(&mut [0, 6]), scalar(&7), scalar(&1i16)]).unwrap();
    assert_eq!(out, [43]);
}

#[test]
fn each_compute_unit_keeps_its_own_static_state_between_launches() {
    let source = "
        template <class T> T &total() { static T sum; return sum; }
        int calls;
        namespace design { void count(int *out, int step) { out[0] = total<int>() += step; out[1] = ++calls; } }";
    let workshop = Workshop::new();
    let mut job = workshop.compile_all("count.cpp", source, &["count"]);
    job.compute_units.push(ComputeUnits { kernel: "count".to_owned(), count: 2, names: Vec::new() });
    let container = workshop.link(&job);
    let count = |card: &Card, unit, step: i32| {
        let mut out = [0; 2];
        card.run(unit, &mut [Value::Buffer(&mut out), scalar(&step)]).unwrap();
        out
    };
    let card = Card::new(&container);
    assert_eq!(
        [count(&card, "count_1", 5), count(&card, "count_2", 7), count(&card, "count_1", 5)],
        [[5, 1], [7, 1], [10, 2]]
    );
    drop(card);
    assert_eq!(count(&Card::new(&container), "count_1", 1), [1, 1]);
}

#[test]
fn a_large_local_array_a_missing_return_and_a_test_bench_do_no_harm() {
    let source = r#"
        __attribute__((noinline)) static int fill(volatile int *image, int step) {
            for (int i = 0; i < 64 << 20; i += step) image[i] = i;
        }
        int in_another_file();
        int main() { return in_another_file(); }
        extern "C" void large(int *out) { int image[64 << 20]; fill(image, 1 << 20); out[0] = image[63 << 20]; }"#;
    let mut out = [0];
    Card::new(&build("large.cpp", source, &["large"])).run("large_1", &mut [Value::Buffer(&mut out)]).unwrap();
    assert_eq!(out, [63 << 20]);
}

#[test]
fn dataflow_with_vectors_bursts_blocks_and_tasks_gives_the_plain_result() {
    let source = r#"
        #include <hls_burst_maxi.h>
        #include <hls_streamofblocks.h>
        #include <hls_task.h>
        #include <hls_vector.h>
        using Four = hls::vector<int, 4>;
        using Block = int[4];
        static void triple(hls::stream<Four> &in, hls::stream<Four> &out) { out << in.read() * 3 + Four{0, 1, 2, 3}; }
        extern "C" void flow(hls::burst_maxi<int> in, int *out, int blocks) {
        #pragma HLS dataflow
            hls::stream_of_blocks<Block, 3> loaded;
            hls_thread_local hls::stream<Four, 8> before, after;
            hls_thread_local hls::task worker(triple, before, after);
            in.read_request(1, 4 * blocks);
            for (int i = 0; i < blocks; i++) {
                hls::write_lock<Block> block(loaded);
                for (int j = 0; j < 4; j++) block[j] = in.read();
            }
            while (!loaded.empty()) {
                hls::read_lock<Block> block(loaded);
                before.write({block[0], block[1], block[2], block[3]});
            }
            for (int i = 0; i < blocks; i++) out[i] = after.read().reduce_add();
        }"#;
    let card = Card::new(&build("flow.cpp", source, &["flow"]));
    let mut input: Vec<i32> = (0..401).collect();
    for _ in 0..2 {
        let mut out = vec![0; 100];
        card.run("flow_1", &mut [Value::Buffer(&mut input), Value::Buffer(&mut out), scalar(&100)]).unwrap();
        assert_eq!(out, input[1..].chunks(4).map(|four| 3 * four.iter().sum::<i32>() + 6).collect::<Vec<_>>());
    }
}
