//! How each element type is held in the few that WGSL has, and conversions between them.

use kernway_base::DType::{self, BF16, Bool, F16, F32, F64, I64, U32, U64};

/// A small integer is extended as its type says. Floats other than `f32` are their bits.
pub(super) fn register_type(dtype: DType) -> &'static str {
    match dtype {
        Bool | F32 | I64 => dtype.name(),
        U64 | F64 => "u64",
        _ if dtype.is_signed_int() => "i32",
        _ => "u32",
    }
}

/// A lane as `u32` or `u64`, with zeros above its size.
pub(super) fn bits_of(lane: &str, dtype: DType) -> String {
    match (register_type(dtype), dtype.size()) {
        ("u32" | "u64", _) => lane.into(),
        ("bool", _) => format!("u32({lane})"),
        (_, 8) => format!("bitcast<u64>({lane})"),
        (_, 4) => format!("bitcast<u32>({lane})"),
        (_, size) => format!("(bitcast<u32>({lane}) & {:#x}u)", mask(size)),
    }
}

/// The lane that the low bits of a `u32` or `u64` make.
pub(super) fn with_bits(bits: &str, dtype: DType) -> String {
    match (register_type(dtype), dtype.size()) {
        ("u32" | "u64", 4..) => bits.into(),
        ("u32", size) => format!("({bits} & {:#x}u)", mask(size)),
        ("bool", _) => format!("(({bits} & 0xffu) != 0u)"),
        (ty, 4..) => format!("bitcast<{ty}>({bits})"),
        (_, size) => format!("(bitcast<i32>({bits} << {0}u) >> {0}u)", 32 - 8 * size),
    }
}

fn mask(bytes: usize) -> u64 {
    u64::MAX >> (64 - 8 * bytes)
}

pub(super) fn constant(bits: u64, dtype: DType) -> String {
    let (unused, single) = (64 - 8 * dtype.size(), f32::from_bits(bits as u32));
    let suffix = if dtype.size() == 8 { "l" } else { "" };
    match dtype {
        Bool => (bits != 0).to_string(),
        F32 if single.is_normal() => format!("{single:e}f"),
        // Out of the compiler's sight, which would take a product with zero to be zero, and infinity not to occur.
        F32 => format!("exact_bits({:#x}u)", single.to_bits()),
        _ if dtype.is_signed_int() => match (bits << unused).cast_signed() >> unused {
            value @ 0.. => format!("{value}{suffix}i"),
            value => format!("(-{}{suffix}i - 1{suffix}i)", !value),
        },
        _ => format!("{}{suffix}u", bits & mask(dtype.size())),
    }
}

pub(super) fn cast(x: &str, from: DType, to: DType) -> String {
    match (from, to) {
        _ if from == to => x.into(),
        (F16, _) => cast(&format!("widen_f16({x})"), F32, to),
        (BF16, _) => cast(&format!("bitcast<f32>({x} << 16u)"), F32, to),
        (Bool, _) => cast(&format!("u32({x})"), U32, to),
        (_, F16 | BF16) => format!("narrow_{to}({})", cast(x, from, F32)),
        (F32 | F64, Bool) => format!("(({} << 1u) != {})", bits_of(x, from), constant(0, unsigned(from))),
        (_, Bool) => format!("({x} != {})", constant(0, from)),
        (F32 | F64, F32 | F64 | I64 | U64) => format!("{to}_of_{from}({x})"),
        (F32 | F64, _) => {
            let wide = if from == F32 && to != U32 { DType::I32 } else { I64 };
            let most = mask(to.size()) >> u32::from(to.is_signed_int());
            let [least, most] = [if to.is_signed_int() { !most } else { 0 }, most].map(|end| constant(end, wide));
            cast(&format!("clamp({wide}_of_{from}({x}), {least}, {most})"), wide, to)
        }
        (_, F32) => format!("f32({x})"),
        (U64, F64) => format!("f64_of_u64({x})"),
        (_, F64) => format!("f64_of_i64({})", cast(x, from, I64)),
        _ => with_bits(&resized(x, from, to), to),
    }
}

/// An integer, extended or cut to the unsigned type of the register that holds `to`.
fn resized(x: &str, from: DType, to: DType) -> String {
    match (register_type(from), to.size() == 8) {
        ("u32", false) | ("u64", true) => x.into(),
        ("i32", false) => format!("bitcast<u32>({x})"),
        ("i32", true) => format!("bitcast<u64>(i64({x}))"),
        ("u32", true) => format!("u64({x})"),
        (_, true) => bits_of(x, from),
        (_, false) => format!("u32({})", bits_of(x, from)),
    }
}

fn unsigned(dtype: DType) -> DType {
    if dtype.size() == 8 { U64 } else { U32 }
}

/// The result of arithmetic in a whole register, wrapped to `dtype`.
pub(super) fn wrapped(result: String, dtype: DType) -> String {
    let whole = if dtype.is_signed_int() { DType::I32 } else { U32 };
    if dtype.size() < 4 { cast(&format!("({result})"), whole, dtype) } else { result }
}
