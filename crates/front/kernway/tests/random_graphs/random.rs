//! A seeded source of choices that is the same on every machine.

use kernway_base::{DType, Tensor};
use kernway_graph::{Op, reference};

pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Random {
        Random(seed)
    }

    /// SplitMix64, whose neighbouring seeds give unrelated streams.
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound as u64) as usize
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// In -1..1.
    pub fn signed_unit(&mut self) -> f32 {
        (self.bits() >> 40) as f32 / (1 << 23) as f32 - 1.0
    }

    pub fn permutation(&mut self, length: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..length).collect();
        (1..length).for_each(|last| order.swap(last, self.below(last + 1)));
        order
    }

    /// Floats lie within `2 * gain`, with enough halves for ties. Integers are small, with a few extremes.
    pub fn tensor(&mut self, dtype: DType, shape: &[usize], gain: f32) -> Tensor {
        let count: usize = shape.iter().product();
        if dtype == DType::F32 {
            let value =
                |_| gain * if self.one_in(5) { self.below(9) as f32 / 2.0 - 2.0 } else { 2.0 * self.signed_unit() };
            return Tensor::new(shape, &(0..count).map(value).collect::<Vec<_>>()).unwrap();
        }
        let (sign_bit, has_extremes) = (1i64 << (8 * dtype.size() - 1), self.one_in(3));
        let value = |_| match self.below(8) {
            _ if dtype == DType::Bool => self.below(2) as i64,
            0 if has_extremes => self.pick(&[sign_bit, !sign_bit, -1]),
            1 if has_extremes => self.bits() as i64,
            _ => self.below(12) as i64 - if dtype.is_signed_int() { 5 } else { 0 },
        };
        let wide = Tensor::new(shape, &(0..count).map(value).collect::<Vec<_>>()).unwrap();
        reference::eval(&Op::Cast(dtype), &[&wide], shape, &[]).unwrap()
    }
}
