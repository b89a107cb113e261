//! Early starts, tensor maps and faults, which only CUDA has or survives.

use std::env;
use std::process::Command;

use kernway_base::{Dim, GpuKernel, GpuLevel, Symbol, TensorAccess, TensorMap};
use kernway_device::Argument::{Arena, Input, Output, Value};
use kernway_device::Schedule;
use kernway_drivers::cuda::{self, Cuda};

use crate::skip::skip;
use crate::support::{Gpu, Host, assert_fails, launch};

/// Each block makes one copy of 8 rows of 128 bytes, and writes them out with the swizzle undone.
const COPIES: &str = r#"
struct __align__(64) Map { char bytes[128]; };

template <class Copy> __device__ void copy_rows(int* out, Copy copy) {
    extern __shared__ __align__(1024) int rows[];
    unsigned to = __cvta_generic_to_shared(rows), barrier = to + 1024, done = 0;
    if (THREAD == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async;" :: "r"(barrier) : "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 1024;" :: "r"(barrier) : "memory");
        copy(to, barrier);
    }
    BARRIER
    for (int tries = 0; !done && tries < 1000; tries++)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
            : "=r"(done) : "r"(barrier) : "memory");
    for (int i = THREAD; i < 256; i += 64) out[BLOCK * 256 + i] = done ? rows[i ^ (i / 32 * 4)] : -1;
}

KERNEL tiled(int* in, int* out, i64 height, const __grid_constant__ Map map) {
    const Map* address = &map;
    copy_rows(out, [=](unsigned to, unsigned barrier) {
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
            " [%0], [%1, {%3, %4}], [%2];"
            :: "r"(to), "l"(address), "r"(barrier), "r"(16), "r"(BLOCK * 8) : "memory");
    });
}

KERNEL windows(int* in, int* out, i64 across, i64 down, i64 step_x, i64 step_y, i64 pad_x, i64 pad_y,
        const __grid_constant__ Map map) {
    const Map* address = &map;
    int first = BLOCK / 9 * 8, tap = BLOCK % 9;
    int x = first % across * step_x - pad_x, y = first / across % down * step_y - pad_y, image = first / across / down;
    copy_rows(out, [=](unsigned to, unsigned barrier) {
        asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
            " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
            :: "r"(to), "l"(address), "r"(barrier), "r"(0), "r"(x), "r"(y), "r"(image),
               "h"((short)(tap % 3)), "h"((short)(tap / 3)) : "memory");
    });
}"#;

fn hopper() -> Option<Gpu> {
    let gpu = Gpu::cuda()?;
    if gpu.info.level < GpuLevel::Cuda(90) {
        skip("this GPU is older than compute capability 9.0");
        return None;
    }
    Some(gpu)
}

/// The rows of 32 words that `blocks` blocks of `kernel` copy from `input`.
fn copy(gpu: &Gpu, kernel: (&str, GpuKernel), input: &[i32], symbols: &[i64], blocks: usize) -> Vec<i32> {
    let mut queue = gpu.queue(&[kernel], &[]);
    let arguments: Vec<_> = [Input(0), Output(0)].into_iter().chain(symbols.iter().copied().map(Value)).collect();
    let (input_bytes, output_bytes) = (vec![4 * input.len()], vec![1024 * blocks]);
    let launches = vec![launch(0, &arguments, blocks, 1024 + 8)];
    queue.record(0, &Schedule { launches, input_bytes, output_bytes, ..Schedule::default() }).unwrap();
    Host::new(input, 256 * blocks, 0).replay(&mut *queue, 0).unwrap()
}

#[test]
fn a_tiled_map_reads_zero_outside_the_array_and_rounds_to_tf32() {
    let Some(gpu) = hopper() else { return };
    let extents = vec![40.into(), Symbol(0).into()];
    let map = TensorMap { buffer: 0, element_bytes: 4, extents, access: TensorAccess::Tiled(vec![32, 8]) };
    let kernel = GpuKernel { tensor_maps: vec![map], ..gpu.compile(COPIES) };
    let number = |row: i32, column: i32| ((row * 40 + column + 1) as f32).to_bits() as i32;
    // Three quarters of the way from the tf32 number below.
    let input: Vec<_> = (0..11 * 40).map(|i| number(i / 40, i % 40) - 0x800).collect();
    let expected =
        (0..16).flat_map(|row| (16..48).map(move |at| if row < 11 && at < 40 { number(row, at) } else { 0 }));
    assert_eq!(copy(&gpu, ("tiled", kernel), &input, &[11], 2), expected.collect::<Vec<_>>());
}

#[test]
fn a_map_of_windows_reads_the_taps_of_a_convolution() {
    let Some(gpu) = hopper() else { return };
    let (compiled, width, height, images) = (gpu.compile(COPIES), 7i64, 6i64, 2i64);
    let word = |image, y, x, word| (0x0100_0100 + ((image * height + y) * width + x) * 32 + word) as i32;
    let input: Vec<_> = (0..images * height * width * 32).map(|i| word(0, 0, 0, i)).collect();
    // Pairs are width, then height. The second case tells them apart.
    for (steps, before, after) in [([2, 2], [1, 1], [1, 1]), ([2, 1], [1, 0], [0, 2]), ([1, 1], [1, 1], [1, 1])] {
        let access = TensorAccess::Windows {
            channels: 64,
            pixels: 8,
            lower_corner: before.map(|pad: i64| Dim::from(-pad)),
            upper_corner: after.map(|pad: i64| Dim::from(pad - 2)),
            strides: steps.map(|step: i64| step as u32),
        };
        let extents = [64, width, height, images].map(Dim::from).to_vec();
        let tensor_maps = vec![TensorMap { buffer: 0, element_bytes: 2, extents, access }];
        let [across, down] =
            [0, 1].map(|axis| ([width, height][axis] + before[axis] + after[axis] - 3) / steps[axis] + 1);
        let blocks = (across * down * images + 7) / 8 * 9;
        let symbols = [across, down, steps[0], steps[1], before[0], before[1]];
        let kernel = ("windows", GpuKernel { tensor_maps, ..compiled.clone() });
        for (row, found) in (0..).zip(copy(&gpu, kernel, &input, &symbols, blocks as usize).chunks(32)) {
            let (window, tap) = (row / 72 * 8 + row % 8, row / 8 % 9);
            let x = window % across * steps[0] - before[0] + tap % 3;
            let y = window / across % down * steps[1] - before[1] + tap / 3;
            let image = window / across / down;
            let inside = image < images && (0..width).contains(&x) && (0..height).contains(&y);
            let expected: Vec<_> = (0..32).map(|at| if inside { word(image, y, x, at) } else { 0 }).collect();
            assert_eq!(found, expected, "window {window}, tap {tap}, at steps of {steps:?}");
        }
    }
}

#[test]
fn only_a_kernel_that_starts_early_overlaps_the_one_before() {
    let Some(gpu) = hopper() else { return };
    // The first kernel gives the second a while to raise a flag, and says whether it did.
    let compiled = gpu.compile(
        "KERNEL first(volatile int* flag, int* out) {
            WAIT
            for (int tries = 0; tries < 1000 && !*flag; tries++) __nanosleep(100000);
            *out = *flag;
        }
        KERNEL second(volatile int* flag) { *flag = 1; __threadfence(); WAIT }
        KERNEL clear(int* flag) { *flag = 0; }",
    );
    let flag = Arena { offset: 0, bytes: 4 };
    let launches = vec![launch(2, &[flag], 1, 0), launch(0, &[flag, Output(0)], 1, 0), launch(1, &[flag], 1, 0)];
    let schedule = Schedule { launches, output_bytes: vec![4], arena_bytes: 64, ..Schedule::default() };
    for starts_early in [false, true] {
        let second = GpuKernel { starts_early, ..compiled.clone() };
        let mut queue = gpu.queue(&[("first", compiled.clone()), ("second", second), ("clear", compiled.clone())], &[]);
        queue.record(0, &schedule).unwrap();
        // The first run waits for each kernel, and later ones are the graph's.
        for overlaps in [false, starts_early] {
            assert_eq!(Host::new(&[], 1, 0).replay(&mut *queue, 0).unwrap(), [i32::from(overlaps)]);
        }
    }
}

#[test]
fn a_missing_device_and_unfit_code_are_reported_with_remedies() {
    let Some(mut gpu) = Gpu::cuda() else { return };
    let devices = cuda::list().unwrap();
    assert_eq!(devices[0], gpu.info);
    assert_fails(Cuda::open(devices.len()), &["there is no device cuda:", "cuda:0"]);
    gpu.info.level = GpuLevel::Cuda(if gpu.info.level < GpuLevel::Cuda(90) { 90 } else { 80 });
    let foreign = gpu.compile("KERNEL idle() {}");
    assert_fails(gpu.load(&[("idle", foreign)], &[]), &["cannot load kernel \"idle\" on cuda:0", "update it"]);
}

/// A fault ends CUDA for the whole process, so this test starts itself again for each one.
#[test]
fn a_fault_is_reported_with_its_kernel() {
    const GOOD_RUNS: &str = "KERNWAY_TEST_RUNS_BEFORE_FAULT";
    let Some(gpu) = Gpu::cuda() else { return };
    if let Ok(good_runs) = env::var(GOOD_RUNS) {
        let compiled =
            gpu.compile("KERNEL idle(int* in, int* at) {} KERNEL stray(int* in, int* at) { if (*in) *at = 1; }");
        let mut queue = gpu.queue(&[("idle", compiled.clone()), ("stray", compiled)], &[]);
        let launches = [0, 1, 0].map(|kernel| launch(kernel, &[Input(0), Value(0)], 1, 0)).to_vec();
        let schedule = Schedule { launches, input_bytes: vec![4], output_bytes: vec![4], ..Schedule::default() };
        queue.record(0, &schedule).unwrap();
        for _ in 0..good_runs.parse().unwrap() {
            Host::new(&[0], 1, 0).replay(&mut *queue, 0).unwrap();
        }
        return println!("{}", Host::new(&[1], 1, 0).replay(&mut *queue, 0).unwrap_err());
    }
    let named = [r#"kernel "stray" failed"#, "ILLEGAL_ADDRESS"];
    let listed = [r#"one of the kernels "idle", "stray" failed"#, "KERNWAY_SYNC_KERNELS=1"];
    for (good_runs, waits, expected) in [("0", "0", named), ("1", "0", listed), ("1", "1", named)] {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", "cuda::a_fault_is_reported_with_its_kernel", "--nocapture"]);
        let output = child.env(GOOD_RUNS, good_runs).env("KERNWAY_SYNC_KERNELS", waits).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && expected.iter().all(|words| report.contains(words)), "{report}");
    }
}
