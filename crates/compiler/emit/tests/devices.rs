//! Printed kernels compute what the IR defines. They run on `opencl:0` and `wgpu:0`, which may be PoCL and lavapipe.

#[path = "../../../../tests/skip.rs"]
mod skip;

use std::iter::once;

use half::{bf16, f16};
use kernway_base::{DType, GpuLevel, Isa};
use kernway_device::{Argument, Device, DeviceId, EntryPoint, HostBuffers, Image, Launch, Schedule};
use kernway_drivers::wgpu::open_without_extensions;
use kernway_kir::{BinaryOp, Builder, Kernel, Type, UnaryOp, Val, interpret};

const LANES: usize = 4;
const FLOATS: [f64; 16] = [
    0.0,
    -0.0,
    1.5,
    -2.5,
    f64::NAN,
    f64::INFINITY,
    f64::NEG_INFINITY,
    255.9,
    -129.0,
    65519.0,
    -3.4e38,
    2147483648.0,
    -9223372036854775808.0,
    1.8446744073709552e19,
    1.00390625,
    1e-6,
];
const INTEGERS: [i64; 16] = [
    0,
    1,
    -1,
    7,
    127,
    -128,
    255,
    32767,
    -32768,
    65535,
    0x7fff_ffff,
    -0x8000_0000,
    1 << 32,
    3 << 40,
    i64::MAX,
    i64::MIN,
];

/// The device, or a note for `cargo xtask test` that there is none.
fn found(opened: kernway_device::Result<Box<dyn Device>>) -> Option<Box<dyn Device>> {
    opened.map_err(|cause| skip::skip(&cause.to_string().replace('\n', " "))).ok()
}

fn device(id: DeviceId) -> Option<Box<dyn Device>> {
    found(kernway_drivers::open(id, None).map(|(device, _)| device))
}

fn level(device: &dyn Device) -> GpuLevel {
    let Some(Isa::Gpu(level)) = Isa::parse(&device.targets()[0]) else { panic!("it is no GPU") };
    level
}

/// Runs tasks of one thread, with the output as buffer 0 and the input as buffer 1.
fn run(device: &dyn Device, kernel: &Kernel, tasks: usize, input: &[u8], output_bytes: usize) -> Vec<u8> {
    let compiled = kernway_emit::gpu_kernel(&Kernel { threads: 1, ..kernel.clone() }, level(device), 0).unwrap();
    let code = postcard::to_stdvec(&kernway_base::GpuRecord::Kernel(compiled)).unwrap();
    let kernels = vec![EntryPoint { name: &kernel.name, offset: 0 }];
    let mut queue = device.load(Image { code: &code, kernels, weights: Vec::new() }).unwrap().open_queue().unwrap();
    let launch =
        Launch { kernel: 0, arguments: vec![Argument::Output(0), Argument::Input(0)], tasks, scratch_bytes: 0 };
    let (input_bytes, mut output) = (vec![input.len()], vec![0; output_bytes]);
    let schedule =
        Schedule { launches: vec![launch], input_bytes, output_bytes: vec![output_bytes], ..Schedule::default() };
    queue.record(0, &schedule).unwrap();
    let (inputs, outputs) = (&mut once(input), &mut once(output.as_mut_slice()));
    queue.replay(0, HostBuffers { inputs, outputs, checks: &mut [], times: None }).unwrap();
    output
}

fn samples(dtype: DType) -> Vec<u8> {
    match dtype {
        DType::F32 => FLOATS.iter().flat_map(|&x| (x as f32).to_le_bytes()).collect(),
        DType::F64 => FLOATS.iter().flat_map(|x| x.to_le_bytes()).collect(),
        _ => INTEGERS.iter().flat_map(|x| x.to_le_bytes().into_iter().take(dtype.size())).collect(),
    }
}

fn computed_types() -> impl Iterator<Item = DType> {
    DType::ALL.into_iter().filter(|dtype| !matches!(dtype, DType::F16 | DType::BF16))
}

/// Every operation that is defined on `x` and `y`.
fn operations<'b>(x: Val<'b>, y: Val<'b>, is_fused: bool) -> Vec<Val<'b>> {
    use BinaryOp::*;
    let dtype = x.dtype();
    let mut results: Vec<_> = computed_types().map(|to| x.cast(to)).collect();
    results.extend([Min, Max, Equal, Less, LessOrEqual].map(|op| x.binary(op, y)));
    results.push(x.less(y).select(x.shuffle([3, 0, 0, 1]), y));
    if dtype.is_float() {
        results.extend([x + y, x - y, x * y, x * y + 12582912.0 - 12582912.0, x * 0.0]);
        results.extend(is_fused.then(|| x.mul_add(y, x)));
        results.extend([UnaryOp::Neg, UnaryOp::Abs, UnaryOp::Floor, UnaryOp::Round].map(|op| x.unary(op)));
    } else {
        results.extend([x & y, x | y, x ^ y]);
    }
    if dtype.is_int() {
        let (divisor, shift) = (y.max(1), y & (dtype.size() * 8 - 1));
        results.extend([x + y, x - y, x * y, x / divisor, x % divisor, x / 7, x << shift, x >> shift]);
    }
    // The bits of a NaN that arithmetic makes are the device's choice.
    results.iter().map(|&z| if z.dtype().is_float() { z.equals(z).select(z, 12345) } else { z }).collect()
}

#[test]
fn arithmetic_on_extreme_values_matches_the_interpreter_on_opencl() {
    if let Some(device) = device(DeviceId::OpenCl(0)) {
        check_arithmetic(&*device, computed_types());
    }
}

#[test]
fn arithmetic_on_extreme_values_matches_the_interpreter_on_wgpu() {
    if let (Some(whole), Some(plain)) = (device(DeviceId::Wgpu(0)), found(open_without_extensions(DeviceId::Wgpu(0)))) {
        check_arithmetic(&*whole, computed_types());
        check_arithmetic(&*plain, [DType::F64].into_iter());
    }
}

fn check_arithmetic(device: &dyn Device, types: impl Iterator<Item = DType>) {
    let (count, tasks) = (FLOATS.len(), FLOATS.len().pow(2) / LANES);
    for dtype in types {
        let b = Builder::new(2);
        let sample = |at, lanes| b.buffer(1).offset(at, dtype).load(Type::vector(dtype, lanes), None).splat(LANES);
        let (x, y) = (sample(b.task() / count * LANES, LANES), sample(b.task() % count, 1));
        let (mut bytes, mut starts) = (0, Vec::new());
        for result in operations(x, y, level(device) == GpuLevel::OpenCl) {
            starts.push(bytes);
            b.buffer(0).offset(bytes, DType::U8).offset(b.task() * LANES, result.dtype()).store(result, None);
            bytes += tasks * LANES * result.dtype().size();
        }
        let (kernel, mut input, mut expected) = (b.finish("arithmetic"), samples(dtype), vec![0; bytes]);
        for task in 0..tasks {
            interpret(&kernel, &mut [&mut expected, &mut input], &[], &mut [], task as i64).unwrap();
        }
        let found = run(device, &kernel, tasks, &input, bytes);
        let wrong = found.iter().zip(&expected).position(|(found, expected)| found != expected);
        let place =
            |byte| starts.iter().rposition(|start| *start <= byte).map(|result| (result, byte - starts[result]));
        assert_eq!(wrong.and_then(place), None, "the first wrong result for {dtype} and its byte, from\n{kernel}");
    }
}

#[test]
fn halves_round_to_nearest_even_and_only_f16_saturates() {
    let plain = found(open_without_extensions(DeviceId::Wgpu(0)));
    [device(DeviceId::OpenCl(0)), device(DeviceId::Wgpu(0)), plain]
        .iter()
        .flatten()
        .for_each(|device| check_halves(&**device));
}

fn check_halves(device: &dyn Device) {
    let through_f16 = |x: f32| f16::from_f32(x.clamp(-65504.0, 65504.0)).to_f32();
    let through_bf16 = |x: f32| bf16::from_f32(x).to_f32();
    for (dtype, expected) in [(DType::F16, through_f16 as fn(f32) -> f32), (DType::BF16, through_bf16)] {
        let b = Builder::new(2);
        let narrow = b.buffer(1).load(Type::vector(DType::F32, FLOATS.len()), None).cast(dtype);
        // Reversed, so that every pair is taken apart and packed again on its way through memory.
        b.buffer(0).store(narrow.shuffle((0..FLOATS.len()).rev()), None);
        b.buffer(0).store(b.buffer(0).load(narrow.ty, None).cast(DType::F32), None);
        let output = run(device, &b.finish("halves"), 1, &samples(DType::F32), 4 * FLOATS.len());
        let found: Vec<_> = output.chunks(4).rev().map(|bytes| f32::from_le_bytes(bytes.try_into().unwrap())).collect();
        assert_eq!(format!("{found:?}"), format!("{:?}", FLOATS.map(|x| expected(x as f32))));
    }
}

#[test]
fn f64_in_integers_rounds_as_this_processor_does() {
    let Some(device) = found(open_without_extensions(DeviceId::Wgpu(0))) else { return };
    let mut random = fastrand::Rng::with_seed(1);
    let mut number = |exponent: u64| {
        // Short fractions make ties, and exact cancellation.
        let fraction = random.u64(..1 << 52) & u64::MAX << random.choice([0, 0, 26, 50]).unwrap();
        f64::from_bits(
            random.u64(0..2) << 63 | (exponent + random.u64(0..60)).saturating_sub(30).min(2046) << 52 | fraction,
        )
    };
    let exponents = [0, 500, 880, 1023, 1150, 1540, 2046];
    let mut pairs: Vec<_> =
        (0..20_000).map(|at| [at % 7, at / 7 % 7].map(|choice| number(exponents[choice]))).collect();
    pairs.extend(FLOATS.iter().flat_map(|&x| FLOATS.map(|y| [x, y])));

    let b = Builder::new(2);
    let [x, y] =
        [0, 1].map(|side| b.buffer(1).offset(b.task() * 2 + side, DType::F64).load(Type::scalar(DType::F64), None));
    let through = |dtype| x.cast(dtype).cast(DType::F64);
    let results = [x + y, x * y, x / y, x.unary(UnaryOp::Sqrt), through(DType::F32), through(DType::I64)];
    let count = results.len();
    b.buffer(0).offset(b.task() * count, DType::F64).store(b.vector(&results), None);
    let input: Vec<_> = pairs.as_flattened().iter().flat_map(|x| x.to_le_bytes()).collect();
    let output = run(&*device, &b.finish("doubles"), pairs.len(), &input, pairs.len() * count * 8);

    for (&[x, y], found) in pairs.iter().zip(output.chunks(count * 8)) {
        let found: Vec<_> = found.as_chunks().0.iter().map(|bytes| f64::from_le_bytes(*bytes)).collect();
        let expected = [x + y, x * y, x / y, x.sqrt(), f64::from(x as f32), x as i64 as f64];
        assert_eq!(format!("{found:?}"), format!("{expected:?}"), "for {x:?} and {y:?}");
    }
}
