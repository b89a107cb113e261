fn exact_f64(x: f64) -> u64 { return bitcast<u64>(x) + u64(zero); }
fn number(bits: u64) -> f64 { return bitcast<f64>(bits + u64(zero)); }

fn add_f64(a: u64, b: u64) -> u64 { return exact_f64(number(a) + bitcast<f64>(b)); }
fn multiply_f64(a: u64, b: u64) -> u64 { return exact_f64(number(a) * number(b)); }
fn divide_f64(a: u64, b: u64) -> u64 { return exact_f64(number(a) / number(b)); }
fn sqrt_f64(x: u64) -> u64 { return exact_f64(sqrt(number(x))); }
fn f64_of_u64(x: u64) -> u64 { return exact_f64(f64(x)); }
fn f64_of_f32(x: f32) -> u64 { return exact_f64(f64(x)); }
fn f32_of_f64(x: u64) -> f32 { return exact(f32(number(x))); }
