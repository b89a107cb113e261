//! What can be proved of each value before it is printed: where a pointer points, and how well it is aligned.

use std::ops::Range;

use kernway_base::DType;
use kernway_kir::{BinaryOp, Expr, Kernel, Stmt, Type, Value, Variable};

/// Buffers, scratch memory and tensor maps start on 64 bytes.
const START_ZEROS: u32 = 6;

/// A set of the places that a pointer may have come from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Origins(u8);

impl Origins {
    const NONE: Origins = Origins(0);
    /// Buffer 0.
    pub(crate) const RESULT: Origins = Origins(1);
    const OTHER_GLOBAL: Origins = Origins(2);
    pub(crate) const SCRATCH: Origins = Origins(4);

    pub(crate) fn includes(self, other: Origins) -> bool {
        self.0 & other.0 != 0
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Fact {
    /// Every lane, or a pointer's address, is a multiple of two to this power.
    pub zeros: u32,
    pub origins: Origins,
}

impl Fact {
    /// True of a variable that has not been set, and so the start from which facts are weakened.
    const UNSET: Fact = Fact::multiple(u64::BITS);

    const fn multiple(zeros: u32) -> Fact {
        Fact { zeros, origins: Origins::NONE }
    }

    fn either(self, other: Fact) -> Fact {
        Fact { zeros: self.zeros.min(other.zeros), origins: Origins(self.origins.0 | other.origins.0) }
    }
}

pub(crate) struct Facts<'k> {
    kernel: &'k Kernel,
    definitions: Vec<Option<&'k Expr>>,
    values: Vec<Fact>,
    variables: Vec<Fact>,
}

impl<'k> Facts<'k> {
    pub(crate) fn of(kernel: &'k Kernel) -> Facts<'k> {
        let mut facts = Facts {
            kernel,
            definitions: vec![None; kernel.values.len()],
            values: vec![Fact::UNSET; kernel.values.len()],
            variables: vec![Fact::UNSET; kernel.variables.len()],
        };
        // A loop carries a variable back to reads that were already seen. Facts only weaken, so this ends.
        loop {
            let before = facts.variables.clone();
            facts.block(&kernel.body);
            if facts.variables == before {
                return facts;
            }
        }
    }

    pub(crate) fn value(&self, value: Value) -> Fact {
        self.values[value.0 as usize]
    }

    pub(crate) fn variable(&self, variable: Variable) -> Fact {
        self.variables[variable.0 as usize]
    }

    /// Whether some pointer is into scratch memory on one path and into a buffer on another.
    pub(crate) fn mixes_address_spaces(&self) -> bool {
        let mut origins = self.values.iter().chain(&self.variables).map(|fact| fact.origins);
        origins.any(|origins| origins.includes(Origins::SCRATCH) && origins != Origins::SCRATCH)
    }

    pub(crate) fn constant(&self, value: Value) -> Option<u64> {
        match *self.definitions[value.0 as usize]? {
            Expr::Constant(bits) => Some(bits),
            Expr::Splat(source) => self.constant(source),
            Expr::Reinterpret(source) if self.kernel.type_of(source).dtype().size() == 8 => self.constant(source),
            _ => None,
        }
    }

    pub(crate) fn definition(&self, value: Value) -> Option<&'k Expr> {
        self.definitions[value.0 as usize]
    }

    /// The lanes that each instruction moves: a single one, or up to 16 aligned bytes under one `condition`.
    pub(crate) fn accesses<'c>(
        &self,
        pointer: Value,
        ty: Type,
        condition: impl Fn(usize) -> &'c str,
    ) -> Vec<Range<usize>> {
        let (size, alignment) = (ty.dtype().size(), 1 << self.zeros(pointer).min(4));
        let (mut accesses, mut first) = (Vec::new(), 0);
        while first < ty.lanes() {
            let fits = |bytes: usize| {
                let end = first + bytes / size;
                let is_aligned = bytes <= alignment && (first * size).is_multiple_of(bytes);
                is_aligned && end <= ty.lanes() && (first..end).all(|lane| condition(lane) == condition(first))
            };
            let end = first + [16, 8, 4].into_iter().find(|&bytes| bytes > size && fits(bytes)).unwrap_or(size) / size;
            accesses.push(first..end);
            first = end;
        }
        accesses
    }

    fn block(&mut self, block: &'k [Stmt]) {
        for statement in block {
            match statement {
                Stmt::Let(value, expr) => {
                    let ty = self.kernel.type_of(*value);
                    let is_tracked = ty == Type::Pointer || ty.dtype().is_int();
                    self.definitions[value.0 as usize] = Some(expr);
                    self.values[value.0 as usize] = if is_tracked { self.expression(expr) } else { Fact::multiple(0) };
                }
                Stmt::Set(variable, value) => self.weaken(*variable, self.value(*value)),
                Stmt::Ptx { updates, .. } => updates.iter().for_each(|update| self.weaken(*update, Fact::multiple(0))),
                Stmt::For { index, start, step, body, .. } => {
                    self.values[index.0 as usize] = Fact::multiple(self.zeros(*start).min(step.trailing_zeros()));
                    self.block(body);
                }
                Stmt::If { then, otherwise, .. } => {
                    self.block(then);
                    self.block(otherwise);
                }
                Stmt::Store { .. } | Stmt::Prefetch { .. } | Stmt::Barrier => {}
            }
        }
    }

    fn weaken(&mut self, variable: Variable, fact: Fact) {
        self.variables[variable.0 as usize] = self.variable(variable).either(fact);
    }

    fn expression(&self, expr: &Expr) -> Fact {
        let start = |origins| Fact { zeros: START_ZEROS, origins };
        match *expr {
            Expr::Buffer(0) => start(Origins::RESULT),
            Expr::Buffer(_) | Expr::TensorMap(_) => start(Origins::OTHER_GLOBAL),
            Expr::Scratch => start(Origins::SCRATCH),
            Expr::Constant(bits) => Fact::multiple(bits.trailing_zeros()),
            Expr::Get(variable) => self.variable(variable),
            Expr::Binary(op, left, right) => Fact::multiple(self.binary(op, left, right).min(u64::BITS)),
            Expr::Select { then, otherwise, .. } => self.value(then).either(self.value(otherwise)),
            Expr::Cast(source) | Expr::Reinterpret(source) | Expr::Splat(source) | Expr::Shuffle { source, .. } => {
                Fact::multiple(self.zeros(source))
            }
            Expr::Vector(ref lanes) => lanes.iter().fold(Fact::UNSET, |fact, lane| fact.either(self.value(*lane))),
            Expr::Offset { pointer, index, scale } => {
                self.value(pointer).either(Fact::multiple(self.zeros(index) + scale.trailing_zeros()))
            }
            _ => Fact::multiple(0),
        }
    }

    fn binary(&self, op: BinaryOp, left: Value, right: Value) -> u32 {
        use BinaryOp::*;
        let (a, b) = (self.zeros(left), self.zeros(right));
        let shift = self.constant(right).filter(|shift| *shift < 64).map(|shift| shift as u32);
        match op {
            Sub => match self.definitions[right.0 as usize] {
                // `x - x % n` is how templates round down.
                Some(&Expr::Binary(Rem, dividend, divisor)) if dividend == left => self.zeros(divisor),
                _ => a.min(b),
            },
            Add | Rem | Min | Max | Or | Xor => a.min(b),
            Mul => a + b,
            And => a.max(b),
            ShiftLeft => a + shift.unwrap_or(0),
            ShiftRight => shift.map_or(0, |shift| a.saturating_sub(shift)),
            Div if self.constant(right).is_some_and(u64::is_power_of_two) => a.saturating_sub(b),
            Div | Equal | Less | LessOrEqual => 0,
        }
    }

    fn zeros(&self, value: Value) -> u32 {
        self.value(value).zeros
    }
}

/// Whether `test` holds for a statement at any depth.
pub(crate) fn any_statement(block: &[Stmt], test: &impl Fn(&Stmt) -> bool) -> bool {
    block.iter().any(|statement| match statement {
        Stmt::For { body, .. } => any_statement(body, test),
        Stmt::If { then, otherwise, .. } => any_statement(then, test) || any_statement(otherwise, test),
        _ => test(statement),
    })
}

pub(crate) fn has_ptx(kernel: &Kernel, part: &str) -> bool {
    any_statement(&kernel.body, &|statement| matches!(statement, Stmt::Ptx { text, .. } if text.contains(part)))
}

pub(crate) fn uses(kernel: &Kernel, dtype: DType) -> bool {
    kernel.values.iter().chain(&kernel.variables).any(|ty| ty.dtype() == dtype)
}
