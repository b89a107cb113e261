//! The templates for AMD's GPUs in the kernel interpreter, which models their wavefronts and checks every access.

use std::collections::BTreeSet;
use std::sync::Arc;

use kernway_base::{Gfx, GpuLevel, Precision};
use kernway_graph::{BinaryOp, Graph, NodeId, Op, Table, Tuning, reference};
use kernway_pipeline::{Schedule, Stage, Target, emit, schedule};
use rayon::prelude::*;

use crate::bounds::interpret;
use crate::knobs::{covering_tables, gpu, tuned};
use crate::support::{Net, relative_error};

/// One for each width of wavefront.
const PROCESSORS: [Gfx; 2] = [Gfx::Gfx90a, Gfx::Gfx1100];

fn target(gfx: Gfx, precision: Precision) -> Target {
    gpu(GpuLevel::Hip(gfx), precision, [1024, 64 << 10], false)
}

fn check(net: &Net, graph: Graph, target: &Target, template: &str, limit: f64) -> Schedule {
    let schedule = schedule(graph, target, &|_| ()).unwrap();
    assert!(schedule.kernels.iter().any(|kernel| kernel.name.starts_with(template)), "{target:?} has no {template}");
    let expected = reference::run(&net.graph, &net.inputs).unwrap().remove(0);
    let error = relative_error(&interpret(&schedule, &net.inputs), &expected);
    assert!(error < limit, "{template} on {target:?}: {error}");
    schedule
}

/// With fixed shapes in `f16`, and with the named axes free in `bf16`.
fn check_matrix_instructions(template: &str, build: impl Fn(&mut Net) -> NodeId) {
    for (is_free, precision, limit) in [(false, Precision::F16, 1e-3), (true, Precision::Bf16, 8e-3)] {
        let net = Net { is_free, ..Net::default() }.with_output(&build);
        for gfx in PROCESSORS {
            check(&net, net.graph.clone(), &target(gfx, precision), template, limit);
        }
    }
}

#[test]
fn products_with_ragged_edges_and_batches_match_the_reference() {
    check_matrix_instructions("matrix_matmul", |net| {
        let x = net.named_input(&[37, 131], "m");
        net.linear(x, 43)
    });
    check_matrix_instructions("matrix_matmul", |net| {
        let (left, right) = (net.named_input(&[2, 7, 24], "bmk"), net.named_input(&[2, 24, 37], "bkn"));
        net.add(Op::MatMul, &[left, right])
    });
}

#[test]
fn padded_and_strided_convolutions_match_the_reference() {
    for (inputs, outputs, size) in [(19, 21, 3), (3, 17, 5)] {
        check_matrix_instructions("matrix_conv", |net| {
            let x = net.named_input(&[2, 7, 9, inputs], "bhw");
            net.conv(x, outputs, size, 2, 1)
        });
    }
}

/// Its 96 columns are whole groups, but leave part of the wider tiles empty.
#[test]
fn every_tile_is_right_and_keeps_its_sums_in_registers() {
    let net = Net::of(|net| {
        let (x, residual) = (net.input(&[133, 72]), net.input(&[133, 96]));
        let linear = net.linear(x, 96);
        net.binary(BinaryOp::Add, linear, residual)
    });
    PROCESSORS.into_par_iter().for_each(|gfx| {
        let target = target(gfx, Precision::F16);
        let with_table = |table: Table| {
            let graph = tuned(&net.graph, Tuning::new(Arc::new(table)));
            let assembly = emit(graph.clone(), &target, Stage::Asm).unwrap();
            let private = assembly.lines().filter_map(|line| line.trim().strip_prefix(".private_segment_fixed_size:"));
            assert_eq!(BTreeSet::from_iter(private), [" 0"].into(), "{gfx:?} spills");
            let plan = check(&net, graph, &target, "matrix_matmul", 1e-3).plan;
            plan.steps.last().unwrap().scratch_bytes.as_usize().unwrap() >> 10
        };
        let stages_kib = BTreeSet::from_iter(covering_tables(&net.graph, &target).0.into_iter().map(with_table));
        assert_eq!(stages_kib, [8, 12, 16, 24, 32].into());
    });
}

#[test]
fn portable_templates_are_right_on_both_wavefronts() {
    let nets = [
        (
            "conv",
            Net::of(|net| {
                let x = net.input(&[1, 5, 6, 6]);
                net.conv(x, 15, 3, 2, 3)
            }),
        ),
        (
            "softmax",
            Net::of(|net| {
                let x = net.input(&[3, 301]);
                net.add(Op::Softmax, &[x])
            }),
        ),
        (
            "attention",
            Net::of(|net| {
                let operands = [0; 3].map(|_| net.input(&[1, 19, 1, 8]));
                net.add(Op::Attention { scale_bits: 0.4f32.to_bits(), nan_to_zero: false }, &operands)
            }),
        ),
    ];
    for (template, net) in &nets {
        for gfx in PROCESSORS {
            check(net, net.graph.clone(), &target(gfx, Precision::F32), template, 1e-5);
        }
    }
}
