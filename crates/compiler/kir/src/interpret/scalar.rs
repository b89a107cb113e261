//! Arithmetic on one lane. A lane is 64 bits: a float's own, an integer extended as its type says, or 0 or 1.

use kernway_base::{DType, bf16, f16};

use crate::{BinaryOp, DotOp, UnaryOp};

/// The lane that the low bits of `bits` make.
pub(super) fn normalize(dtype: DType, bits: u64) -> u64 {
    let unused = 64 - 8 * dtype.size();
    match dtype {
        DType::Bool => u64::from(bits != 0),
        signed if signed.is_signed_int() => ((bits << unused).cast_signed() >> unused).cast_unsigned(),
        _ => bits << unused >> unused,
    }
}

fn integer(dtype: DType, lane: u64) -> i128 {
    if dtype.is_signed_int() { lane.cast_signed().into() } else { lane.into() }
}

/// An `f64` has bits enough that one basic operation on `f32`s, rounded twice, is still rounded correctly.
pub(super) fn float(dtype: DType, lane: u64) -> f64 {
    match dtype {
        DType::F16 => f16::from_bits(lane as u16).into(),
        DType::BF16 => bf16::from_bits(lane as u16).into(),
        DType::F32 => f32::from_bits(lane as u32).into(),
        _ => f64::from_bits(lane),
    }
}

fn from_float(dtype: DType, value: f64) -> u64 {
    if dtype == DType::F32 { (value as f32).to_bits().into() } else { value.to_bits() }
}

pub(super) fn unary(op: UnaryOp, dtype: DType, lane: u64) -> u64 {
    let sign = 1 << (8 * dtype.size() - 1);
    match op {
        UnaryOp::Not => lane ^ 1,
        UnaryOp::Pin => lane,
        UnaryOp::Neg => lane ^ sign,
        UnaryOp::Abs => lane & !sign,
        UnaryOp::Sqrt => from_float(dtype, float(dtype, lane).sqrt()),
        UnaryOp::Floor => from_float(dtype, float(dtype, lane).floor()),
        UnaryOp::Round => from_float(dtype, float(dtype, lane).round_ties_even()),
    }
}

pub(super) fn binary(op: BinaryOp, dtype: DType, a: u64, b: u64) -> Result<u64, String> {
    use BinaryOp::*;
    use std::cmp::Ordering;
    let (x, y) = (float(dtype, a), float(dtype, b));
    let (m, n) = (integer(dtype, a), integer(dtype, b));
    let order = if dtype.is_float() { x.partial_cmp(&y) } else { Some(m.cmp(&n)) };
    let wrap = |value: i128| normalize(dtype, value as u64);
    Ok(match op {
        Equal => order.is_some_and(Ordering::is_eq).into(),
        Less => order.is_some_and(Ordering::is_lt).into(),
        LessOrEqual => order.is_some_and(Ordering::is_le).into(),
        Min if order.is_some_and(Ordering::is_lt) => a,
        Max if order.is_some_and(Ordering::is_gt) => a,
        Min | Max => b,
        And => a & b,
        Or => a | b,
        Xor => a ^ b,

        Add if dtype.is_float() => from_float(dtype, x + y),
        Sub if dtype.is_float() => from_float(dtype, x - y),
        Mul if dtype.is_float() => from_float(dtype, x * y),
        Div if dtype.is_float() => from_float(dtype, x / y),

        Add => wrap(m + n),
        Sub => wrap(m - n),
        Mul => wrap(m.wrapping_mul(n)),
        Div | Rem if n == 0 => return Err(format!("{m} is divided by zero")),
        Div | Rem if integer(dtype, wrap(m / n)) != m / n => return Err(format!("{m} / {n} overflows {dtype}")),
        Div => wrap(m / n),
        Rem => wrap(m % n),
        ShiftLeft | ShiftRight if b >= 8 * dtype.size() as u64 => return Err(format!("{dtype} is shifted by {n}")),
        ShiftLeft => wrap(m << n),
        ShiftRight => wrap(m >> n),
    })
}

/// With one rounding, as on every tuned target.
pub(super) fn mul_add(dtype: DType, lanes: [u64; 3]) -> u64 {
    if dtype == DType::F32 {
        let [a, b, c] = lanes.map(|lane| f32::from_bits(lane as u32));
        a.mul_add(b, c).to_bits().into()
    } else {
        let [a, b, c] = lanes.map(f64::from_bits);
        a.mul_add(b, c).to_bits()
    }
}

pub(super) fn dot(op: DotOp, sum: u64, factors: impl Iterator<Item = [u32; 2]>) -> Result<u64, String> {
    if op == DotOp::Bf16 {
        let flushed = |x: f32| if x.is_subnormal() { 0f32.copysign(x) } else { x };
        let halves = factors.flat_map(|words| [words.map(|word| word & !0xffff), words.map(|word| word << 16)]);
        let add = |sum, [a, b]: [f32; 2]| flushed(flushed(a).mul_add(flushed(b), flushed(sum)));
        return Ok(halves.map(|bits| bits.map(f32::from_bits)).fold(f32::from_bits(sum as u32), add).to_bits().into());
    }
    let mut halves = [0i64; 2];
    for words in factors {
        let [left, right] = words.map(u32::to_le_bytes);
        let product = |byte: usize| i64::from(left[byte]) * i64::from(right[byte].cast_signed());
        for (half, total) in halves.iter_mut().enumerate() {
            let pair = product(2 * half) + product(2 * half + 1);
            *total += pair;
            if op == DotOp::SmallBytes && (i16::try_from(pair).is_err() || i16::try_from(*total).is_err()) {
                return Err(format!("products of bytes come to {total}, which overflows i16"));
            }
        }
    }
    Ok(normalize(DType::I32, sum.wrapping_add_signed(halves[0] + halves[1])))
}

pub(super) fn cast(from: DType, to: DType, lane: u64) -> u64 {
    let single = || f32::from_bits(cast(from, DType::F32, lane) as u32);
    match (from.is_float(), to) {
        (_, DType::F16) => f16::from_f32(single().clamp(f16::MIN.into(), f16::MAX.into())).to_bits().into(),
        (_, DType::BF16) => bf16::from_f32(single()).to_bits().into(),
        (true, DType::Bool) => u64::from(float(from, lane) != 0.0),
        (true, DType::F32 | DType::F64) => from_float(to, float(from, lane)),
        (true, _) => {
            let count = 1i128 << (8 * to.size());
            let least = if to.is_signed_int() { -count / 2 } else { 0 };
            (float(from, lane) as i128).clamp(least, least + count - 1) as u64
        }
        // Straight to `f32`: a long integer that went through `f64` could round the wrong way.
        (false, DType::F32) => (integer(from, lane) as f32).to_bits().into(),
        (false, DType::F64) => (integer(from, lane) as f64).to_bits(),
        (false, _) => normalize(to, lane),
    }
}
