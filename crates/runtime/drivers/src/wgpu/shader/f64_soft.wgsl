// IEEE 754's operations in integers, correctly rounded, for adapters such as Apple's that have no f64.
const NAN = 0x7ff8000000000000lu;

fn leading_zeros(x: u64) -> u32 {
  let high = u32(x >> 32u);
  return select(countLeadingZeros(high), 32u + countLeadingZeros(u32(x)), high == 0u);
}

// The last bit of the result says whether anything was lost.
fn shift_keeping_loss(x: u64, places: u32) -> u64 {
  let kept = x >> min(places, 63u);
  return kept | u64((kept << min(places, 63u)) != x);
}

// The float nearest to `x * 2^power`, in a format with this many bits of fraction and this bias.
fn nearest_in(x: u64, power: i32, fraction: u32, bias: i32) -> u64 {
  let spare = leading_zeros(x) & 63u;
  let biased = power + 63i - i32(spare) + bias;
  let quarters = shift_keeping_loss(x << spare, 61u - fraction + u32(max(1i - biased, 0i)));
  let rounded = (quarters + 1lu + ((quarters >> 2u) & 1lu)) >> 2u;
  let bits = (u64(u32(clamp(biased - 1i, 0i, 2i * bias))) << fraction) + rounded;
  return select(min(bits, u64(u32(2i * bias + 1i)) << fraction), 0lu, x == 0lu);
}

fn nearest_f64(x: u64, power: i32) -> u64 { return nearest_in(x, power, 52u, 1023i); }

// With all 53 bits in use, unless it is zero.
struct Unpacked { digits: u64, exponent: i32 }

fn unpack(x: u64) -> Unpacked {
  let spare = leading_zeros(digits(x)) - 11u;
  return Unpacked(digits(x) << spare, exponent(x) - i32(spare));
}

fn add_f64(a: u64, b: u64) -> u64 {
  let large = select(a, b, abs_f64(a) < abs_f64(b));
  let small = a ^ b ^ large;
  let part = shift_keeping_loss(digits(small) << 10u, u32(exponent(large) - exponent(small)));
  let sum = (digits(large) << 10u) + select(part, 0lu - part, (a ^ b) >= SIGN);
  let finite = nearest_f64(sum, exponent(large) - 10i) | (select(large, a & b, sum == 0lu) & SIGN);
  return select(finite, select(large, NAN, (a ^ b) == SIGN), abs_f64(large) >= INFINITE);
}

fn multiply_f64(a: u64, b: u64) -> u64 {
  let x = unpack(a);
  let y = unpack(b);
  // Each side is 26 high bits and 27 low ones, so the product is `high * 2^54 + low`.
  let mask = (1lu << 27u) - 1lu;
  let middle = (x.digits >> 27u) * (y.digits & mask) + (x.digits & mask) * (y.digits >> 27u);
  let low = (x.digits & mask) * (y.digits & mask) + ((middle & mask) << 27u);
  let high = (x.digits >> 27u) * (y.digits >> 27u) + (middle >> 27u);
  let finite = nearest_f64((high << 10u) + shift_keeping_loss(low, 44u), x.exponent + y.exponent + 44i);
  let large = max(abs_f64(a), abs_f64(b));
  let special = select(large, NAN, min(abs_f64(a), abs_f64(b)) == 0lu);
  return select(finite, special, large >= INFINITE) | ((a ^ b) & SIGN);
}

fn divide_f64(a: u64, b: u64) -> u64 {
  let x = unpack(a);
  let y = unpack(b);
  let divisor = y.digits | (1lu << 52u);
  var rest = x.digits;
  var quotient = 0lu;
  for (var done = 0u; done < 55u; done += 11u) {
    let part = quotient_u64(rest << 11u, divisor);
    rest = (rest << 11u) - part * divisor;
    quotient = (quotient << 11u) + part;
  }
  var size = nearest_f64((quotient << 1u) | u64(rest != 0lu), x.exponent - y.exponent - 56i);
  let is_huge = (abs_f64(a) == INFINITE) | (abs_f64(b) == 0lu);
  let is_tiny = (abs_f64(a) == 0lu) | (abs_f64(b) == INFINITE);
  size = select(select(size, 0lu, is_tiny), INFINITE, is_huge);
  return select(size | ((a ^ b) & SIGN), NAN, (is_huge & is_tiny) | !are_numbers(a, b));
}

fn sqrt_f64(a: u64) -> u64 {
  let x = unpack(a);
  let odd = x.exponent & 1i;
  var pairs = x.digits << u32(10i + odd);
  var rest = 0lu;
  var root = 0lu;
  for (var done = 0u; done < 56u; done++) {
    rest = (rest << 2u) | (pairs >> 62u);
    pairs <<= 2u;
    let trial = (root << 2u) | 1lu;
    root = (root << 1u) | u64(rest >= trial);
    rest -= select(0lu, trial, rest >= trial);
  }
  let finite = nearest_f64((root << 1u) | u64(rest != 0lu), ((x.exponent - odd) >> 1u) - 30i);
  return select(select(finite, NAN, a > INFINITE), a, (a == INFINITE) | (abs_f64(a) == 0lu));
}

fn f64_of_u64(x: u64) -> u64 { return nearest_f64(x, 0i); }

fn f64_of_f32(x: f32) -> u64 {
  let size = size_f32(x);
  let biased = max(size >> 23u, 1u);
  let finite = nearest_f64(u64(size - ((biased - 1u) << 23u)), i32(biased) - 150i);
  let special = select(NAN, INFINITE, is_number(x));
  return select(finite, special, size >= 0x7f800000u) | (u64(bitcast<u32>(x) >> 31u) << 63u);
}

fn f32_of_f64(x: u64) -> f32 {
  let size = select(u32(nearest_in(digits(x), exponent(x), 23u, 127i)), 0x7fc00000u, abs_f64(x) > INFINITE);
  return exact_bits(size | (u32(x >> 63u) << 31u));
}
