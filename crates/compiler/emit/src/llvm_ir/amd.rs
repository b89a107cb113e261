//! What differs when the IR is for an AMD GPU: the kernel's frame, its threads, 16-bit floats and matrix instructions.

use kernway_base::{DType, Gfx, GpuLevel, Isa};
use kernway_kir::{Expr, Kernel, MatrixOp, Stmt, Type, UnaryOp, Value, Variable, verify};

use super::expression::constant;
use super::{Printer, type_name};
use crate::c_family::facts::{Fact, Facts, Origins, has_ptx};
use crate::{Error, Result};

/// Shared memory, of the size that each launch gives.
const SCRATCH: &str = "@scratch = external addrspace(3) global [0 x i8], align 64";
/// Every ROCm from 6.0 on loads this version.
const CODE_OBJECT_VERSION: u32 = 500;
/// Ends a loop. Templates unroll as far as they have budgeted registers for, and LLVM would go on until they spill.
pub(super) const NOT_UNROLLED: &str = ", !llvm.loop !2";
const LARGEST_F16: f32 = 65504.0;

/// The IR of `kernel`, for a plan that has this many free dimensions. It needs LLVM 19 or later.
pub fn print_amd_ir(kernel: &Kernel, gfx: Gfx, symbols: usize) -> Result<String> {
    verify(kernel).map_err(|cause| Error::bug(kernel, cause))?;
    let (facts, isa) = (Facts::of(kernel), Isa::Gpu(GpuLevel::Hip(gfx)));
    if kernel.threads == 0 || has_ptx(kernel, "") || !kernel.tensor_maps.is_empty() || kernel.call.is_some() {
        return Err(Error::bug(kernel, "it was written for another kind of target"));
    }
    if facts.mixes_address_spaces() {
        return Err(Error::bug(kernel, "a pointer may be into either scratch memory or a buffer"));
    }
    let [text, declarations] = Printer::print(kernel, isa, Some(facts));
    let buffers = (0..kernel.buffers).map(|position| format!("ptr addrspace(1) noalias align 64 %b{position}"));
    let parameters = Vec::from_iter(buffers.chain((0..symbols).map(|symbol| format!("i64 %s{symbol}")))).join(", ");
    let (triple, Kernel { name, threads, .. }) = (crate::llvm::triple(isa).to_string_lossy(), kernel);
    Ok(format!(
        "target triple = \"{triple}\"\n\n\
         define protected amdgpu_kernel void @{name}({parameters}) #0 !reqd_work_group_size !1 {{\n\
         entry:\n{text}  ret void\n}}\n\n{declarations}\n\n\
         attributes #0 = {{ convergent nounwind \"no-builtins\" \"uniform-work-group-size\"=\"true\" \
         \"amdgpu-flat-work-group-size\"=\"{threads},{threads}\" }}\n\
         !llvm.module.flags = !{{!0}}\n\
         !0 = !{{i32 1, !\"amdhsa_code_object_version\", i32 {CODE_OBJECT_VERSION}}}\n\
         !1 = !{{i32 {threads}, i32 1, i32 1}}\n\
         !2 = distinct !{{!2, !{{!\"llvm.loop.unroll.disable\"}}}}\n"
    ))
}

pub(super) fn pointer_type(fact: Fact) -> &'static str {
    if fact.origins == Origins::SCRATCH { "ptr addrspace(3)" } else { "ptr addrspace(1)" }
}

impl Printer<'_> {
    /// Prints `statement`, unless the target is another or a CPU's way serves.
    pub(super) fn amd_statement(&mut self, statement: &Stmt) -> bool {
        match *statement {
            _ if !self.is_amd() => return false,
            Stmt::Set(variable, value) => {
                self.line(format!("store {}, ptr addrspace(5) %x{}", self.typed(value), variable.0))
            }
            Stmt::Store { pointer, value, mask } => self.amd_store(pointer, value, mask),
            Stmt::Prefetch { .. } => {}
            Stmt::Barrier => {
                self.line("fence syncscope(\"workgroup\") release".into());
                self.call("void", "amdgcn.s.barrier", &[]);
                self.line("fence syncscope(\"workgroup\") acquire".into());
            }
            _ => return false,
        }
        true
    }

    /// Likewise for an expression.
    pub(super) fn amd_expression(&mut self, expr: &Expr, ty: Type) -> Option<String> {
        Some(match *expr {
            _ if !self.is_amd() => return None,
            Expr::Buffer(position) => format!("%b{position}"),
            Expr::Symbol(symbol) => format!("%s{symbol}"),
            Expr::Scratch => {
                self.declarations.insert(SCRATCH.into());
                "@scratch".into()
            }
            Expr::Task | Expr::Thread => {
                let number = self.number_of(if *expr == Expr::Task { "workgroup" } else { "workitem" });
                self.assign(format!("zext i32 {number} to i64"))
            }
            Expr::LaneIndex => constant(ty, |lane| lane as u64),
            Expr::Get(variable) => self.get(variable, ty),
            Expr::Unary(UnaryOp::Pin, value) => {
                self.call("void", "amdgcn.sched.barrier", &["i32 0"]);
                self.spelled(value).into()
            }
            Expr::Cast(value) => self.amd_cast(value, ty),
            Expr::Swap { value, distance } => self.swap(value, distance, ty),
            Expr::Matrix { op, sum, factors } => self.matrix(op, sum, factors),
            Expr::Load { pointer, mask } => self.amd_load(pointer, mask, ty),
            Expr::Gather { pointer, indices, mask } => self.amd_gather(pointer, indices, mask, ty),
            _ => return None,
        })
    }

    fn number_of(&mut self, what: &str) -> String {
        self.call("i32", &format!("amdgcn.{what}.id.x"), &[])
    }

    fn get(&mut self, variable: Variable, ty: Type) -> String {
        let name = match (&self.facts, ty) {
            (Some(facts), Type::Pointer) => pointer_type(facts.variable(variable)).into(),
            _ => type_name(ty),
        };
        self.assign(format!("load {name}, ptr addrspace(5) %x{}", variable.0))
    }

    /// A 16-bit float is reached, or left, by way of `f32`.
    fn amd_cast(&mut self, value: Value, to: Type) -> String {
        let (from, singles) = (self.kernel.type_of(value), Type::vector(DType::F32, to.lanes()));
        let (source, from) = match from.dtype().is_half() {
            true => (self.widen_half(value, singles), singles),
            false => (self.spelled(value).to_owned(), from),
        };
        let converted = self.convert(source, from, if to.dtype().is_half() { singles } else { to });
        match to.dtype() {
            DType::F16 => self.narrow_to_f16(&converted, singles, to),
            DType::BF16 => self.narrow_to_bf16(&converted, singles, to),
            _ => converted,
        }
    }

    /// It saturates, and keeps NaN.
    fn narrow_to_f16(&mut self, value: &str, from: Type, to: Type) -> String {
        let (name, mask) = (type_name(from), type_name(Type::vector(DType::Bool, to.lanes())));
        let mut value = value.to_owned();
        for (test, limit) in [("ogt", LARGEST_F16), ("olt", -LARGEST_F16)] {
            let limit = constant(from, |_| limit.to_bits().into());
            let is_beyond = self.assign(format!("fcmp {test} {name} {value}, {limit}"));
            value = self.assign(format!("select {mask} {is_beyond}, {name} {limit}, {name} {value}"));
        }
        let halves = name.replace("float", "half");
        let half = self.assign(format!("fptrunc {name} {value} to {halves}"));
        self.assign(format!("bitcast {halves} {half} to {}", type_name(to)))
    }

    /// It rounds to nearest, with ties to even.
    fn narrow_to_bf16(&mut self, value: &str, from: Type, to: Type) -> String {
        let (name, words) = (type_name(from), Type::vector(DType::U32, to.lanes()));
        let (word, number) = (type_name(words), |bits: u64| constant(words, |_| bits));
        let bits = self.assign(format!("bitcast {name} {value} to {word}"));
        let high = self.assign(format!("lshr {word} {bits}, {}", number(16)));
        let is_odd = self.assign(format!("and {word} {high}, {}", number(1)));
        let nudge = self.assign(format!("add {word} {is_odd}, {}", number(0x7fff)));
        let rounded = self.assign(format!("add {word} {bits}, {nudge}"));
        let is_nan = self.assign(format!("fcmp uno {name} {value}, {value}"));
        let mask = type_name(Type::vector(DType::Bool, to.lanes()));
        let kept = self.assign(format!("select {mask} {is_nan}, {word} {}, {word} {rounded}", number(0x7fff_0000)));
        let low = self.assign(format!("lshr {word} {kept}, {}", number(16)));
        self.assign(format!("trunc {word} {low} to {}", type_name(to)))
    }

    fn swap(&mut self, value: Value, distance: u32, ty: Type) -> String {
        // The instruction names a lane by the address of its word, and ignores the bits above the wavefront's.
        let thread = self.number_of("workitem");
        let other = self.assign(format!("xor i32 {thread}, {distance}"));
        let address = format!("i32 {}", self.assign(format!("shl i32 {other}, 2")));
        let word = format!("i32 {}", self.assign(format!("bitcast {} to i32", self.typed(value))));
        let swapped = self.call("i32", "amdgcn.ds.bpermute", &[&address, &word]);
        self.assign(format!("bitcast i32 {swapped} to {}", type_name(ty)))
    }

    fn matrix(&mut self, op: MatrixOp, sum: Value, factors: [Value; 2]) -> String {
        let is_f16 = self.kernel.type_of(factors[0]).dtype() == DType::F16;
        // The instructions for `bf16` take integers.
        let element = format!("<{} x {}>", op.factor_lanes(), if is_f16 { "half" } else { "i16" });
        let [first, second] = factors
            .map(|factor| format!("{element} {}", self.assign(format!("bitcast {} to {element}", self.typed(factor)))));
        let (intrinsic, options): (_, &[&str]) = match (op, is_f16) {
            // No factor is broadcast or permuted.
            (MatrixOp::Mfma, true) => ("mfma.f32.16x16x16f16", &["i32 0"; 3]),
            (MatrixOp::Mfma, false) => ("mfma.f32.16x16x16bf16.1k", &["i32 0"; 3]),
            (MatrixOp::Wmma, true) => ("wmma.f32.16x16x16.f16.v8f32.v16f16", &[]),
            (MatrixOp::Wmma, false) => ("wmma.f32.16x16x16.bf16.v8f32.v16i16", &[]),
        };
        let (result, sum) = (self.type_of(sum), self.typed(sum));
        self.call(&result, &format!("amdgcn.{intrinsic}"), &[&[&*first, &second, &sum], options].concat())
    }
}
