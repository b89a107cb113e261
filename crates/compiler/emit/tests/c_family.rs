//! What is printed for a GPU, and what NVRTC makes of it. `cargo xtask test` provides NVRTC.

use kernway_base::{DType, GpuLevel, TensorAccess, TensorMap};
use kernway_emit::{gpu_kernel, print_llvm_ir, print_source, ptx};
use kernway_kir::{BinaryOp, Builder, Kernel, Type, UnaryOp, Val};

const F32X4: Type = Type::Number { dtype: DType::F32, lanes: 4 };

fn kernel(write: impl FnOnce(&Builder)) -> Kernel {
    let b = Builder::new(2);
    write(&b);
    Kernel { threads: 128, ..b.finish("k") }
}

/// Copies a vector from element `index` of buffer 1 to the start of buffer 0.
fn copy<'b>(index: Val<'b>, ty: Type, mask: Option<Val<'b>>) {
    let b = index.builder;
    b.buffer(0).store(b.buffer(1).offset(index, ty.dtype()).load(ty, mask), None);
}

fn free(b: &Builder) -> Val<'_> {
    b.index(&kernway_base::Symbol(0).into())
}

/// The size in bytes of each load from a buffer.
fn loads(write: impl FnOnce(&Builder)) -> Vec<usize> {
    let text = ptx(&kernel(write), 90, 1).unwrap();
    let bytes = |instruction: &str| {
        let lanes = instruction.split('.').find_map(|part| part.strip_prefix('v')?.parse().ok()).unwrap_or(1);
        lanes * instruction.rsplit('.').next().unwrap()[1..].parse::<usize>().unwrap() / 8
    };
    text.split_whitespace().filter(|word| word.starts_with("ld.global")).map(bytes).collect()
}

#[test]
fn accesses_are_as_wide_as_their_proven_alignment() {
    assert_eq!(loads(|b| copy(b.thread() * 4 + b.task() * 512, F32X4, None)), [16]);
    assert_eq!(loads(|b| copy(b.thread() * 4 + 2, F32X4, None)), [8, 8]);
    assert_eq!(loads(|b| copy(b.thread() * 4 + free(b), F32X4, None)), [4; 4]);
    assert_eq!(loads(|b| copy(free(b) - free(b) % 4, F32X4, None)), [16]);
    assert_eq!(loads(|b| copy((b.thread() << 3) >> 2, F32X4, None)), [8, 8]);
    assert_eq!(loads(|b| copy(b.thread() * 12 / 3 / 4, F32X4, None)), [4; 4]);
    assert_eq!(loads(|b| copy(b.thread() * 8, Type::vector(DType::F16, 16), None)), [16, 16]);
    assert_eq!(loads(|b| copy(b.thread() * 8, Type::vector(DType::F32, 6), None)), [16, 8]);
}

#[test]
fn alignment_follows_loops_and_variables() {
    let widest = |step: usize, stride: usize| {
        let sizes = loads(|b| {
            let moved = b.cell(b.int(0));
            b.step_by(b.thread() * 4, free(b), step, |index| {
                copy(index + moved.get(), F32X4, None);
                moved.set(moved.get() + stride);
                b.barrier();
            });
        });
        sizes.into_iter().max().unwrap()
    };
    assert_eq!([widest(512, 4), widest(2, 4), widest(512, 1)], [16, 8, 4]);
}

#[test]
fn only_a_mask_that_is_the_same_in_every_lane_keeps_an_access_wide() {
    assert_eq!(loads(|b| copy(b.thread() * 4, F32X4, Some(b.thread().less(free(b))))), [16]);
    assert_eq!(loads(|b| copy(b.thread() * 4, F32X4, Some(b.thread().less(free(b)).splat(4)))), [16]);
    assert_eq!(loads(|b| copy(b.thread() * 4, F32X4, Some(b.lane_index(DType::I64, 4).less(free(b))))), [4; 4]);
}

#[test]
fn halves_are_narrowed_in_pairs_and_stored_as_they_are() {
    for (dtype, instruction) in [(DType::F16, "cvt.rn.satfinite.f16x2.f32"), (DType::BF16, "cvt.rn.bf16x2.f32")] {
        let narrow = kernel(|b| {
            let wide = b.buffer(1).load(Type::vector(DType::F32, 8), None);
            b.buffer(0).store(wide.cast(dtype), Some(b.thread().less(5).splat(8)));
        });
        let text = ptx(&narrow, 80, 0).unwrap();
        let counts = [instruction, "st.global", "prmt", "shl.b32"].map(|part| text.matches(part).count());
        assert_eq!(counts, [4, 1, 0, 0], "{text}");
    }
}

#[test]
fn only_mul_add_is_fused() {
    let arithmetic = kernel(|b| {
        let x = b.buffer(1).load(Type::scalar(DType::F32), None);
        b.buffer(0).store((x * x + 12582912.0 - 12582912.0).mul_add(x, 1.0).unary(UnaryOp::Sqrt) / x, None);
    });
    let text = ptx(&arithmetic, 90, 0).unwrap();
    let counts =
        ["mul.rn.f32", "add.rn.f32", "fma.rn.f32", "sqrt.rn.f32", "div.rn.f32"].map(|op| text.matches(op).count());
    assert_eq!(counts, [1, 2, 1, 1, 1], "{text}");
}

#[test]
fn a_kernel_that_starts_early_waits_once_and_then_reads_coherently() {
    let twice = kernel(|b| {
        for at in [b.thread() * 4, b.thread() * 4 + 512] {
            let value = b.buffer(1).offset(at, DType::F32).load(F32X4, None);
            b.buffer(0).offset(at, DType::F32).store(value, None);
        }
    });
    let (early, late) = (ptx(&twice, 90, 0).unwrap(), ptx(&twice, 80, 0).unwrap());
    let order =
        [early.find("launch_dependents"), early.find(".wait"), early.rfind("ld.global"), early.find("st.global")];
    assert!(order.map(Option::unwrap).is_sorted() && !early.contains(".nc"), "{early}");
    assert!(late.contains("ld.global.nc") && !late.contains("griddepcontrol"), "{late}");

    let own_wait = kernel(|b| b.ptx("griddepcontrol.wait;", &[], &[]));
    for text in [early, ptx(&own_wait, 90, 0).unwrap()] {
        assert_eq!(["griddepcontrol.wait", "globaltimer"].map(|word| text.matches(word).count()), [1, 1]);
        assert!(text.find(".wait") < text.find("globaltimer"), "{text}");
    }
}

#[test]
fn stores_wait_for_a_bounded_number_of_loads_and_never_for_one_of_the_result() {
    let order = |source: usize| {
        let copies = kernel(|b| {
            for at in [0, 16, 32, 48] {
                let value = b.buffer(source).offset(at + 64, DType::F32).load(Type::vector(DType::F32, 16), None);
                b.buffer(0).offset(at, DType::F32).store(value.shuffle(0..4), None);
            }
        });
        let text = print_source(&copies, GpuLevel::Cuda(90), 0).unwrap();
        let accesses = text.lines().filter(|line| line.contains(" + 0)"));
        accesses.map(|line| if line.contains("= *") { 'L' } else { 'S' }).collect::<String>()
    };
    assert_eq!([order(1), order(0)], ["LLSSLLSS", "LSLSLSLS"]);
}

#[test]
fn memory_may_be_read_as_another_type_than_it_was_written() {
    let punned = kernel(|b| {
        let (first, second) = (b.scratch().offset(b.thread(), DType::F32), b.scratch().offset(free(b), DType::U16));
        first.store(b.number(Type::scalar(DType::F32), 1.0), None);
        second.store(b.number(Type::scalar(DType::U16), 7.0), None);
        b.buffer(0).store(first.load(Type::scalar(DType::F32), None), None);
    });
    let text = ptx(&punned, 90, 1).unwrap();
    assert!(text.contains("ld.shared"), "{text}");
}

#[test]
fn ptx_operands_of_every_kind_assemble() {
    let mut hopper = kernel(|b| {
        let tile = b.cell(b.bits(Type::vector(DType::F16, 8), 0));
        let sums = b.cell(b.number(F32X4, 0.0));
        b.ptx("setmaxnreg.dec.sync.aligned.u32 40;", &[], &[]);
        b.ptx("prefetch.tensormap [%0];", &[], &[b.tensor_map(0)]);
        b.repeat(8, |step| {
            let row = b.scratch().offset(b.thread() * 8 + step * 1024, DType::F16);
            b.ptx("ldmatrix.sync.aligned.m8n8.x4.shared.b16\n{%0, %1, %2, %3}, [%4];", &[tile], &[row]);
            let product = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, \
                           {%8, %9}, {%0, %1, %2, %3};";
            b.ptx(product, &[sums], &[tile.get(), tile.get().shuffle(4..8)]);
        });
        b.ptx("st.global.b16 [%0], %1;", &[], &[b.buffer(1), tile.get().shuffle([3])]);
        b.buffer(0).store(sums.get(), None);
    });
    let map =
        TensorMap { buffer: 1, element_bytes: 2, extents: vec![64.into()], access: TensorAccess::Tiled(vec![64]) };
    hopper.tensor_maps.push(map);

    let text = ptx(&hopper, 90, 0).unwrap();
    let parts = [".target sm_90a", "ldmatrix", "mma.sync", ".minnctapersm 1", ".param .align 64 .b8", ".align 1024"];
    assert!(parts.iter().all(|part| text.matches(part).count() == 1), "{text}");
    assert!(!text.contains("prmt") && !text.contains(".local"), "{text}");
    let compiled = gpu_kernel(&hopper, GpuLevel::Cuda(90), 0).unwrap();
    assert!(compiled.image.starts_with(b"\x7fELF") && compiled.starts_early);
    assert_eq!(compiled.tensor_maps, hopper.tensor_maps);
}

#[test]
fn every_cast_and_operator_compiles_to_a_cubin() {
    use BinaryOp::*;
    let all = kernel(|b| {
        let place = b.cell(b.buffer(0));
        let keep = |value| {
            place.get().store(value, None);
            place.set(place.get().offset(32, DType::U8));
        };
        for from in DType::ALL {
            let [x, y] = [0, 64].map(|at| b.buffer(1).offset(at, from).load(Type::vector(from, 2), None));
            DType::ALL.into_iter().for_each(|to| keep(x.cast(to)));
            let operators: &[BinaryOp] = match from {
                DType::F16 | DType::BF16 => &[],
                DType::F32 | DType::F64 => &[Add, Sub, Mul, Div, Min, Max, Equal, Less, LessOrEqual],
                DType::Bool => &[And, Or, Xor, Min, Max, Equal, Less],
                _ => &[Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, ShiftLeft, ShiftRight, Less],
            };
            operators.iter().for_each(|&op| keep(x.binary(op, y)));
            keep(b.buffer(1).gather(from, x.cast(DType::I64), y.cast(DType::Bool)));
            keep(x.cast(DType::Bool).select(y, b.bits(x.ty, u64::MAX)));
        }
    });
    for capability in [75, 90] {
        assert!(gpu_kernel(&all, GpuLevel::Cuda(capability), 0).unwrap().image.starts_with(b"\x7fELF"));
    }
}

#[test]
fn opencl_names_address_spaces_and_asks_for_doubles_only_if_it_uses_them() {
    let staged = kernel(|b| {
        let row = b.scratch().offset(b.thread() * 4, DType::F32);
        row.store(b.buffer(1).load(Type::scalar(DType::F32), None).splat(2), None);
        b.barrier();
    });
    let text = print_source(&staged, GpuLevel::OpenCl, 1).unwrap();
    let expected = "\
__kernel __attribute__((reqd_work_group_size(128, 1, 1))) void k(GlobalPointer block0, i64 offset0, \
GlobalPointer block1, i64 offset1, i64 s0, __local uint4* local_words) {
  __local u8* scratch = (__local u8*)local_words;
  GlobalPointer restrict b0 = block0 + offset0;
  GlobalPointer restrict b1 = block1 + offset1;
  i64 t1 = get_local_id(0);
  i64 t2 = (u64)t1 * (u64)4L;
  SharedPointer t3 = scratch + (i64)((u64)t2 * 4);
  f32 t4 = *(__global f32*)(b1 + 0);
  *(__local uint2*)(t3 + 0) = (uint2)(as_uint(t4), as_uint(t4));
  barrier(CLK_LOCAL_MEM_FENCE);
}
";
    assert_eq!(text.split_once("\n\n").unwrap().1, expected);
    assert!(!text.contains("double"));
    let doubles = kernel(|b| copy(b.thread(), Type::scalar(DType::F64), None));
    assert!(print_source(&doubles, GpuLevel::OpenCl, 0).unwrap().contains("cl_khr_fp64"));
}

#[test]
fn what_a_target_cannot_express_is_refused() {
    let refusal = |kernel: &Kernel, level| gpu_kernel(kernel, level, 0).unwrap_err().to_string();
    let with_ptx = kernel(|b| b.ptx("nonsense;", &[], &[]));
    assert!(refusal(&with_ptx, GpuLevel::OpenCl).contains("only CUDA has PTX"));
    assert!(refusal(&with_ptx, GpuLevel::Cuda(80)).contains("nonsense"));
    assert!(refusal(&with_ptx, GpuLevel::Cuda(11)).contains("cannot compile for sm_11; it knows"));
    let mixed = kernel(|b| b.thread().less(1).select(b.scratch(), b.buffer(0)).store(b.int(1), None));
    assert!(refusal(&mixed, GpuLevel::OpenCl).contains("either scratch memory or a buffer"));
    assert!(print_llvm_ir(&mixed, kernway_base::CpuLevel::X86_64).unwrap_err().to_string().contains("for a CPU"));
}
