// An f64 is held as its bits. These need only the operations that follow them, however those are done.
const SIGN = 0x8000000000000000lu;
const INFINITE = 0x7ff0000000000000lu;
const ONE = 0x3ff0000000000000lu;
// From 2^52 on, every f64 is whole.
const WHOLE = 0x4330000000000000lu;

fn negate_f64(x: u64) -> u64 { return x ^ SIGN; }
fn abs_f64(x: u64) -> u64 { return x & ~SIGN; }
fn subtract_f64(a: u64, b: u64) -> u64 { return add_f64(a, b ^ SIGN); }
fn mul_add_f64(a: u64, b: u64, c: u64) -> u64 { return add_f64(multiply_f64(a, b), c); }

fn are_numbers(a: u64, b: u64) -> bool { return (abs_f64(a) <= INFINITE) & (abs_f64(b) <= INFINITE); }
fn rank(x: u64) -> i64 { return select(bitcast<i64>(x), 0li - bitcast<i64>(abs_f64(x)), x >= SIGN); }
fn equal_f64(a: u64, b: u64) -> bool { return (rank(a) == rank(b)) & are_numbers(a, b); }
fn less_f64(a: u64, b: u64) -> bool { return (rank(a) < rank(b)) & are_numbers(a, b); }
fn at_most_f64(a: u64, b: u64) -> bool { return (rank(a) <= rank(b)) & are_numbers(a, b); }

fn round_f64(x: u64) -> u64 {
  return select(x, subtract_f64(add_f64(abs_f64(x), WHOLE), WHOLE) | (x & SIGN), abs_f64(x) < WHOLE);
}

fn floor_f64(x: u64) -> u64 {
  let nearest = round_f64(x);
  return select(nearest, subtract_f64(nearest, ONE), less_f64(x, nearest));
}

// A finite number's size is `digits * 2^exponent`.
fn digits(x: u64) -> u64 { return (x & 0xffffffffffffflu) | select(0lu, 1lu << 52u, (x & INFINITE) != 0lu); }
fn exponent(x: u64) -> i32 { return max(i32(u32(abs_f64(x) >> 52u)), 1i) - 1075i; }

fn u64_of_f64(x: u64) -> u64 {
  let places = exponent(x);
  let whole = (digits(x) << u32(clamp(places, 0i, 11i))) >> u32(clamp(-places, 0i, 63i));
  return select(select(whole, ~0lu, places > 11i), 0lu, x > INFINITE);
}

fn i64_of_f64(x: u64) -> i64 {
  let size = u64_of_f64(abs_f64(x));
  return bitcast<i64>(select(min(size, ~SIGN), 0lu - min(size, SIGN), x >= SIGN));
}

fn f64_of_i64(x: i64) -> u64 {
  let bits = bitcast<u64>(x);
  return f64_of_u64(select(bits, 0lu - bits, bits >= SIGN)) | (bits & SIGN);
}
