//! The rules that emitters and the interpreter rely on.

use kernway_base::DType;

use crate::text::{Heading, Line};
use crate::{BinaryOp, DotOp, Error, Expr, Kernel, Result, Stmt, Type, UnaryOp, Value, Variable};

/// Checks types and lane counts, and that each value is defined once and used only after that, within its block.
///
/// Whether a variable is set before it is read depends on the path taken, so [`interpret`](crate::interpret) checks it.
pub fn verify(kernel: &Kernel) -> Result<()> {
    check_heading(kernel).map_err(|cause| invalid(kernel, Heading(kernel), cause))?;
    Verifier { kernel, states: vec![State::Undefined; kernel.values.len()], visible: Vec::new() }
        .block(&kernel.body, None)
}

/// The error is the cause alone; the caller adds the place.
type Checked<T = ()> = Result<T, String>;

macro_rules! require {
    ($condition:expr, $($cause:tt)*) => {
        if !$condition {
            return Err(format!($($cause)*));
        }
    };
}

fn invalid(kernel: &Kernel, statement: impl ToString, cause: String) -> Error {
    Error::Invalid { kernel: kernel.name.clone(), statement: statement.to_string(), cause }
}

fn check_heading(kernel: &Kernel) -> Checked {
    let is_plain = !kernel.name.is_empty() && kernel.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    require!(is_plain, "the name must be letters, digits and underscores");
    for map in &kernel.tensor_maps {
        check_gpu(kernel)?;
        require!(map.buffer < kernel.buffers, "a tensor map names buffer {} of {}", map.buffer, kernel.buffers);
        require!(matches!(map.element_bytes, 2 | 4), "a tensor map's elements must have 2 or 4 bytes");
    }
    kernel.variables.iter().try_for_each(|ty| check_type(*ty))
}

fn check_type(ty: Type) -> Checked {
    require!(ty.lanes() > 0, "there is no type {ty}");
    Ok(())
}

fn check_gpu(kernel: &Kernel) -> Checked {
    require!(kernel.threads > 0, "this needs a GPU kernel, which has threads");
    Ok(())
}

fn check_whole_groups(kernel: &Kernel, threads: usize) -> Checked {
    check_gpu(kernel)?;
    require!((kernel.threads as usize).is_multiple_of(threads), "this needs a multiple of {threads} threads");
    Ok(())
}

fn is_storage(ty: Type) -> bool {
    matches!(ty.dtype(), DType::F16 | DType::BF16)
}

/// PTX has no register for a byte, and 16-bit lanes go in pairs.
fn check_ptx_operand(ty: Type) -> Checked {
    let fits = match ty.dtype().size() {
        1 => false,
        2 => ty.lanes() == 1 || ty.lanes().is_multiple_of(2),
        _ => true,
    };
    require!(fits, "{ty} cannot be an operand of PTX");
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undefined,
    Visible,
    Ended,
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    states: Vec<State>,
    /// The values of the open blocks, in order of definition.
    visible: Vec<Value>,
}

impl Verifier<'_> {
    /// `index` is that of the loop whose body this is, and is already defined.
    fn block(&mut self, block: &[Stmt], index: Option<Value>) -> Result<()> {
        let outer = self.visible.len() - usize::from(index.is_some());
        for statement in block {
            self.statement(statement).map_err(|cause| invalid(self.kernel, Line(self.kernel, statement), cause))?;
            match statement {
                Stmt::For { index, body, .. } => self.block(body, Some(*index))?,
                Stmt::If { then, otherwise, .. } => {
                    self.block(then, None).and_then(|()| self.block(otherwise, None))?
                }
                _ => {}
            }
        }
        self.visible.drain(outer..).for_each(|value| self.states[value.0 as usize] = State::Ended);
        Ok(())
    }

    fn statement(&mut self, statement: &Stmt) -> Checked {
        match *statement {
            Stmt::Let(value, ref expr) => {
                self.expression(expr, self.declared(value)?)?;
                self.define(value)
            }
            Stmt::Set(variable, value) => self.expect(value, self.variable(variable)?),
            Stmt::Store { pointer, value, mask } => {
                self.expect(pointer, Type::Pointer)?;
                let lanes = self.number(value)?.lanes();
                mask.map_or(Ok(()), |mask| self.expect(mask, Type::vector(DType::Bool, lanes)))
            }
            Stmt::Prefetch { pointer, .. } => self.expect(pointer, Type::Pointer),
            Stmt::Barrier => check_gpu(self.kernel),
            Stmt::Ptx { ref updates, ref inputs, .. } => {
                check_gpu(self.kernel)?;
                updates.iter().try_for_each(|update| check_ptx_operand(self.variable(*update)?))?;
                inputs.iter().try_for_each(|input| check_ptx_operand(self.operand(*input)?))
            }
            Stmt::For { index, start, end, step, .. } => {
                require!(step > 0, "the step must be positive");
                self.expect(start, Type::INDEX)?;
                self.expect(end, Type::INDEX)?;
                self.define(index)?;
                self.expect(index, Type::INDEX)
            }
            Stmt::If { condition, .. } => self.expect(condition, Type::scalar(DType::Bool)),
        }
    }

    fn expression(&self, expr: &Expr, ty: Type) -> Checked {
        let gives = |result: Type| {
            require!(ty == result, "the result is {result}, not {ty}");
            Ok(())
        };
        match *expr {
            Expr::Buffer(position) => {
                require!(position < self.kernel.buffers, "the kernel has {} buffers", self.kernel.buffers);
                gives(Type::Pointer)
            }
            Expr::Scratch => gives(Type::Pointer),
            Expr::Symbol(_) | Expr::Task => gives(Type::INDEX),
            Expr::Thread => check_gpu(self.kernel).and_then(|()| gives(Type::INDEX)),
            Expr::TensorMap(position) => {
                let count = self.kernel.tensor_maps.len();
                require!((position as usize) < count, "the kernel has {count} tensor maps");
                gives(Type::Pointer)
            }
            Expr::Get(variable) => gives(self.variable(variable)?),
            Expr::Offset { pointer, index, scale } => {
                require!(matches!(scale, 1 | 2 | 4 | 8), "the scale must be the size of an element");
                self.expect(pointer, Type::Pointer)?;
                self.expect(index, Type::INDEX)?;
                gives(Type::Pointer)
            }
            Expr::Select { condition, then, otherwise } => {
                self.mask(condition, ty.lanes())?;
                self.expect_all(&[then, otherwise], ty)
            }
            _ if ty == Type::Pointer => Err("the result is a number, not ptr".into()),

            Expr::Constant(_) => Ok(()),
            Expr::LaneIndex => admit(ty, ty.dtype().is_int()),
            Expr::Unary(op, value) => {
                self.expect(value, ty)?;
                admit(ty, if op == UnaryOp::Not { ty.dtype() == DType::Bool } else { ty.dtype().is_float() })
            }
            Expr::Binary(op, left, right) => {
                let operands = self.number(left)?;
                self.expect(right, operands)?;
                admit(operands, takes(op, operands.dtype()))?;
                gives(if op.is_comparison() { Type::vector(DType::Bool, operands.lanes()) } else { operands })
            }
            Expr::MulAdd(a, b, c) => self.expect_all(&[a, b, c], ty).and_then(|()| admit(ty, ty.dtype().is_float())),
            Expr::Dot { op, sum, ref factors } => {
                require!(self.kernel.threads == 0, "this needs a CPU kernel, which has no threads");
                require!(!factors.is_empty(), "a dot product needs factors");
                self.expect(sum, ty)?;
                self.expect_all(factors.as_flattened(), Type::vector(DType::U32, ty.lanes()))?;
                admit(ty, ty.dtype() == if op == DotOp::Bf16 { DType::F32 } else { DType::I32 })
            }
            Expr::Swap { value, distance } => {
                let is_near = distance.is_power_of_two() && distance < 32;
                require!(is_near, "the distance must be a power of two below 32");
                check_whole_groups(self.kernel, 2 * distance as usize)?;
                self.expect(value, ty)?;
                admit(ty, ty.lanes() == 1 && matches!(ty.dtype(), DType::F32 | DType::I32))
            }
            Expr::Matrix { op, sum, factors } => {
                check_whole_groups(self.kernel, op.threads())?;
                let first = self.number(factors[0])?;
                require!(is_storage(first), "the factors must be f16 or bf16");
                self.expect_all(&factors, Type::vector(first.dtype(), op.factor_lanes()))?;
                self.expect(sum, ty)?;
                gives(Type::vector(DType::F32, op.sum_lanes()))
            }
            Expr::Cast(value) => {
                let from = self.number(value)?;
                if is_storage(ty) || (is_storage(from) && ty.dtype() != DType::F32) {
                    check_gpu(self.kernel)?;
                }
                gives(Type::vector(ty.dtype(), from.lanes()))
            }
            Expr::Reinterpret(value) => {
                let from = self.number(value)?;
                // In a register a `bool` is not a byte.
                let width = |ty: Type| (ty.dtype().size(), ty.dtype() == DType::Bool, ty.lanes());
                require!(width(from) == width(ty), "{from} and {ty} differ in size or lanes");
                Ok(())
            }
            Expr::Splat(value) => self.expect(value, Type::scalar(ty.dtype())),
            Expr::Vector(ref lanes) => {
                require!(lanes.len() == ty.lanes(), "{ty} has {} lanes, not {}", ty.lanes(), lanes.len());
                self.expect_all(lanes, Type::scalar(ty.dtype()))
            }
            Expr::Shuffle { source, ref lanes } => {
                let from = self.number(source)?;
                require!(lanes.len() == ty.lanes(), "{ty} has {} lanes, not {}", ty.lanes(), lanes.len());
                require!(lanes.iter().all(|lane| usize::from(*lane) < from.lanes()), "{from} has no such lane");
                gives(Type::vector(from.dtype(), lanes.len()))
            }
            Expr::Load { pointer, mask } => {
                self.expect(pointer, Type::Pointer)?;
                mask.map_or(Ok(()), |mask| self.mask(mask, ty.lanes()))
            }
            Expr::Gather { pointer, indices, mask } => {
                self.expect(pointer, Type::Pointer)?;
                self.expect(indices, Type::vector(DType::I64, ty.lanes()))?;
                self.expect(mask, Type::vector(DType::Bool, ty.lanes()))
            }
        }
    }

    fn define(&mut self, value: Value) -> Checked {
        self.declared(value)?;
        let state = &mut self.states[value.0 as usize];
        require!(*state == State::Undefined, "{value} is defined twice");
        *state = State::Visible;
        self.visible.push(value);
        Ok(())
    }

    fn declared(&self, value: Value) -> Checked<Type> {
        let ty = *self.kernel.values.get(value.0 as usize).ok_or_else(|| format!("{value} has no type"))?;
        check_type(ty).map(|()| ty)
    }

    fn operand(&self, value: Value) -> Checked<Type> {
        match self.states.get(value.0 as usize) {
            Some(State::Visible) => Ok(self.kernel.type_of(value)),
            Some(State::Ended) => Err(format!("{value} is used outside the block that defines it")),
            Some(State::Undefined) | None => Err(format!("{value} is used before it is defined")),
        }
    }

    fn variable(&self, variable: Variable) -> Checked<Type> {
        self.kernel.variables.get(variable.0 as usize).copied().ok_or_else(|| format!("{variable} is not declared"))
    }

    fn number(&self, value: Value) -> Checked<Type> {
        let ty = self.operand(value)?;
        require!(ty != Type::Pointer, "{value} is ptr, not a number");
        Ok(ty)
    }

    fn expect(&self, value: Value, expected: Type) -> Checked {
        let ty = self.operand(value)?;
        require!(ty == expected, "{value} is {ty}, not {expected}");
        Ok(())
    }

    fn expect_all(&self, values: &[Value], expected: Type) -> Checked {
        values.iter().try_for_each(|value| self.expect(*value, expected))
    }

    /// A `bool` for all the lanes at once, or one for each.
    fn mask(&self, mask: Value, lanes: usize) -> Checked {
        let lanes = if self.operand(mask)?.lanes() == 1 { 1 } else { lanes };
        self.expect(mask, Type::vector(DType::Bool, lanes))
    }
}

fn admit(ty: Type, admitted: bool) -> Checked {
    require!(admitted && !is_storage(ty), "the operation does not apply to {ty}");
    Ok(())
}

fn takes(op: BinaryOp, dtype: DType) -> bool {
    use BinaryOp::*;
    match op {
        Add | Sub | Mul | Div => dtype != DType::Bool,
        Rem | ShiftLeft | ShiftRight => dtype.is_int(),
        And | Or | Xor => !dtype.is_float(),
        Min | Max | Equal | Less | LessOrEqual => true,
    }
}
