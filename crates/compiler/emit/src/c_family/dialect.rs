//! All that differs between the members of the C family.

use kernway_base::GpuLevel;

/// In a pattern, `$` stands for the one thing that varies.
pub(super) struct Dialect {
    /// Defines `i64` and `u64`.
    pub prelude: &'static str,
    pub enable_f64: &'static str,
    /// What precedes a kernel's name; a pattern for its thread count.
    pub kernel: &'static str,
    /// What precedes a helper's result type.
    pub helper: &'static str,
    pub global: &'static str,
    /// Whether a buffer is passed as an allocation and an offset into it.
    pub has_buffer_offsets: bool,
    pub shared: &'static str,
    pub restrict: &'static str,
    pub scratch_parameter: Option<&'static str>,
    /// Defines `scratch`.
    pub scratch: &'static str,
    pub task: &'static str,
    pub thread: &'static str,
    pub barrier: &'static str,
    /// A pattern for the number of words.
    pub make_words: &'static str,
    pub long_suffix: &'static str,
    /// Of the `f32` forms of `sqrt` and its kin.
    pub float_suffix: &'static str,
    /// For `f32`, then `f64`.
    pub to_bits: [&'static str; 2],
    pub from_bits: [&'static str; 2],
    /// The body of `f32 widen_f16(u16 x)`.
    pub widen_f16: &'static str,
    /// The bodies of `u32 narrow_…(f32 a, f32 b)`, which put `a` in the low half.
    pub narrow_f16: &'static str,
    pub narrow_bf16: &'static str,
    pub has_ptx: bool,
}

const NARROW_BF16_BY_HAND: &str = "u32 x = f32_bits(a), y = f32_bits(b);
  x = a != a ? 0x7fff0000u : x + 0x7fffu + (x >> 16 & 1);
  y = b != b ? 0x7fff0000u : y + 0x7fffu + (y >> 16 & 1);
  return x >> 16 | (y & 0xffff0000u);";

const CUDA: Dialect = Dialect {
    prelude: "typedef long long i64; typedef unsigned long long u64;",
    enable_f64: "",
    kernel: "extern \"C\" __global__ void __launch_bounds__($)",
    helper: "static __device__ __forceinline__",
    global: "",
    has_buffer_offsets: false,
    shared: "",
    restrict: "__restrict__ ",
    scratch_parameter: None,
    scratch: "extern __shared__ __align__(1024) u8 scratch[];",
    task: "blockIdx.x",
    thread: "threadIdx.x",
    barrier: "__syncthreads();",
    make_words: "make_uint$",
    long_suffix: "LL",
    float_suffix: "f",
    to_bits: ["__float_as_uint($)", "(u64)__double_as_longlong($)"],
    from_bits: ["__uint_as_float($)", "__longlong_as_double((i64)($))"],
    widen_f16: r#"f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y;"#,
    narrow_f16: r#"u32 y; asm("cvt.rn.satfinite.f16x2.f32 %0, %2, %1;" : "=r"(y) : "f"(a), "f"(b)); return y;"#,
    narrow_bf16: r#"u32 y; asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(y) : "f"(a), "f"(b)); return y;"#,
    has_ptx: true,
};

/// Conversions of pairs came with compute capability 8.0.
const OLD_CUDA: Dialect = Dialect {
    narrow_f16: r#"u16 x, y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(x) : "f"(fabsf(a) > 65504.0f ? copysignf(65504.0f, a) : a));
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(fabsf(b) > 65504.0f ? copysignf(65504.0f, b) : b));
  return x | (u32)y << 16;"#,
    narrow_bf16: NARROW_BF16_BY_HAND,
    ..CUDA
};

const OPENCL: Dialect = Dialect {
    prelude: "#pragma OPENCL FP_CONTRACT OFF\ntypedef long i64; typedef ulong u64;",
    enable_f64: "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n",
    kernel: "__kernel __attribute__((reqd_work_group_size($, 1, 1))) void",
    helper: "static inline",
    global: "__global ",
    has_buffer_offsets: true,
    shared: "__local ",
    restrict: "restrict ",
    // The driver aligns local memory for the type that the parameter points to.
    scratch_parameter: Some("__local uint4* local_words"),
    scratch: "__local u8* scratch = (__local u8*)local_words;",
    task: "get_group_id(0)",
    thread: "get_local_id(0)",
    barrier: "barrier(CLK_LOCAL_MEM_FENCE);",
    make_words: "(uint$)",
    long_suffix: "L",
    float_suffix: "",
    to_bits: ["as_uint($)", "as_ulong($)"],
    from_bits: ["as_float($)", "as_double($)"],
    widen_f16: "return vload_half(0, (const half*)&x);",
    narrow_f16: "u16 y[2];
  vstore_half_rte(fabs(a) > 65504.0f ? copysign(65504.0f, a) : a, 0, (half*)y);
  vstore_half_rte(fabs(b) > 65504.0f ? copysign(65504.0f, b) : b, 1, (half*)y);
  return y[0] | (u32)y[1] << 16;",
    narrow_bf16: NARROW_BF16_BY_HAND,
    has_ptx: false,
};

impl Dialect {
    pub(super) fn of(level: GpuLevel) -> &'static Dialect {
        match level {
            GpuLevel::Cuda(80..) => &CUDA,
            GpuLevel::Cuda(_) => &OLD_CUDA,
            GpuLevel::OpenCl => &OPENCL,
            GpuLevel::Hip(_) => unreachable!("AMD's kernels are printed as LLVM IR"),
            GpuLevel::Wgpu => unreachable!("WGSL is not of the C family"),
        }
    }
}

pub(super) fn fill(pattern: &str, with: impl ToString) -> String {
    pattern.replace('$', &with.to_string())
}
