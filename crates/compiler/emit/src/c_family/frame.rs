//! What surrounds a kernel's statements: types, helper functions, the signature and the first lines.

use kernway_base::DType;

use super::Printer;
use super::dialect::fill;
use super::facts::{has_ptx, uses};

const TYPES: &str = "typedef signed char i8; typedef unsigned char u8; typedef short i16; typedef unsigned short u16;
typedef int i32; typedef unsigned u32; typedef float f32;";

pub(super) const WAIT: &str = "griddepcontrol.wait;";
/// Follows the wait, for the profile.
pub(super) const STAMP: &str = concat!(
    "if (stamp && (blockIdx.x | threadIdx.x) == 0) ",
    r#"asm volatile("{ .reg .u64 now; mov.u64 now, %%globaltimer; st.u64 [%0], now; }" :: "l"(stamp));"#
);

/// A function that is printed only if it is called. Each may call those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Helper {
    Quotient,
    Remainder,
    WidenF16,
    F32Bits,
    NarrowF16,
    NarrowBf16,
}

impl Printer<'_> {
    /// Returns the helper's name.
    pub(super) fn helper(&mut self, helper: Helper) -> &'static str {
        if helper == Helper::NarrowBf16 {
            self.helpers.insert(Helper::F32Bits);
        }
        self.helpers.insert(helper);
        signature(helper).1
    }

    pub(super) fn frame(&self, symbols: usize, starts_early: bool) -> String {
        let Printer { kernel, dialect, .. } = self;
        let mut lines = vec![dialect.prelude.to_owned(), TYPES.to_owned()];
        if uses(kernel, DType::F64) {
            lines.push(format!("{}typedef double f64;", dialect.enable_f64));
        }
        lines
            .push(format!("typedef {}u8* GlobalPointer; typedef {}u8* SharedPointer;", dialect.global, dialect.shared));
        if !kernel.tensor_maps.is_empty() {
            lines.push("struct __align__(64) TensorMap { u64 words[16]; };".into());
        }
        lines.extend(self.helpers.iter().map(|&helper| self.definition(helper)));

        // `setmaxnreg` is ignored unless the register count at entry follows from the bounds.
        let bounds = format!("{}{}", kernel.threads, if has_ptx(kernel, "setmaxnreg") { ", 1" } else { "" });
        let parameters = self.parameters(symbols, starts_early).join(", ");
        lines.push(format!("\n{} {}({parameters}) {{", fill(dialect.kernel, bounds), kernel.name));
        lines.push(format!("  {}", dialect.scratch));
        if dialect.has_buffer_offsets {
            let restrict = dialect.restrict;
            lines
                .extend((0..kernel.buffers).map(|n| format!("  GlobalPointer {restrict}b{n} = block{n} + offset{n};")));
        }
        if starts_early {
            lines.push(r#"  asm volatile("griddepcontrol.launch_dependents;");"#.into());
            if !has_ptx(kernel, WAIT) {
                lines.extend([format!(r#"  asm volatile("{WAIT}" ::: "memory");"#), format!("  {STAMP}")]);
            }
        }
        format!("{}\n{}}}\n", lines.join("\n"), self.text)
    }

    fn parameters(&self, symbols: usize, starts_early: bool) -> Vec<String> {
        // From `restrict` NVRTC infers that an input never changes, and reads it with non-coherent loads that it may
        // move above the wait. But the kernel before this one is still writing it.
        let restrict = if starts_early { "" } else { self.dialect.restrict };
        let buffers = (0..self.kernel.buffers).map(|position| match self.dialect.has_buffer_offsets {
            true => format!("GlobalPointer block{position}, i64 offset{position}"),
            false => format!("GlobalPointer {restrict}b{position}"),
        });
        let symbols = (0..symbols).map(|symbol| format!("i64 s{symbol}"));
        let symbols = symbols.chain(starts_early.then(|| "u64* stamp".into()));
        let maps = (0..self.kernel.tensor_maps.len()).map(|map| format!("const __grid_constant__ TensorMap m{map}"));
        buffers.chain(symbols).chain(maps).chain(self.dialect.scratch_parameter.map(String::from)).collect()
    }

    fn definition(&self, helper: Helper) -> String {
        let dialect = self.dialect;
        // A GPU divides in software, and takes several times as long over 64 bits.
        let divide = |sign| format!("return (a | b) >> 32 ? a {sign} b : (u64)((u32)a {sign} (u32)b);");
        let body = match helper {
            Helper::Quotient => divide('/'),
            Helper::Remainder => divide('%'),
            Helper::WidenF16 => dialect.widen_f16.into(),
            Helper::F32Bits => format!("return {};", fill(dialect.to_bits[0], "x")),
            Helper::NarrowF16 => dialect.narrow_f16.into(),
            Helper::NarrowBf16 => dialect.narrow_bf16.into(),
        };
        let (result, name, parameters) = signature(helper);
        format!("{} {result} {name}({parameters}) {{\n  {body}\n}}", dialect.helper)
    }
}

fn signature(helper: Helper) -> (&'static str, &'static str, &'static str) {
    match helper {
        Helper::Quotient => ("u64", "quotient_u64", "u64 a, u64 b"),
        Helper::Remainder => ("u64", "remainder_u64", "u64 a, u64 b"),
        Helper::WidenF16 => ("f32", "widen_f16", "u16 x"),
        Helper::F32Bits => ("u32", "f32_bits", "f32 x"),
        Helper::NarrowF16 => ("u32", "narrow_f16", "f32 a, f32 b"),
        Helper::NarrowBf16 => ("u32", "narrow_bf16", "f32 a, f32 b"),
    }
}
