//! Prints a kernel as LLVM IR that any LLVM from 15 on reads.

mod amd;
mod amd_memory;
mod dot;
mod expression;

use std::collections::BTreeSet;
use std::fmt::Write;

pub use amd::print_amd_ir;
use kernway_base::{CpuLevel, DType, Isa};
use kernway_kir::{Cache, Kernel, Stmt, Type, Value};

use crate::c_family::facts::Facts;
use crate::{Error, Result};

/// Masked-off scalar loads read from here instead. It covers the widest vector.
const ZEROS: &str = "@zeros = private unnamed_addr constant [512 x i8] zeroinitializer, align 64";

pub fn print_llvm_ir(kernel: &Kernel, level: CpuLevel) -> Result<String> {
    if kernel.threads > 0 {
        return Err(Error::bug(kernel, "a kernel with threads cannot be compiled for a CPU"));
    }
    let [text, declarations] = Printer::print(kernel, level.into(), None);
    let triple = crate::llvm::triple(level.into()).to_string_lossy();
    Ok(format!(
        "target triple = \"{triple}\"\n\n\
         define void @{}(ptr noalias %arguments, ptr noalias align 64 %scratch, i64 %task) #0 {{\n\
         entry:\n{text}  ret void\n}}\n\n{declarations}\n\n\
         attributes #0 = {{ nounwind \"no-builtins\" \"no-jump-tables\"=\"true\" \"prefer-vector-width\"=\"512\" \
         \"min-legal-vector-width\"=\"512\" }}\n!0 = !{{}}\n",
        kernel.name
    ))
}

struct Printer<'k> {
    kernel: &'k Kernel,
    isa: Isa,
    /// Only for AMD's GPUs, where pointers have address spaces and alignment decides what is one access.
    facts: Option<Facts<'k>>,
    text: String,
    /// How each value is written: a register, or a constant in place.
    spellings: Vec<String>,
    declarations: BTreeSet<String>,
    names: usize,
}

impl<'k> Printer<'k> {
    /// The function's body, and what it needs declared.
    fn print(kernel: &'k Kernel, isa: Isa, facts: Option<Facts<'k>>) -> [String; 2] {
        let spellings = (0..kernel.values.len()).map(|value| format!("%v{value}")).collect();
        let mut printer =
            Printer { kernel, isa, facts, text: String::new(), spellings, declarations: BTreeSet::new(), names: 0 };
        for (variable, &ty) in (0..).zip(&kernel.variables) {
            let space = if printer.is_amd() { ", addrspace(5)" } else { "" };
            printer.line(format!("%x{variable} = alloca {}{space}", type_name(ty)));
        }
        printer.block(&kernel.body);
        [printer.text, Vec::from_iter(printer.declarations).join("\n")]
    }

    fn is_amd(&self) -> bool {
        self.facts.is_some()
    }

    fn level(&self) -> CpuLevel {
        let Isa::Cpu(level) = self.isa else { unreachable!("only a CPU's kernel has this") };
        level
    }

    fn block(&mut self, statements: &[Stmt]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Stmt) {
        if self.amd_statement(statement) {
            return;
        }
        match statement {
            Stmt::Let(value, expr) => {
                self.spellings[value.0 as usize] = self.expression(expr, self.kernel.type_of(*value))
            }
            Stmt::Set(variable, value) => self.line(format!("store {}, ptr %x{}", self.typed(*value), variable.0)),
            Stmt::Store { pointer, value, mask } => self.store(*pointer, *value, *mask),
            Stmt::Prefetch { pointer, into } => {
                let locality = if *into == Cache::L1 { "i32 3" } else { "i32 2" };
                self.call("void", "prefetch.p0", &[&self.typed(*pointer), "i32 0", locality, "i32 1"]);
            }
            Stmt::Barrier | Stmt::Ptx { .. } => unreachable!("a valid kernel without threads has none"),
            Stmt::For { index, start, end, step, body } => {
                let [head, first, latch, exit] = ["loop", "first", "latch", "exit"].map(|role| self.label(role));
                let [index, start, end] = [index, start, end].map(|value| self.spelled(*value).to_owned());
                let runs = self.assign(format!("icmp slt i64 {start}, {end}"));
                self.line(format!("br i1 {runs}, label %{first}, label %{exit}"));
                self.start(&first);
                self.jump_into(&head);
                self.line(format!("{index} = phi i64 [{start}, %{first}], [{index}.next, %{latch}]"));
                self.block(body);
                self.jump_into(&latch);
                self.line(format!("{index}.next = add nsw i64 {index}, {step}"));
                let again = self.assign(format!("icmp slt i64 {index}.next, {end}"));
                let advice = if self.is_amd() { amd::NOT_UNROLLED } else { "" };
                self.line(format!("br i1 {again}, label %{head}, label %{exit}{advice}"));
                self.start(&exit);
            }
            Stmt::If { condition, then, otherwise } => {
                let [yes, no, join] = ["then", "else", "join"].map(|role| self.label(role));
                self.line(format!("br {}, label %{yes}, label %{no}", self.typed(*condition)));
                self.start(&yes);
                self.block(then);
                self.line(format!("br label %{join}"));
                self.start(&no);
                self.block(otherwise);
                self.jump_into(&join);
            }
        }
    }

    fn store(&mut self, pointer: Value, value: Value, mask: Option<Value>) {
        let ty = self.kernel.type_of(value);
        let (stored, align, value) = (memory_type(ty), ty.dtype().size(), self.as_stored(value));
        let plain = format!("store {value}, {}, align {align}", self.typed(pointer));
        match mask {
            None => self.line(plain),
            Some(mask) if ty.lanes() == 1 => {
                let [yes, join] = ["store", "join"].map(|role| self.label(role));
                self.line(format!("br {}, label %{yes}, label %{join}", self.typed(mask)));
                self.start(&yes);
                self.line(plain);
                self.jump_into(&join);
            }
            Some(mask) => {
                let arguments = [&*value, &self.typed(pointer), &format!("i32 {align}"), &self.typed(mask)];
                self.call("void", &format!("masked.store.{}.p0", suffix(stored)), &arguments);
            }
        }
    }

    /// `value` with its type in memory before it.
    fn as_stored(&mut self, value: Value) -> String {
        let (ty, typed) = (self.kernel.type_of(value), self.typed(value));
        let stored = type_name(memory_type(ty));
        if ty.dtype() == DType::Bool {
            format!("{stored} {}", self.assign(format!("zext {typed} to {stored}")))
        } else {
            typed
        }
    }

    /// Calls and declares an intrinsic. Each argument is a type, a space and a value.
    fn call(&mut self, result: &str, intrinsic: &str, arguments: &[&str]) -> String {
        let type_of = |argument: &&str| {
            let end =
                if argument.starts_with('<') { argument.find('>').map(|end| end + 1) } else { argument.find(' ') };
            argument[..end.unwrap_or(0)].to_owned()
        };
        let types: Vec<_> = arguments.iter().map(type_of).collect();
        self.declarations.insert(format!("declare {result} @llvm.{intrinsic}({})", types.join(", ")));
        let call = format!("call {result} @llvm.{intrinsic}({})", arguments.join(", "));
        if result != "void" {
            return self.assign(call);
        }
        self.line(call);
        String::new()
    }

    fn assign(&mut self, instruction: String) -> String {
        let register = format!("%{}", self.label("t"));
        self.line(format!("{register} = {instruction}"));
        register
    }

    fn label(&mut self, role: &str) -> String {
        self.names += 1;
        format!("{role}{}", self.names)
    }

    fn jump_into(&mut self, label: &str) {
        self.line(format!("br label %{label}"));
        self.start(label);
    }

    fn start(&mut self, label: &str) {
        let _ = writeln!(self.text, "{label}:");
    }

    fn line(&mut self, instruction: String) {
        let _ = writeln!(self.text, "  {instruction}");
    }

    fn spelled(&self, value: Value) -> &str {
        &self.spellings[value.0 as usize]
    }

    fn typed(&self, value: Value) -> String {
        format!("{} {}", self.type_of(value), self.spelled(value))
    }

    fn type_of(&self, value: Value) -> String {
        match (&self.facts, self.kernel.type_of(value)) {
            (Some(facts), Type::Pointer) => amd::pointer_type(facts.value(value)).into(),
            (_, ty) => type_name(ty),
        }
    }
}

fn element_name(dtype: DType) -> String {
    match dtype {
        DType::Bool => "i1".into(),
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        integer => format!("i{}", integer.size() * 8),
    }
}

fn type_name(ty: Type) -> String {
    match ty {
        Type::Pointer => "ptr".into(),
        Type::Number { dtype, lanes: 1 } => element_name(dtype),
        Type::Number { dtype, lanes } => format!("<{lanes} x {}>", element_name(dtype)),
    }
}

/// How a type is spelled in an intrinsic's name.
fn suffix(ty: Type) -> String {
    let is_float = matches!(ty.dtype(), DType::F32 | DType::F64);
    let element = if is_float { ty.dtype().name().to_owned() } else { element_name(ty.dtype()) };
    if ty.lanes() == 1 { element } else { format!("v{}{element}", ty.lanes()) }
}

fn memory_type(ty: Type) -> Type {
    if ty.dtype() == DType::Bool { Type::vector(DType::U8, ty.lanes()) } else { ty }
}
