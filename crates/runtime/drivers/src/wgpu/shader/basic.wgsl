// No compiler can know that this is zero, so none sees through bits that it was added to.
var<private> zero: u32;

fn exact_bits(bits: u32) -> f32 { return bitcast<f32>(bits + zero); }
fn exact(x: f32) -> f32 { return exact_bits(bitcast<u32>(x)); }

fn size_f32(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }
fn is_number(x: f32) -> bool { return size_f32(x) <= 0x7f800000u; }
fn is_normal(x: f32) -> bool { return size_f32(x) - 0x800000u < 0x7f000000u; }

fn negate_f32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ 0x80000000u); }
fn abs_f32(x: f32) -> f32 { return bitcast<f32>(size_f32(x)); }
fn with_sign_f32(x: f32, like: f32) -> f32 { return bitcast<f32>(size_f32(x) | (bitcast<u32>(like) & 0x80000000u)); }
fn floor_f32(x: f32) -> f32 { return with_sign_f32(floor(x), x); }
fn round_f32(x: f32) -> f32 { return with_sign_f32(round(x), x); }
fn add_f32(a: f32, b: f32) -> f32 { return exact(a + b); }
fn subtract_f32(a: f32, b: f32) -> f32 { return exact(a - exact(b)); }
fn multiply_f32(a: f32, b: f32) -> f32 { return exact(a * b); }
fn equal_f32(a: f32, b: f32) -> bool { return (a == b) & is_number(a) & is_number(b); }
fn less_f32(a: f32, b: f32) -> bool { return (a < b) & is_number(a) & is_number(b); }
fn at_most_f32(a: f32, b: f32) -> bool { return (a <= b) & is_number(a) & is_number(b); }

// A GPU multiplies by an estimate of the reciprocal, so that 6 / 3 may fall short of 2. One more step mends that.
fn divide_f32(a: f32, b: f32) -> f32 {
  let rough = exact(a / exact(b));
  if IS_PROCESSOR { return rough; }
  let fine = exact(fma(exact(fma(-rough, b, a)), 1.0 / b, rough));
  return select(rough, fine, is_normal(rough) & is_normal(fine));
}

fn sqrt_f32(x: f32) -> f32 {
  let rough = exact(sqrt(x));
  if IS_PROCESSOR { return rough; }
  let fine = exact(fma(exact(fma(-rough, rough, x)), 0.5 / rough, rough));
  return select(select(rough, fine, is_normal(rough) & is_normal(fine)), x, bitcast<u32>(x) == 0x7f800000u);
}

// WGSL's own conversions stop at the last integer that is also an f32.
fn i32_of_f32(x: f32) -> i32 { return select(0i, select(i32(x), 0x7fffffffi, x >= 0x1p31f), is_number(x)); }
fn i64_of_f32(x: f32) -> i64 { return select(0li, select(i64(x), 0x7fffffffffffffffli, x >= 0x1p63f), is_number(x)); }
fn u64_of_f32(x: f32) -> u64 { return select(0lu, select(u64(x), 0xfffffffffffffffflu, x >= 0x1p64f), is_number(x)); }

// No driver is asked to divide 64 bits: NVIDIA's 580 gets some divisions by a constant wrong.
fn quotient_u64(a: u64, b: u64) -> u64 {
  if (a | b) >> 32u == 0lu { return u64(u32(a) / u32(b)); }
  var rest = a;
  var quotient = 0lu;
  for (var place = 63u + zero; place < 64u; place--) {
    if rest >> place >= b { rest -= b << place; quotient |= 1lu << place; }
  }
  return quotient;
}

fn size_i64(x: i64) -> u64 { return select(bitcast<u64>(x), 0lu - bitcast<u64>(x), x < 0li); }

fn quotient_i64(a: i64, b: i64) -> i64 {
  let size = quotient_u64(size_i64(a), size_i64(b));
  return bitcast<i64>(select(size, 0lu - size, (a < 0li) != (b < 0li)));
}

// By hand, since an adapter may round its own way.
fn narrow_bf16(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select(0x7fffu, (bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, is_number(x));
}

fn narrow_f16(x: f32) -> u32 {
  let size = min(size_f32(x), 0x477fe000u);
  let normal = (size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u;
  // Beside a half, the last place of an f32 is that of a subnormal f16.
  let subnormal = bitcast<u32>(bitcast<f32>(size) + 0.5) - 0x3f000000u;
  let sign = (bitcast<u32>(x) >> 16u) & 0x8000u;
  return select(0x7fffu, select(normal, subnormal, size < 0x38800000u) | sign, is_number(x));
}
