//! Xilinx's OpenCL C.

use std::thread;

use kernway_container::{ArgumentKind, Code};
use kernway_toolchain::Compile;

use crate::card::{Card, Value, scalar};
use crate::device;
use crate::workshop::{Workshop, assert_mentions, build};

const PIPELINE: &str = "
pipe int first __attribute__((xcl_reqd_pipe_depth(2 * 16)));
pipe int2 second;
static void send(int value) { write_pipe_block(first, &value); }
kernel void feed(global const int *in, int count) { for (int i = 0; i < count; i++) send(in[i]); }
kernel void square(int count) {
    while (count--) {
        int value;
        read_pipe_block(first, &value);
        int2 both = (int2)(value, value * value);
        while (write_pipe(second, &both) != 0) {}
    }
}
kernel void drain(global int *out) {
    int2 both;
    read_pipe_block(second, &both);
    out[get_global_id(0)] = both.y - both.x;
}
kernel void plain(global int *out) { out[0] = 7; }
";

#[test]
fn the_vendors_dialect_runs_on_a_standard_driver_with_its_headers_gone() {
    let workshop = Workshop::new();
    let header =
        workshop.write("include/sizes.h", "#include <stdint.h>\n#define WIDTH (8 >> 1)\ntypedef size_t count_t;\n");
    let source = workshop.write(
        "fill.cl",
        "\u{feff}#include <clc.h>\r\n#include \"sizes.h\"\r
        const int weights[2] = {10, 100};
        inline int weigh(int i) { return weights[i % 2]; }
        __kernel void __attribute__((xcl_dataflow, reqd_work_group_size(WIDTH / 2, 1, 1)))
        fill(__global int32_t *out, const count_t count, bool negates) {
            int copy[WIDTH] __attribute__((xcl_array_partition(complete, 1)));
            __attribute__((opencl_unroll_hint(2)))
            __attribute__((xcl_pipeline_loop)) first: for (int i = 0; i < WIDTH; i++) copy[i] = weigh(i) + EXTRA;
            #pragma unroll WIDTH
            second: for (size_t i = 0; i < count; i++) out[i] = negates ? -copy[i] : copy[i];
        }",
    );
    let (include_folders, defines) = (vec![workshop.path("include")], vec!["EXTRA=5".to_owned()]);
    let report =
        workshop.toolchain.compile(&Compile { include_folders, defines, ..workshop.job("fill", &source) }).unwrap();
    assert_eq!(report.inputs, [source, header]);
    let container = workshop.link(&workshop.link_job(&["fill"]));
    drop(workshop);

    let kernel = container.kernel("fill").unwrap();
    assert_eq!(kernel.work_group_size, Some([2, 1, 1]));
    let arguments: Vec<_> =
        kernel.arguments.iter().map(|found| (found.name.as_str(), found.kind, found.size)).collect();
    let (global, by_value) = (ArgumentKind::Global, ArgumentKind::Scalar);
    assert_eq!(arguments, [("out", global, 8), ("count", by_value, 8), ("negates", by_value, 1)]);
    let Some(out) = device::run(&container, "fill", [4, 2, 2], &["8=3", "1=1"]) else { return };
    assert_eq!(out, [-15, -105, -15, 0]);
}

#[test]
fn built_in_functions_on_a_thread_match_the_systems_driver() {
    let source = include_str!("fixtures/builtins.cl");
    let Some(expected) = device::run(&build("all.cl", source, &["builtins"]), "builtins", [1024, 8, 4], &[]) else {
        return;
    };
    let card = Card::new(&build("all.cl", &format!("#define WITH_PIPE\n{source}"), &["builtins"]));
    let mut out = vec![0; 1024];
    card.run_range("builtins_1", &mut [Value::Buffer(&mut out)], 8, 4).unwrap();
    let differences: Vec<_> =
        (0..1024).filter(|&at| out[at] != expected[at]).map(|at| (at, out[at], expected[at])).collect();
    assert_eq!(differences, []);
}

#[test]
fn kernels_joined_by_pipes_run_at_once_and_leave_the_others_to_the_device() {
    let container = build("pipeline.cl", PIPELINE, &["feed", "square", "drain", "plain"]);
    let card = Card::new(&container);
    let (mut input, mut out): (Vec<i32>, _) = ((0..2000).collect(), vec![0; 2000]);
    thread::scope(|scope| {
        scope.spawn(|| card.run_range("drain_1", &mut [Value::Buffer(&mut out)], 2000, 8).unwrap());
        scope.spawn(|| card.run("square_1", &mut [scalar(&2000)]).unwrap());
        card.run("feed_1", &mut [Value::Buffer(&mut input), scalar(&2000)]).unwrap();
    });
    assert_eq!(out, input.iter().map(|x| x * x - x).collect::<Vec<_>>());
    assert!(device::run(&container, "plain", [1, 1, 1], &[]).is_none_or(|out| out == [7]));
}

#[test]
fn kernels_compiled_apart_share_their_files_global_variables() {
    let source = "
        global int kept[2];
        kernel void store(int value, local int *scratch) { scratch[1] = value; kept[1] = scratch[1]; }
        kernel void load(global int *out) { out[0] = kept[1]; }";
    let (card, mut out) = (Card::new(&build("state.cl", source, &["store", "load"])), [0]);
    card.run("store_1", &mut [scalar(&42), Value::Local(8)]).unwrap();
    card.run("load_1", &mut [Value::Buffer(&mut out)]).unwrap();
    assert_eq!(out, [42]);
}

#[test]
fn storage_where_the_standard_forbids_it_runs_as_a_thread_with_a_warning() {
    let workshop = Workshop::new();
    if !workshop.has("OpenCL C checker") {
        return;
    }
    let text = "int twice(int x) { static int n = 2; local int t; t = x; return n * t; }\nkernel void k(global int *o) { *o = twice(4); }";
    let report = workshop.compile("k", &workshop.write("k.cl", text)).unwrap();
    assert_mentions(report.messages, &["k.cl:1:", "warning", "threads on the CPU"]);
    let (container, mut out) = (workshop.link(&workshop.link_job(&["k"])), [0]);
    assert_eq!(container.kernels[0].code, Code::Library);
    Card::new(&container).run("k_1", &mut [Value::Buffer(&mut out)]).unwrap();
    assert_eq!(out, [8]);
}

#[test]
fn arrays_too_large_for_a_devices_stack_run_as_a_thread() {
    let source = "
        int last(int step) {
            volatile long small[2], image[1 << 10][(4 * 1024)];
            for (int i = 0; i < 1024; i += step) image[i][0] = i;
            return sizeof image >> 20;
        }
        kernel void large(global int *out) { *out = last(1); }
        kernel void modest(global int *out) { int line[1024]; line[*out] = 1; *out = line[1 << 30 >> 30]; }";
    let (container, mut out) = (build("large.cl", source, &["large", "modest"]), [0]);
    assert_eq!(container.kernel("modest").unwrap().code, Code::Source(0));
    Card::new(&container).run("large_1", &mut [Value::Buffer(&mut out)]).unwrap();
    assert_eq!(out, [32]);
}
