//! Prints a GPU kernel as CUDA or OpenCL C that needs no header. Each lane of a vector is a C scalar.

mod dialect;
mod expression;
pub(crate) mod facts;
mod foreign;
mod frame;
mod lanes;
mod memory;

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use dialect::Dialect;
use facts::{Fact, Facts, Origins, any_statement};
use frame::{Helper, STAMP, WAIT};
use kernway_base::GpuLevel;
use kernway_kir::{Expr, Kernel, Stmt, Type, Value, Variable, verify};
use lanes::{is_paired, type_name};

use crate::{Error, Result};

/// PTX that only computes its results, and so may be moved or dropped.
const PURE_PTX: [&str; 3] = ["mma.", "ex2.", "rcp."];

/// The source of `kernel`, for a plan that has this many free dimensions.
pub fn print_source(kernel: &Kernel, level: GpuLevel, symbols: usize) -> Result<String> {
    verify(kernel).map_err(|cause| Error::bug(kernel, cause))?;
    let mut printer = Printer {
        kernel,
        dialect: Dialect::of(level),
        facts: Facts::of(kernel),
        text: String::new(),
        depth: 1,
        lanes: vec![Vec::new(); kernel.values.len()],
        words: HashMap::new(),
        helpers: BTreeSet::new(),
        held_stores: Vec::new(),
        loaded_bytes: 0,
        names: 0,
    };
    printer.check(symbols).map_err(|cause| Error::bug(kernel, cause))?;
    printer.declare_variables();
    printer.block(&kernel.body);
    if let Some(call) = &kernel.call {
        return printer.frame_call(call, symbols);
    }
    Ok(printer.frame(symbols, starts_early(level)))
}

/// Whether kernels for this level wait for the kernel before them by themselves.
pub(crate) fn starts_early(level: GpuLevel) -> bool {
    matches!(level, GpuLevel::Cuda(90..))
}

struct Printer<'k> {
    kernel: &'k Kernel,
    dialect: &'static Dialect,
    facts: Facts<'k>,
    text: String,
    depth: usize,
    /// How each lane of each value is written: an expression without effects that binds as tightly as a cast.
    lanes: Vec<Vec<String>>,
    /// The word that holds a pair of 16-bit lanes, where one does.
    words: HashMap<[String; 2], String>,
    helpers: BTreeSet<Helper>,
    /// Stores to buffer 0 that wait for the loads after them.
    held_stores: Vec<String>,
    /// Since stores were last released.
    loaded_bytes: usize,
    names: usize,
}

impl Printer<'_> {
    fn check(&self, symbols: usize) -> Result<(), &'static str> {
        let Kernel { body, threads, tensor_maps, variables, .. } = self.kernel;
        let lacks_symbol =
            |statement: &Stmt| matches!(statement, Stmt::Let(_, Expr::Symbol(symbol)) if *symbol as usize >= symbols);
        let updates_pointer = |statement: &Stmt| match statement {
            Stmt::Ptx { updates, .. } => updates.iter().any(|update| variables[update.0 as usize] == Type::Pointer),
            _ => false,
        };
        if *threads == 0 {
            Err("a kernel without threads cannot be compiled for a GPU")
        } else if !self.dialect.has_ptx && (facts::has_ptx(self.kernel, "") || !tensor_maps.is_empty()) {
            Err("only CUDA has PTX and tensor maps")
        } else if any_statement(body, &|statement| {
            matches!(statement, Stmt::Let(_, Expr::Swap { .. } | Expr::Matrix { .. }))
        }) {
            Err("the C family has no swaps or matrix instructions but those in PTX")
        } else if any_statement(body, &lacks_symbol) {
            Err("it reads a free dimension that the plan lacks")
        } else if any_statement(body, &updates_pointer) {
            Err("PTX updates a pointer, whose address space is then unknown")
        } else if self.facts.mixes_address_spaces() {
            Err("a pointer may be into either scratch memory or a buffer")
        } else {
            Ok(())
        }
    }

    fn declare_variables(&mut self) {
        for (variable, &ty) in (0..).map(Variable).zip(&self.kernel.variables) {
            let name = self.register_type(ty, self.facts.variable(variable));
            self.line(format!("{name} {};", self.registers(variable).join(", ")));
        }
    }

    fn block(&mut self, statements: &[Stmt]) {
        statements.iter().for_each(|statement| self.statement(statement));
        self.release_stores();
    }

    fn nested(&mut self, opening: String, statements: &[Stmt]) {
        self.line(opening);
        self.depth += 1;
        self.block(statements);
        self.depth -= 1;
    }

    fn statement(&mut self, statement: &Stmt) {
        if matches!(statement, Stmt::Barrier | Stmt::For { .. } | Stmt::If { .. }) {
            self.release_stores();
        }
        match statement {
            Stmt::Let(value, expr) => self.lanes[value.0 as usize] = self.expression(*value, expr),
            Stmt::Set(variable, value) => {
                for (register, part) in self.registers(*variable).iter().zip(self.parts(*value)) {
                    self.line(format!("{register} = {part};"));
                }
            }
            Stmt::Store { pointer, value, mask } => self.store(*pointer, *value, *mask),
            Stmt::Prefetch { .. } => {}
            Stmt::Barrier => self.line(self.dialect.barrier.into()),
            Stmt::Ptx { text, updates, inputs } => self.ptx(text, updates, inputs),
            Stmt::For { index, start, end, step, body } => {
                // Such loops are pipelines, whose depth and registers the template has already budgeted.
                if any_statement(body, &|statement| matches!(statement, Stmt::Ptx { .. } | Stmt::Barrier)) {
                    self.line("#pragma unroll 1".into());
                }
                self.lanes[index.0 as usize] = vec![index.to_string()];
                let (start, end) = (self.lane(*start, 0), self.lane(*end, 0));
                self.nested(format!("for (i64 {index} = {start}; {index} < {end}; {index} += {step}) {{"), body);
                self.line("}".into());
            }
            Stmt::If { condition, then, otherwise } => {
                self.nested(format!("if ({}) {{", self.lane(*condition, 0)), then);
                if !otherwise.is_empty() {
                    self.nested("} else {".into(), otherwise);
                }
                self.line("}".into());
            }
        }
    }

    fn ptx(&mut self, text: &str, updates: &[Variable], inputs: &[Value]) {
        let updates = updates.iter().flat_map(|&update| {
            let constraint = constraint(self.kernel.variables[update.0 as usize]);
            self.registers(update).into_iter().map(move |register| format!("\"+{constraint}\"({register})"))
        });
        let inputs = inputs.iter().flat_map(|&input| {
            if self.facts.value(input).origins == Origins::SCRATCH {
                return vec![format!("\"r\"((u32)__cvta_generic_to_shared({}))", self.lane(input, 0))];
            }
            let constraint = constraint(self.kernel.type_of(input));
            self.parts(input).iter().map(|part| format!("\"{constraint}\"({part})")).collect()
        });
        let operands = format!("{} : {}", Vec::from_iter(updates).join(", "), Vec::from_iter(inputs).join(", "));
        let quoted = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        if PURE_PTX.iter().any(|start| text.starts_with(start)) {
            self.line(format!("asm(\"{quoted}\" : {operands});"));
        } else {
            self.release_stores();
            self.line(format!("asm volatile(\"{quoted}\" : {operands} : \"memory\");"));
        }
        if text == WAIT {
            self.line(STAMP.into());
        }
    }

    /// The C variables that make up a variable: one for each of its [parts](Printer::parts).
    fn registers(&self, variable: Variable) -> Vec<String> {
        let ty = self.kernel.variables[variable.0 as usize];
        let count = if is_paired(ty) { ty.lanes() / 2 } else { ty.lanes() };
        (0..count).map(|part| format!("{variable}_{part}")).collect()
    }

    fn register_type(&self, ty: Type, fact: Fact) -> &'static str {
        match ty {
            Type::Pointer if fact.origins == Origins::SCRATCH => "SharedPointer",
            Type::Pointer => "GlobalPointer",
            _ if is_paired(ty) => "u32",
            _ => type_name(ty.dtype()),
        }
    }

    fn fresh_name(&mut self) -> String {
        self.names += 1;
        format!("t{}", self.names)
    }

    fn line(&mut self, line: String) {
        let _ = writeln!(self.text, "{:indent$}{line}", "", indent = 2 * self.depth);
    }
}

fn constraint(ty: Type) -> char {
    match (ty.dtype().size(), ty.dtype().is_float()) {
        (8, true) => 'd',
        (8, false) => 'l',
        (4, true) => 'f',
        (2, _) if !is_paired(ty) => 'h',
        _ => 'r',
    }
}
