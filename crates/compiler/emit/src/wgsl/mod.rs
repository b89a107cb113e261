//! Prints a GPU kernel as the WGSL function `run_task`. Each lane of a vector is a scalar.
//!
//! What depends on the adapter is left to functions that the driver supplies: memory, `f64`, division and swaps between
//! threads. `docs/wgpu.md` lists them.

mod casts;
mod expression;
mod memory;

use std::collections::HashMap;
use std::fmt::Write;

use casts::register_type;
use kernway_kir::{Expr, Kernel, Stmt, Type, Value, Variable, verify};

use crate::c_family::facts::{Facts, any_statement};
use crate::{Error, Result};

pub(crate) fn print(kernel: &Kernel) -> Result<String> {
    verify(kernel).map_err(|cause| Error::bug(kernel, cause))?;
    check(kernel).map_err(|cause| Error::bug(kernel, cause))?;
    let mut printer = Printer {
        kernel,
        facts: Facts::of(kernel),
        text: format!("// {}\nfn run_task(task: u32, thread: u32) {{\n", kernel.name),
        depth: 1,
        lanes: vec![Vec::new(); kernel.values.len()],
        homes: HashMap::new(),
        is_read: vec![false; kernel.values.len()],
        names: 0,
    };
    for (variable, ty) in (0..).map(Variable).zip(&kernel.variables) {
        for register in printer.registers(variable) {
            printer.line(format!("var {register}: {};", register_type(ty.dtype())));
        }
    }
    printer.block(&kernel.body);
    Ok(printer.text + "}\n")
}

fn check(kernel: &Kernel) -> Result<(), &'static str> {
    let is_native = |statement: &Stmt| matches!(statement, Stmt::Ptx { .. } | Stmt::Let(_, Expr::Matrix { .. }));
    let selects_pointer = |statement: &Stmt| match statement {
        Stmt::Let(value, Expr::Select { .. }) => kernel.type_of(*value) == Type::Pointer,
        _ => false,
    };
    if kernel.threads == 0 {
        Err("a kernel without threads cannot be compiled for a GPU")
    } else if any_statement(&kernel.body, &is_native) || !kernel.tensor_maps.is_empty() || kernel.call.is_some() {
        Err("WGSL has no vendor's instructions, and calls no kernel in another language")
    } else if any_statement(&kernel.body, &selects_pointer) || kernel.variables.contains(&Type::Pointer) {
        Err("WGSL cannot choose between pointers")
    } else {
        Ok(())
    }
}

struct Printer<'k> {
    kernel: &'k Kernel,
    facts: Facts<'k>,
    text: String,
    depth: usize,
    /// The name of each lane of each value. A pointer's is that of its offset in bytes, as `u32`.
    lanes: Vec<Vec<String>>,
    /// What each pointer is into: `b0`, `b1` and so on, or `scratch`.
    homes: HashMap<Value, String>,
    /// Whether a value was read from a variable.
    is_read: Vec<bool>,
    names: usize,
}

impl Printer<'_> {
    fn block(&mut self, statements: &[Stmt]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    fn nested(&mut self, opening: String, statements: &[Stmt]) {
        self.line(opening);
        self.depth += 1;
        self.block(statements);
        self.depth -= 1;
    }

    fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Let(value, expr) => self.lanes[value.0 as usize] = self.expression(*value, expr),
            Stmt::Set(variable, value) => {
                for (lane, register) in self.registers(*variable).iter().enumerate() {
                    self.line(format!("{register} = {};", self.lane(*value, lane)));
                }
            }
            Stmt::Store { pointer, value, mask } => self.store(*pointer, *value, *mask),
            Stmt::Prefetch { .. } => {}
            Stmt::Barrier => self.line("workgroupBarrier();".into()),
            Stmt::Ptx { .. } => unreachable!("it was refused"),
            Stmt::For { index, start, end, step, body } => {
                self.open_loop(*index, [*start, *end], *step);
                self.block(body);
                self.depth -= 1;
                self.line("}".into());
            }
            Stmt::If { condition, then, otherwise } => {
                self.nested(format!("if {} {{", self.lane(*condition, 0)), then);
                if !otherwise.is_empty() {
                    self.nested("} else {".into(), otherwise);
                }
                self.line("}".into());
            }
        }
    }

    /// It counts in 32 bits where it can, which spares drivers' compilers the proof.
    fn open_loop(&mut self, index: Value, bounds: [Value; 2], step: i64) {
        let small = |bound| self.facts.constant(bound).filter(|bound| bound.max(&step.cast_unsigned()) < &(1 << 31));
        let [start, end, step] = match bounds.map(small) {
            [Some(start), Some(end)] => [start, end, step.cast_unsigned()].map(|number| format!("{number}u")),
            _ => [self.lane(bounds[0], 0).into(), self.lane(bounds[1], 0).into(), format!("{step}li")],
        };
        let counter = self.fresh_name();
        self.line(format!("for (var {counter} = {start}; {counter} < {end}; {counter} += {step}) {{"));
        self.depth += 1;
        self.lanes[index.0 as usize] = self.define([format!("i64({counter})")]);
    }

    fn registers(&self, variable: Variable) -> Vec<String> {
        let lanes = self.kernel.variables[variable.0 as usize].lanes();
        (0..lanes).map(|lane| format!("x{}_{lane}", variable.0)).collect()
    }

    /// A scalar speaks for every lane.
    fn lane(&self, value: Value, lane: usize) -> &str {
        match self.lanes[value.0 as usize].as_slice() {
            [all] => all,
            lanes => &lanes[lane],
        }
    }

    /// Names each expression. Equal ones share a name, by which a mask is later seen to be the same across lanes.
    ///
    /// Constants are named too: WGSL would work out an expression of literals at once, and refuse one that wraps.
    fn define(&mut self, expressions: impl IntoIterator<Item = String>) -> Vec<String> {
        let mut known = HashMap::new();
        let name = |expression| {
            let name = known.entry(expression).or_insert_with_key(|expression| {
                let name = self.fresh_name();
                self.line(format!("let {name} = {expression};"));
                name
            });
            name.clone()
        };
        expressions.into_iter().map(name).collect()
    }

    fn fresh_name(&mut self) -> String {
        self.names += 1;
        format!("t{}", self.names)
    }

    fn line(&mut self, line: String) {
        let _ = writeln!(self.text, "{:indent$}{line}", "", indent = 2 * self.depth);
    }
}
