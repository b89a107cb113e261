//! What both drivers must do alike.

use std::time::Duration;

use kernway_base::GpuKernel;
use kernway_device::Argument::{Arena, Check, Input, Output, Value, Weight};
use kernway_device::{Executable, Queue, Schedule};

use crate::support::{Gpu, Host, THREADS, assert_fails, bytes, launch};

const TABLE: [i32; 4] = [10, 20, 30, 40];
const ROUNDS: usize = 9;

const LOOK_UP: &str = "
KERNEL look_up(BUFFER(int, ids), BUFFER(int, table), BUFFER(int, out), BUFFER(i64, check), i64 n SCRATCH_PARAMETER) {
    OPEN(ids) OPEN(table) OPEN(out) OPEN(check)
    WAIT
    int i = BLOCK * 64 + THREAD;
    if (i >= n) return;
    if (ids[i] > 3) { check[0] = 1; check[1] = ids[i]; }
    out[i] = table[ids[i] & 3];
}";

/// Each block reads what other blocks of the launch before wrote, so a wrong order shows.
const REVERSE: &str = "
KERNEL reverse(BUFFER(int, in), BUFFER(int, out), i64 n SCRATCH_PARAMETER) {
    OPEN(in) OPEN(out)
    SCRATCH
    WAIT
    int i = BLOCK * 64 + THREAD, mirror = BLOCK * 64 + 63 - THREAD;
    if (mirror < n) scratch[63 - THREAD] = in[n - 1 - mirror];
    BARRIER
    if (i < n) out[i] = scratch[THREAD] + 1;
}";

fn load(gpu: &Gpu) -> Box<dyn Executable> {
    let early = |source| GpuKernel { starts_early: true, ..gpu.compile(source) };
    gpu.load(&[("look_up", early(LOOK_UP)), ("reverse", early(REVERSE))], &[&[1], &[], &TABLE]).unwrap()
}

/// A look-up, a launch without tasks, and an odd number of reversals.
fn schedule(n: usize) -> Schedule {
    let (bytes, tasks, length) = (4 * n, n.div_ceil(THREADS as usize), Value(n as i64));
    let stride = bytes.next_multiple_of(64);
    let temporary = |round: usize| Arena { offset: round % 3 * stride, bytes };
    let mut launches = vec![
        launch(0, &[Input(0), Weight(2), temporary(0), Check(1), length], tasks, 0),
        launch(1, &[Input(0), temporary(0), length], 0, 0),
    ];
    for round in 1..=ROUNDS {
        let to = if round == ROUNDS { Output(0) } else { temporary(round) };
        launches.push(launch(1, &[temporary(round - 1), to, length], tasks, 256));
    }
    Schedule { launches, input_bytes: vec![bytes], output_bytes: vec![bytes], arena_bytes: 3 * stride, checks: 2 }
}

/// The host's buffers, and the right output.
fn case(n: usize, seed: usize) -> (Host, Vec<i32>) {
    let ids: Vec<_> = (0..n).map(|i| ((i * i / 7 + seed) % 4) as i32).collect();
    (Host::new(&ids, n, 2), ids.iter().rev().map(|id| TABLE[*id as usize] + ROUNDS as i32).collect())
}

#[track_caller]
fn assert_right(queue: &mut dyn Queue, slot: usize, n: usize, seed: usize) {
    // Twice, because a slot's first run goes kernel by kernel.
    for seed in [seed, seed + 1] {
        let (mut host, expected) = case(n, seed);
        assert!(host.replay(queue, slot).unwrap() == expected, "at length {n}");
        assert_eq!(host.checks, [[0; 2]; 2]);
    }
}

fn every_slot_stays_right_as_the_workspace_grows(gpu: &Gpu) {
    let mut queue = load(gpu).open_queue().unwrap();
    let lengths = [0, 1, 77, 5000, 5100, 700_001, 130];
    for (slot, &n) in lengths.iter().enumerate() {
        queue.record(slot, &schedule(n)).unwrap();
        for (earlier, &n) in lengths[..=slot].iter().enumerate() {
            assert_right(&mut *queue, earlier, n, slot);
        }
    }
    queue.record(2, &schedule(9)).unwrap();
    assert_right(&mut *queue, 2, 9, 0);
}

fn threads_record_and_replay_at_once(gpu: &Gpu) {
    let executable = &load(gpu);
    std::thread::scope(|scope| {
        for thread in 0..3 {
            scope.spawn(move || {
                let mut queue = executable.open_queue().unwrap();
                for round in 1..20 {
                    queue.record(round % 4, &schedule(round * 333 + thread)).unwrap();
                    assert_right(&mut *queue, round % 4, round * 333 + thread, thread);
                }
            });
        }
    });
}

fn a_failed_check_comes_back_and_is_cleared_for_the_next_run(gpu: &Gpu) {
    let mut queue = load(gpu).open_queue().unwrap();
    queue.record(0, &schedule(3)).unwrap();
    let mut host = Host::new(&[0, 99, 1], 3, 2);
    host.replay(&mut *queue, 0).unwrap();
    assert_eq!(host.checks, [[0, 0], [1, 99]]);
    assert_right(&mut *queue, 0, 3, 0);
}

fn buffers_stay_on_the_device_and_only_checks_come_back(gpu: &Gpu) {
    let executable = load(gpu);
    let (memory, mut queue) = (executable.memory().unwrap(), executable.open_queue().unwrap());
    queue.record(0, &schedule(3)).unwrap();
    let mut checks = [[7; 2]; 2];
    let mut run = |ids: &[i32], checks: &mut _| queue.replay_on_device(0, &[&*memory.upload(&bytes(ids))?], checks);
    run(&[0, 99, 1], &mut checks).unwrap();
    assert_eq!(checks, [[0, 0], [1, 99]]);
    assert_fails(run(&[0, 1], &mut checks), &["not of the size that was recorded"]);
    let outputs = run(&[0, 1, 3], &mut checks).unwrap();
    assert_eq!(checks, [[0; 2]; 2]);
    let mut output = [0; 12];
    outputs[0].download(&mut output).unwrap();
    assert_eq!(output[..], bytes(&[3, 1, 0].map(|id| TABLE[id] + ROUNDS as i32)));
    assert_fails(outputs[0].download(&mut [0; 8]), &["not of its buffer's size"]);
}

fn a_timed_run_is_right_and_times_the_launches_that_have_tasks(gpu: &Gpu) {
    let mut queue = load(gpu).open_queue().unwrap();
    queue.record(0, &schedule(20_000)).unwrap();
    let (mut host, expected) = case(20_000, 0);
    host.times = Some(vec![Duration::MAX; ROUNDS + 2]);
    assert!(host.replay(&mut *queue, 0).unwrap() == expected);
    for (step, time) in host.times.unwrap().into_iter().enumerate() {
        assert!(time != Duration::MAX && time.is_zero() == (step == 1), "step {step} took {time:?}");
    }
}

fn a_repeat_launches_again_and_copies_nothing(gpu: &Gpu) {
    // The arena keeps a running sum from one run to the next, which a zero starts afresh.
    let source = "KERNEL sum(BUFFER(int, in), BUFFER(int, total), BUFFER(int, out) SCRATCH_PARAMETER) {
    OPEN(in) OPEN(total) OPEN(out)
        if (THREAD == 0) *out = *total = *in ? *total + *in : 0;
    }";
    let mut queue = gpu.queue(&[("sum", gpu.compile(source))], &[]);
    let launches = vec![launch(0, &[Input(0), Arena { offset: 0, bytes: 4 }, Output(0)], 1, 0)];
    let schedule = Schedule { launches, input_bytes: vec![4], output_bytes: vec![4], arena_bytes: 64, checks: 0 };
    queue.record(0, &schedule).unwrap();
    let host = |input| Host::new(&[input], 1, 0);
    assert_fails(host(1).with_buffers(|buffers| queue.repeat(0, buffers)), &["not on the device"]);
    host(0).replay(&mut *queue, 0).unwrap();
    assert_eq!(host(5).replay(&mut *queue, 0).unwrap(), [5]);
    assert_eq!(host(100).with_buffers(|buffers| queue.repeat(0, buffers)).unwrap(), [i32::from_ne_bytes([0xab; 4])]);
    assert_eq!(host(1).replay(&mut *queue, 0).unwrap(), [11]);
}

fn a_block_can_use_the_shared_memory_that_is_promised(gpu: &Gpu) {
    let source = "KERNEL far(BUFFER(int, in), BUFFER(int, out), i64 words SCRATCH_PARAMETER) {
    OPEN(in) OPEN(out)
        SCRATCH
        scratch[words - 1 - THREAD] = in[THREAD];
        BARRIER
        out[THREAD] = scratch[words - 64 + THREAD];
    }";
    let mut queue = gpu.queue(&[("far", gpu.compile(source))], &[]);
    let bytes = gpu.info.shared_bytes;
    let launches = vec![launch(0, &[Input(0), Output(0), Value(bytes as i64 / 4)], 1, bytes)];
    let schedule = Schedule { launches, input_bytes: vec![256], output_bytes: vec![256], ..Schedule::default() };
    queue.record(0, &schedule).unwrap();
    let output = Host::new(&Vec::from_iter(0..64), 64, 0).replay(&mut *queue, 0).unwrap();
    assert_eq!(output, Vec::from_iter((0..64).rev()));
}

fn what_is_past_a_limit_is_refused_and_the_slot_is_kept(gpu: &Gpu) {
    let mut queue = load(gpu).open_queue().unwrap();
    queue.record(0, &schedule(100)).unwrap();
    let mut greedy = schedule(9000);
    greedy.launches[2].scratch_bytes = gpu.info.shared_bytes + 1;
    assert_fails(queue.record(0, &greedy), &["kernel \"reverse\" needs", "memory in a block", "--device"]);
    let mut huge = schedule(100);
    huge.arena_bytes = 1 << 42;
    huge.launches[2].arguments[1] = Arena { offset: 1024, bytes: 1 << 41 };
    assert_fails(queue.record(0, &huge), &["too large for memory", "smaller inputs"]);
    assert_fails(Host::new(&[0; 100], 99, 2).replay(&mut *queue, 0), &["not the sizes that were recorded"]);
    assert_right(&mut *queue, 0, 100, 0);

    let wide = GpuKernel { threads: gpu.info.max_threads + 1, ..gpu.compile(REVERSE) };
    assert_fails(gpu.load(&[("reverse", wide.clone())], &[]), &["kernel \"reverse\" needs", "threads in a block"]);
    assert_fails(gpu.load(&[("reverse", GpuKernel { threads: 0, ..wide })], &[]), &["\"reverse\" is damaged"]);
}

macro_rules! on_both_drivers {
    ($($test:ident,)*) => {
        $(mod $test {
            #[test]
            fn on_cuda() {
                super::Gpu::cuda().inspect(super::$test);
            }

            #[test]
            fn on_opencl() {
                super::Gpu::opencl().iter().for_each(super::$test);
            }
        })*
    };
}

on_both_drivers! {
    every_slot_stays_right_as_the_workspace_grows,
    threads_record_and_replay_at_once,
    a_failed_check_comes_back_and_is_cleared_for_the_next_run,
    buffers_stay_on_the_device_and_only_checks_come_back,
    a_timed_run_is_right_and_times_the_launches_that_have_tasks,
    a_repeat_launches_again_and_copies_nothing,
    a_block_can_use_the_shared_memory_that_is_promised,
    what_is_past_a_limit_is_refused_and_the_slot_is_kept,
}
