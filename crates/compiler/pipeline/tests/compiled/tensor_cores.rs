//! Contractions compile to cubins that use the tensor cores, with no GPU at hand.

use kernway_base::{CpuLevel, GpuLevel, GpuRecord, Libraries, Precision};
use kernway_graph::Op;
use kernway_pipeline::{Gpu, Stage, Target, compile, emit};

use crate::support::{Net, target};

const REDUCED: [Precision; 3] = [Precision::F16, Precision::Bf16, Precision::Tf32];

fn gpu(level: GpuLevel, precision: Precision) -> Target {
    let shared_kib = if level == GpuLevel::Cuda(90) { 227 } else { 163 };
    Target::Gpu(Gpu {
        level,
        precision,
        libraries: Libraries::NONE,
        threads: 1024,
        shared_bytes: shared_kib << 10,
        processors: 108,
        avoids_wgmma: false,
    })
}

fn product() -> Net {
    Net::of(|net| {
        let x = net.input(&[2048, 256]);
        net.linear(x, 512)
    })
}

fn assert_compiles_to(net: &Net, capability: u32, precision: Precision, instructions: &[&str]) {
    let target = gpu(GpuLevel::Cuda(capability), precision);
    let text = emit(net.graph.clone(), &target, Stage::Ptx).unwrap();
    for instruction in instructions {
        assert!(text.contains(instruction), "no {instruction} for sm_{capability} in {precision:?}");
    }
    let program = compile(net.graph.clone(), &target, &|_| ()).unwrap();
    for entry in &program.plan.kernels {
        let Ok(GpuRecord::Kernel(kernel)) = postcard::from_bytes(&program.code[entry.offset as usize..]) else {
            panic!("{} is no kernel", entry.name)
        };
        assert!(kernel.image.starts_with(b"\x7fELF"), "{}", entry.name);
        assert_eq!(kernel.starts_early, capability >= 90);
    }
}

fn assert_uses_each_generations_best(net: &Net) {
    for precision in REDUCED {
        assert_compiles_to(net, 90, precision, &["wgmma.mma_async", "cp.async.bulk.tensor"]);
        assert_compiles_to(net, 80, precision, &["mma.sync"]);
    }
}

#[test]
fn a_product_uses_the_tensor_cores() {
    assert_uses_each_generations_best(&product());
}

#[test]
fn a_convolution_uses_the_tensor_cores() {
    assert_uses_each_generations_best(&Net::of(|net| {
        let x = net.input(&[8, 28, 28, 64]);
        net.conv(x, 128, 3, 1, 1)
    }));
}

#[test]
fn attention_uses_the_tensor_cores() {
    let net = Net::of(|net| {
        let operands = [0; 3].map(|_| net.input(&[1, 192, 2, 64]));
        net.add(Op::Attention { scale_bits: 0.125f32.to_bits(), nan_to_zero: false }, &operands)
    });
    // In `tf32`, attention stays on the portable template.
    for precision in [Precision::F16, Precision::Bf16] {
        [80, 90].into_iter().for_each(|capability| assert_compiles_to(&net, capability, precision, &["mma.sync"]));
    }
}

#[test]
fn f32_stays_off_the_tensor_cores() {
    let text = emit(product().graph, &gpu(GpuLevel::Cuda(90), Precision::F32), Stage::Ptx).unwrap();
    assert!(text.contains("fma.rn.f32") && !text.contains("mma"));
}

#[test]
fn a_stage_that_a_target_lacks_names_those_that_it_has() {
    let refusal = |target, stage| emit(product().graph, &target, stage).unwrap_err().to_string();
    assert!(refusal(target(CpuLevel::X86_64), Stage::Source).contains("`llvm` or `asm`"));
    assert!(refusal(gpu(GpuLevel::Cuda(90), Precision::F32), Stage::Asm).contains("`source` or `ptx`"));
    assert!(refusal(gpu(GpuLevel::OpenCl, Precision::F32), Stage::Ptx).ends_with("ask for `source`"));
}
