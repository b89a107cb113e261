//! Sums of products of the narrow elements in 32-bit words.
//!
//! Intrinsics are declared as LLVM 15 has them. Later releases changed the operands' types, and upgrade these forms.

use kernway_base::{CpuLevel, DType};
use kernway_kir::{DotOp, Type, Value};

use super::expression::constant;
use super::{Printer, type_name};

impl Printer<'_> {
    pub(super) fn dot(&mut self, op: DotOp, sum: Value, factors: &[[Value; 2]]) -> String {
        let ty = self.kernel.type_of(sum);
        assert_eq!(ty.lanes(), self.level().lanes(), "templates take dot products of whole registers");
        let (name, bits, mut sum) = (type_name(ty), 32 * ty.lanes(), self.spelled(sum).to_owned());
        let intrinsic = match op {
            DotOp::Bf16 => format!("x86.avx512bf16.dpbf16ps.{bits}"),
            _ if self.level() == CpuLevel::Aarch64Dot => return self.dot_of_recentred_bytes(ty, sum, factors),
            _ if self.level().has_vnni() => format!("x86.avx512.vpdpbusd.{bits}"),
            DotOp::SmallBytes if ty.lanes() > 4 => return self.dot_in_16_bits(ty, &sum, factors),
            _ => return factors.iter().fold(sum, |sum, &pair| self.dot_of_widened_bytes(ty, &sum, pair)),
        };
        for &[left, right] in factors {
            sum = self.call(&name, &intrinsic, &[&format!("{name} {sum}"), &self.typed(left), &self.typed(right)]);
        }
        sum
    }

    /// `pmaddubsw` saturates, which the promise of [`DotOp::SmallBytes`] rules out.
    fn dot_in_16_bits(&mut self, ty: Type, sum: &str, factors: &[[Value; 2]]) -> String {
        let (bytes, halves) = (Type::vector(DType::U8, 4 * ty.lanes()), Type::vector(DType::I16, 2 * ty.lanes()));
        let intrinsic = if ty.lanes() == 16 { "x86.avx512.pmaddubs.w.512" } else { "x86.avx2.pmadd.ub.sw" };
        let mut total = String::new();
        for pair in factors {
            let [left, right] = pair.map(|words| format!("{} {}", type_name(bytes), self.bitcast(words, bytes)));
            let pairs = self.call(&type_name(halves), intrinsic, &[&left, &right]);
            let is_first = total.is_empty();
            total = if is_first { pairs } else { self.assign(format!("add {} {total}, {pairs}", type_name(halves))) };
        }
        self.add_products_of_halves(ty, sum, [total, constant(halves, |_| 1)])
    }

    /// `sdot` takes signed bytes on both sides, so 128 is taken from the first, and its share added back. The rows of a
    /// tile have that share in common, and LLVM computes it once.
    fn dot_of_recentred_bytes(&mut self, ty: Type, mut sum: String, factors: &[[Value; 2]]) -> String {
        let bytes = Type::vector(DType::U8, 16);
        let (name, byte_name, middle) = (type_name(ty), type_name(bytes), constant(bytes, |_| 0x80));
        let mut taken = "zeroinitializer".to_owned();
        for pair in factors {
            let [left, right] = pair.map(|words| self.bitcast(words, bytes));
            let recentred = self.assign(format!("xor {byte_name} {left}, {middle}"));
            for (total, left) in [(&mut sum, &recentred), (&mut taken, &middle)] {
                let operands =
                    [format!("{name} {total}"), format!("{byte_name} {left}"), format!("{byte_name} {right}")];
                *total = self.call(&name, "aarch64.neon.sdot.v4i32.v16i8", &operands.each_ref().map(String::as_str));
            }
        }
        self.assign(format!("sub {name} {sum}, {taken}"))
    }

    /// The even bytes and then the odd ones, each widened to 16 bits where it lies.
    fn dot_of_widened_bytes(&mut self, ty: Type, sum: &str, pair: [Value; 2]) -> String {
        let halves = Type::vector(DType::I16, 2 * ty.lanes());
        let [left, right] = pair.map(|words| self.bitcast(words, halves));
        let mut apply = |instruction: &str, value: &str, operand: u64| {
            self.assign(format!("{instruction} {} {value}, {}", type_name(halves), constant(halves, |_| operand)))
        };
        let raised = apply("shl", &right, 8);
        let even = [apply("and", &left, 0xff), apply("ashr", &raised, 8)];
        let odd = [apply("lshr", &left, 8), apply("ashr", &right, 8)];
        let sum = self.add_products_of_halves(ty, sum, even);
        self.add_products_of_halves(ty, &sum, odd)
    }

    fn add_products_of_halves(&mut self, ty: Type, sum: &str, factors: [String; 2]) -> String {
        let halves = type_name(Type::vector(DType::I16, 2 * ty.lanes()));
        if self.level().is_arm() {
            // A product of two bytes fits in 16 bits.
            let products = format!("{halves} {}", self.assign(format!("mul {halves} {}, {}", factors[0], factors[1])));
            let pairs = self.call(&type_name(ty), "aarch64.neon.saddlp.v4i32.v8i16", &[&products]);
            return self.assign(format!("add {} {sum}, {pairs}", type_name(ty)));
        }
        let intrinsic = match ty.lanes() {
            4 => "x86.sse2.pmadd.wd",
            8 => "x86.avx2.pmadd.wd",
            _ => "x86.avx512.pmaddw.d.512",
        };
        let [left, right] = factors.map(|factor| format!("{halves} {factor}"));
        let products = self.call(&type_name(ty), intrinsic, &[&left, &right]);
        self.assign(format!("add {} {sum}, {products}", type_name(ty)))
    }

    fn bitcast(&mut self, value: Value, to: Type) -> String {
        self.assign(format!("bitcast {} to {}", self.typed(value), type_name(to)))
    }
}
