//! Every value of every knob gives the right result: on the CPU in the kernel interpreter, and on the GPUs at hand.

use std::collections::HashSet;
use std::sync::Arc;

use kernway_base::{CpuCaches, CpuLevel, GpuLevel, Libraries, Precision, Tensor};
use kernway_device::{Device, GpuInfo};
use kernway_drivers::cuda::Cuda;
use kernway_drivers::opencl::OpenCl;
use kernway_executor::Executor;
use kernway_graph::{BinaryOp, Graph, NodeId, Op, PoolOp, ReduceOp, Survey, Table, Tuning, UnaryOp, reference};
use kernway_module::Module;
use kernway_pipeline::{Cpu, Gpu, Target};
use rayon::prelude::*;

use crate::bounds::interpret;
use crate::skip::skip;
use crate::support::{Net, relative_error, target};

/// Tables in which every knob is turned, before those that each turn one that is still wanting.
const RANDOM_TABLES: usize = 6;

type Build = fn(&mut Net) -> NodeId;

/// Each with the knobs that it is there for, on the CPU.
const NETS: [(Build, &str); 9] = [
    (product, "tile_vectors tile_rows block_depth block_panels block_row_tiles slices unroll staged rows_first"),
    (|net| convolution(net, [2, 9, 11, 24], 40, 2, 1), "padded_copy prefetch_weights prefetch_results"),
    (|net| convolution(net, [1, 9, 7, 16], 24, 1, 1), "winograd_tile fetch_ahead task_elements"),
    (|net| convolution(net, [1, 4, 29, 24], 24, 1, 24), "strip channel_vectors"),
    (attention, "chunk_keys task_queries query_vectors value_vectors"),
    (|net| over_rows(net, Op::LayerNorm { epsilon_bits: 1e-5f32.to_bits() }), "task_elements"),
    (|net| over_rows(net, Op::Reduce { op: ReduceOp::Mean, axes: vec![1] }), "task_elements"),
    (|net| over_rows(net, Op::Unary(UnaryOp::Tanh)), "task_elements"),
    (pool, "strip"),
];

fn product(net: &mut Net) -> NodeId {
    let (x, residual) = (net.named_input(&[23, 131], "m"), net.named_input(&[23, 75], "m"));
    let linear = net.linear(x, 75);
    net.binary(BinaryOp::Add, linear, residual)
}

fn convolution(net: &mut Net, image: [usize; 4], channels: usize, stride: usize, groups: usize) -> NodeId {
    let x = net.named_input(&image, "bhw");
    net.conv(x, channels, 3, stride, groups)
}

fn attention(net: &mut Net) -> NodeId {
    attention_of(net, 37, 70, 8)
}

fn attention_of(net: &mut Net, queries: usize, keys: usize, depth: usize) -> NodeId {
    let operands = [
        ([1, queries, 2, depth], "bq"),
        ([1, keys, 2, depth], "bk"),
        ([1, keys, 2, depth], "bk"),
        ([1, 1, 1, keys], "b__k"),
    ];
    let operands = operands.map(|(shape, names)| net.named_input(&shape, names));
    net.add(Op::Attention { scale_bits: 0.4f32.to_bits(), nan_to_zero: false }, &operands)
}

fn over_rows(net: &mut Net, op: Op) -> NodeId {
    let x = net.named_input(&[3, 21, 72], "bm");
    net.add(op, &[x])
}

fn pool(net: &mut Net) -> NodeId {
    let x = net.named_input(&[1, 5, 37, 12], "bhw");
    net.add(Op::Pool { op: PoolOp::Max, window: net.window(x, 3, 2) }, &[x])
}

/// Large enough for each of the GPU's tiles and splits.
fn large_product(net: &mut Net) -> NodeId {
    let x = net.named_input(&[263, 768], "m");
    net.linear(x, 200)
}

fn gpu_nets() -> Vec<Net> {
    let large: [Build; 3] =
        [large_product, |net| convolution(net, [1, 17, 19, 64], 136, 1, 1), |net| attention_of(net, 133, 150, 32)];
    NETS.iter().map(|(build, _)| *build).chain(large).flat_map(fixed_and_free).collect()
}

fn fixed_and_free(build: Build) -> [Net; 2] {
    [false, true].map(|is_free| Net { is_free, ..Net::default() }.with_output(build))
}

pub fn tuned(graph: &Graph, tuning: Tuning) -> Graph {
    let mut graph = graph.clone();
    graph.tuning = tuning;
    graph
}

fn survey(graph: &Graph, target: &Target, table: &Table) -> Survey {
    let tuning = Tuning::surveying(table.clone(), Arc::default());
    kernway_pipeline::schedule(tuned(graph, tuning.clone()), target, &|_| ()).unwrap();
    tuning.survey()
}

/// Which knobs there are depends on the values of others, so those that a first choice brings are chosen after it.
fn random_table(graph: &Graph, target: &Target, seed: usize) -> Table {
    let (mut random, mut table) = (fastrand::Rng::with_seed(seed as u64), Table::new());
    for _ in 0..2 {
        for (problem, knobs) in survey(graph, target, &table) {
            let setting = table.entry(problem).or_default();
            for (name, knob) in knobs {
                if setting.get(&name).is_none_or(|value| !knob.candidates.contains(value)) {
                    setting.insert(name, random.choice(knob.candidates).unwrap());
                }
            }
        }
    }
    table
}

/// Tables that between them give each knob each of its candidates, and the names of those knobs.
pub fn covering_tables(graph: &Graph, target: &Target) -> (Vec<Table>, HashSet<String>) {
    let mut waiting: Vec<_> = (0..RANDOM_TABLES).map(|seed| (None, random_table(graph, target, seed))).collect();
    waiting.push((None, Table::new()));
    let (mut tables, mut covered, mut seen) = (Vec::new(), HashSet::new(), HashSet::new());
    while !waiting.is_empty() {
        let (wanted, table) = waiting.remove(0);
        if wanted.is_some_and(|wanted| covered.contains(&wanted)) {
            continue;
        }
        for (problem, knobs) in survey(graph, target, &table) {
            for (name, knob) in knobs {
                // Sizes are offered relative to their defaults, so there it is the position that counts.
                let key = |at: usize| match knob.candidates[at].parse::<usize>() {
                    Ok(_) => (name.clone(), at.to_string()),
                    Err(_) => (name.clone(), knob.candidates[at].clone()),
                };
                covered.insert(key(knob.chosen));
                for at in (0..knob.candidates.len()).filter(|&at| seen.insert(key(at))) {
                    let mut turned = table.clone();
                    turned.entry(problem.clone()).or_default().insert(name.clone(), knob.candidates[at].clone());
                    waiting.push((Some(key(at)), turned));
                }
            }
        }
        tables.push(table);
    }
    (tables, covered.into_iter().map(|(name, _)| name).collect())
}

fn expected(net: &Net) -> Tensor {
    reference::run(&net.graph, &net.inputs).unwrap().remove(0)
}

#[test]
fn every_value_of_the_cpus_knobs_is_right_and_stays_in_bounds() {
    NETS.par_iter().enumerate().for_each(|(position, (build, wanted))| {
        let [fixed, free] = fixed_and_free(*build);
        let other = [CpuLevel::X86_64V4, CpuLevel::X86_64][usize::from(position % 4 == 3)];
        for (net, level) in [(fixed, CpuLevel::X86_64V3), (free, other)] {
            // Tiny caches give small problems the several blocks of each kind that large ones have.
            let caches = CpuCaches { l1_bytes: 1 << 10, l2_bytes: 16 << 10 };
            let (target, expected) = (Target::Cpu(Cpu::new(level, caches)), expected(&net));
            let (tables, knobs) = covering_tables(&net.graph, &target);
            assert!(
                net.is_free || wanted.split(' ').all(|knob| knobs.contains(knob)),
                "{wanted} are not all in {knobs:?}"
            );
            for table in tables {
                let graph = tuned(&net.graph, Tuning::new(Arc::new(table.clone())));
                let found = interpret(&kernway_pipeline::schedule(graph, &target, &|_| ()).unwrap(), &net.inputs);
                let error = relative_error(&found, &expected);
                assert!(error < 1e-5, "{level} with {table:?}: {error}");
            }
        }
    });
}

#[test]
fn values_that_are_no_candidates_leave_the_defaults() {
    let (net, target) = (Net::of(product), target(CpuLevel::X86_64V3));
    let kernels = |table| {
        kernway_pipeline::schedule(tuned(&net.graph, Tuning::new(Arc::new(table))), &target, &|_| ()).unwrap().kernels
    };
    let knobs = survey(&net.graph, &target, &Table::new());
    for value in ["", "-1", "99999999999999999999", "1000", "8x8", "yes"] {
        let setting = |knobs: Vec<&String>| knobs.into_iter().map(|name| (name.clone(), value.to_owned())).collect();
        let table = knobs.iter().map(|(problem, knobs)| (problem.clone(), setting(knobs.keys().collect()))).collect();
        assert!(kernels(table) == kernels(Table::new()), "{value:?} changed a kernel");
    }
}

/// Few processors give small problems the several waves of blocks that large ones have.
pub fn gpu(level: GpuLevel, precision: Precision, [threads, shared_bytes]: [usize; 2], is_free: bool) -> Target {
    let (libraries, processors) = (Libraries::NONE, if is_free { 4 } else { 32 });
    Target::Gpu(Gpu { level, precision, libraries, threads, shared_bytes, processors, avoids_wgmma: false })
}

#[test]
fn every_value_of_the_gpus_knobs_keeps_within_the_limits() {
    let devices =
        [(GpuLevel::OpenCl, Precision::F32, [64, 16 << 10]), (GpuLevel::Cuda(90), Precision::F16, [1024, 227 << 10])];
    gpu_nets().par_iter().filter(|net| !net.is_free).for_each(|net| {
        for (level, precision, limits @ [threads, shared_bytes]) in devices {
            let target = gpu(level, precision, limits, false);
            for table in covering_tables(&net.graph, &target).0 {
                let graph = tuned(&net.graph, Tuning::new(Arc::new(table.clone())));
                let schedule = kernway_pipeline::schedule(graph, &target, &|_| ()).unwrap();
                assert!(schedule.kernels.iter().all(|kernel| kernel.threads as usize <= threads), "{table:?}");
                assert!(
                    schedule.plan.steps.iter().all(|it| it.scratch_bytes.is_at_most(&shared_bytes.into())),
                    "{table:?}"
                );
            }
        }
    });
}

fn check_on(
    device: &dyn Device,
    info: &GpuInfo,
    precision: Precision,
    net: &Net,
    tables: impl Fn(&Target) -> Vec<Table>,
) {
    let target = gpu(info.level, precision, [info.max_threads as usize, info.shared_bytes], net.is_free);
    let (expected, limit) = (expected(net), if precision == Precision::F32 { 1e-5 } else { 2e-3 });
    let inputs: Vec<_> = net.graph.inputs().iter().map(|port| port.name.as_str()).zip(&net.inputs).collect();
    tables(&target).into_par_iter().for_each(|table| {
        let graph = tuned(&net.graph, Tuning::new(Arc::new(table.clone())));
        let program = kernway_pipeline::compile(graph, &target, &|_| ()).unwrap();
        let executor = Executor::load(&Module::from_programs(vec![program]).unwrap(), device).unwrap();
        // The first run goes kernel by kernel.
        for _ in 0..2 {
            let outputs = executor.run(&inputs).unwrap_or_else(|error| panic!("{table:?}: {error}"));
            let error = relative_error(&outputs[0], &expected);
            assert!(error < limit, "{precision:?} with {table:?}: {error}");
        }
    });
}

#[test]
fn every_value_of_the_gpus_knobs_is_right_on_cuda() {
    let Ok(device) = Cuda::open(0).map_err(|cause| skip(&format!("knobs on cuda:0: {cause}"))) else { return };
    for precision in [Precision::F32, Precision::F16].into_iter().filter(|&it| device.info().level.supports(it)) {
        gpu_nets().par_iter().for_each(|net| {
            check_on(&device, device.info(), precision, net, |target| covering_tables(&net.graph, target).0);
        });
    }
}

/// An OpenCL driver takes about a second to build a kernel, so here each net has one table.
#[test]
fn random_values_of_the_gpus_knobs_are_right_on_opencl() {
    let Ok(device) = OpenCl::open(0).map_err(|cause| skip(&format!("knobs on opencl:0: {cause}"))) else { return };
    for position in [0, 1, 5, 6] {
        let net = Net::of(NETS[position].0);
        check_on(&device, device.info(), Precision::F32, &net, |target| {
            vec![random_table(&net.graph, target, position)]
        });
    }
}
