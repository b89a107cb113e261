//! What reduced precision narrows, and what it leaves exact.

use kernway_base::{DType, GpuLevel, Libraries, Precision, Tensor, f16};
use kernway_graph::{Op, PoolOp};
use kernway_pipeline::{Gpu, Schedule, Target, schedule};

use crate::support::Net;

fn in_f16(net: &Net) -> Schedule {
    let (level, precision, libraries) = (GpuLevel::Cuda(90), Precision::F16, Libraries::NONE);
    let gpu = Gpu {
        level,
        precision,
        libraries,
        threads: 1024,
        shared_bytes: 227 << 10,
        processors: 132,
        avoids_wgmma: false,
    };
    schedule(net.graph.clone(), &Target::Gpu(gpu), &|_| ()).unwrap()
}

fn kernel_names(net: &Net) -> Vec<String> {
    in_f16(net).kernels.into_iter().map(|kernel| kernel.name).collect()
}

#[test]
fn weights_past_the_range_saturate() {
    let net = Net::of(|net| {
        let (x, huge) =
            (net.input(&[4, 9]), net.graph.constant(Tensor::new(&[9, 3], &[f32::MIN; 27]).unwrap()).unwrap());
        net.add(Op::MatMul, &[x, huge])
    });
    let weights = in_f16(&net).weights.into_iter().find(|weights| weights.dtype() == DType::F16).unwrap();
    assert_eq!(weights.values::<f16>().unwrap().iter().filter(|&&weight| weight == f16::MIN).count(), 27);
}

#[test]
fn an_outer_product_stays_exact() {
    let net = Net::of(|net| {
        let operands = [net.input(&[32, 1]), net.input(&[1, 4096])];
        net.add(Op::MatMul, &operands)
    });
    assert_eq!(kernel_names(&net), ["matmul_0"]);
}

#[test]
fn a_pool_of_an_input_reads_it_exactly() {
    let net = Net::of(|net| {
        let x = net.input(&[1, 9, 9, 16]);
        net.add(Op::Pool { op: PoolOp::Max, window: net.window(x, 3, 1) }, &[x])
    });
    assert_eq!(kernel_names(&net), ["pool_0"]);
}

#[test]
fn padding_past_the_copy_engines_reach_takes_the_portable_template() {
    let net = Net::of(|net| {
        let (x, weights) = (net.input(&[1, 8, 8, 64]), net.weight(&[3, 3, 64, 64]));
        let mut window = net.window(x, 3, 1);
        window.output[1] = 207.into();
        net.add(Op::Conv { window, groups: 1 }, &[x, weights])
    });
    assert_eq!(kernel_names(&net), ["conv_0"]);
}
