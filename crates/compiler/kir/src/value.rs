//! Values of a kernel under construction, with Rust's operators. A scalar that meets a vector is splatted.

use std::ops;

use kernway_base::{DType, Dim};

use crate::{BinaryOp, Builder, Cache, DotOp, Expr, MatrixOp, Stmt, Type, UnaryOp, Value};

#[derive(Clone, Copy)]
pub struct Val<'b> {
    pub builder: &'b Builder,
    pub ty: Type,
    pub(crate) id: Value,
}

/// A value, or a literal that takes the element type of what it meets.
pub trait Operand<'b> {
    fn to_val(self, builder: &'b Builder, dtype: DType) -> Val<'b>;
}

impl<'b> Operand<'b> for Val<'b> {
    fn to_val(self, _: &'b Builder, _: DType) -> Val<'b> {
        self
    }
}

impl<'b> Operand<'b> for &Dim {
    fn to_val(self, builder: &'b Builder, dtype: DType) -> Val<'b> {
        builder.dim(self).cast(dtype)
    }
}

macro_rules! literals {
    ($($rust:ty),*) => {$(
        impl<'b> Operand<'b> for $rust {
            fn to_val(self, builder: &'b Builder, dtype: DType) -> Val<'b> {
                builder.number(Type::scalar(dtype), self as f64)
            }
        }
    )*};
}

literals!(i32, usize, f64);

impl<'b> Val<'b> {
    pub fn dtype(self) -> DType {
        self.ty.dtype()
    }

    pub fn lanes(self) -> usize {
        self.ty.lanes()
    }

    /// The value of a constant `i64` or `bool`.
    pub fn as_const(self) -> Option<i64> {
        self.bits().filter(|_| matches!(self.dtype(), DType::I64 | DType::Bool)).map(|bits| bits as i64)
    }

    /// The bits of a constant of any type.
    pub fn bits(self) -> Option<u64> {
        self.builder.constant_bits(self.id)
    }

    pub fn splat(self, lanes: usize) -> Val<'b> {
        if self.lanes() == lanes {
            return self;
        }
        self.builder.define(self.bits().map_or(Expr::Splat(self.id), Expr::Constant), Type::vector(self.dtype(), lanes))
    }

    pub fn unary(self, op: UnaryOp) -> Val<'b> {
        match self.as_const() {
            Some(truth) if op == UnaryOp::Not => self.builder.bits(self.ty, u64::from(truth == 0)),
            _ => self.builder.define(Expr::Unary(op, self.id), self.ty),
        }
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand<'b>) -> Val<'b> {
        let other = other.to_val(self.builder, self.dtype());
        let lanes = self.lanes().max(other.lanes());
        let ty = Type::vector(if op.is_comparison() { DType::Bool } else { self.dtype() }, lanes);
        match self.simplified(op, other) {
            Some(simpler) => simpler.splat(lanes),
            None => self.builder.define(Expr::Binary(op, self.splat(lanes).id, other.splat(lanes).id), ty),
        }
    }

    /// Folds index and mask arithmetic, so that templates need no separate path for sizes that are known.
    fn simplified(self, op: BinaryOp, other: Val<'b>) -> Option<Val<'b>> {
        use BinaryOp::*;
        let (b, is_bool) = (self.builder, self.dtype() == DType::Bool);
        Some(match (op, self.as_const(), other.as_const()) {
            (Add, Some(x), Some(y)) => b.int(x.wrapping_add(y)),
            (Sub, Some(x), Some(y)) => b.int(x.wrapping_sub(y)),
            (Mul, Some(x), Some(y)) => b.int(x.wrapping_mul(y)),
            (Div, Some(x), Some(y)) => b.int(x.checked_div(y)?),
            (Rem, Some(x), Some(y)) => b.int(x.checked_rem(y)?),
            (Min, Some(x), Some(y)) => b.int(x.min(y)),
            (Max, Some(x), Some(y)) => b.int(x.max(y)),
            (Equal, Some(x), Some(y)) => b.boolean(x == y),
            (Less, Some(x), Some(y)) => b.boolean(x < y),
            (LessOrEqual, Some(x), Some(y)) => b.boolean(x <= y),
            (Add | Sub | Or, _, Some(0)) | (Mul | Div, _, Some(1)) | (Mul | And, Some(0), _) => self,
            (Add | Or, Some(0), _) | (Mul, Some(1), _) | (Mul | And, _, Some(0)) => other,
            (And, _, Some(1)) | (Or, Some(1), _) if is_bool => self,
            (And, Some(1), _) | (Or, _, Some(1)) if is_bool => other,
            (Rem, _, Some(1)) => b.int(0),
            _ => return None,
        })
    }

    pub fn min(self, other: impl Operand<'b>) -> Val<'b> {
        self.binary(BinaryOp::Min, other)
    }

    pub fn max(self, other: impl Operand<'b>) -> Val<'b> {
        self.binary(BinaryOp::Max, other)
    }

    pub fn equals(self, other: impl Operand<'b>) -> Val<'b> {
        self.binary(BinaryOp::Equal, other)
    }

    pub fn less(self, other: impl Operand<'b>) -> Val<'b> {
        self.binary(BinaryOp::Less, other)
    }

    pub fn at_most(self, other: impl Operand<'b>) -> Val<'b> {
        self.binary(BinaryOp::LessOrEqual, other)
    }

    pub fn greater(self, other: impl Operand<'b>) -> Val<'b> {
        self.like(other).less(self)
    }

    /// Whether this index is in `0..extent`.
    pub fn within(self, extent: impl Operand<'b>) -> Val<'b> {
        let extent = self.like(extent);
        match (self.as_const(), extent.as_const()) {
            (Some(index), _) => self.builder.boolean(index >= 0) & self.less(extent),
            _ => self.reinterpret(DType::U64).less(extent.reinterpret(DType::U64)),
        }
    }

    /// `other` with this value's element type.
    pub fn like(self, other: impl Operand<'b>) -> Val<'b> {
        other.to_val(self.builder, self.dtype())
    }

    pub fn abs(self) -> Val<'b> {
        self.unary(UnaryOp::Abs)
    }

    /// `self * factor + addend`.
    pub fn mul_add(self, factor: impl Operand<'b>, addend: impl Operand<'b>) -> Val<'b> {
        let (factor, addend) = (self.like(factor), self.like(addend));
        let lanes = self.lanes().max(factor.lanes()).max(addend.lanes());
        let [a, b, c] = [self, factor, addend].map(|operand| operand.splat(lanes).id);
        self.builder.define(Expr::MulAdd(a, b, c), Type::vector(self.dtype(), lanes))
    }

    /// This sum, with the dot product of each pair of `factors` added.
    pub fn dot(self, op: DotOp, factors: &[[Val<'b>; 2]]) -> Val<'b> {
        let factors = factors.iter().map(|pair| pair.map(|factor| factor.splat(self.lanes()).id)).collect();
        self.builder.define(Expr::Dot { op, sum: self.id, factors }, self.ty)
    }

    /// This scalar as the thread has it whose number differs in the bit `distance`.
    pub fn swap(self, distance: usize) -> Val<'b> {
        self.builder.define(Expr::Swap { value: self.id, distance: distance as u32 }, self.ty)
    }

    /// This share of a sum, with the product of a wavefront's matrices added.
    pub fn add_matrices(self, op: MatrixOp, factors: [Val<'b>; 2]) -> Val<'b> {
        self.builder.define(Expr::Matrix { op, sum: self.id, factors: factors.map(|factor| factor.id) }, self.ty)
    }

    pub fn select(self, then: Val<'b>, otherwise: impl Operand<'b>) -> Val<'b> {
        let otherwise = then.like(otherwise);
        let lanes = self.lanes().max(then.lanes()).max(otherwise.lanes());
        let (then, otherwise) = (then.splat(lanes), otherwise.splat(lanes));
        match self.as_const() {
            Some(0) => otherwise,
            Some(_) => then,
            None => self
                .builder
                .define(Expr::Select { condition: self.id, then: then.id, otherwise: otherwise.id }, then.ty),
        }
    }

    pub fn cast(self, to: DType) -> Val<'b> {
        let ty = Type::vector(to, self.lanes());
        match self.as_const() {
            _ if to == self.dtype() => self,
            Some(truth) if to == DType::I64 => self.builder.bits(ty, truth as u64),
            _ => self.builder.define(Expr::Cast(self.id), ty),
        }
    }

    pub fn reinterpret(self, to: DType) -> Val<'b> {
        if to == self.dtype() && self.ty != Type::Pointer {
            return self;
        }
        self.builder.define(Expr::Reinterpret(self.id), Type::vector(to, self.lanes()))
    }

    pub fn shuffle(self, lanes: impl IntoIterator<Item = usize>) -> Val<'b> {
        let lanes: Vec<_> = lanes.into_iter().map(|lane| lane as u16).collect();
        let ty = Type::vector(self.dtype(), lanes.len());
        self.builder.define(Expr::Shuffle { source: self.id, lanes }, ty)
    }

    /// This pointer, moved by `index` elements of `dtype`.
    pub fn offset(self, index: impl Operand<'b>, dtype: DType) -> Val<'b> {
        let index = self.builder.index(index);
        if index.as_const() == Some(0) {
            return self;
        }
        self.builder
            .define(Expr::Offset { pointer: self.id, index: index.id, scale: dtype.size() as u8 }, Type::Pointer)
    }

    pub fn load(self, ty: Type, mask: Option<Val<'b>>) -> Val<'b> {
        match mask.filter(|mask| mask.as_const() != Some(1)) {
            Some(mask) if mask.as_const() == Some(0) => self.builder.bits(ty, 0),
            mask => self.builder.define(Expr::Load { pointer: self.id, mask: mask.map(|mask| mask.id) }, ty),
        }
    }

    pub fn gather(self, dtype: DType, indices: Val<'b>, mask: Val<'b>) -> Val<'b> {
        let lanes = indices.lanes().max(mask.lanes());
        let gather = Expr::Gather { pointer: self.id, indices: indices.splat(lanes).id, mask: mask.splat(lanes).id };
        self.builder.define(gather, Type::vector(dtype, lanes))
    }

    pub fn store(self, value: Val<'b>, mask: Option<Val<'b>>) {
        self.builder.push(Stmt::Store { pointer: self.id, value: value.id, mask: mask.map(|mask| mask.id) });
    }

    pub fn prefetch(self, into: Cache) {
        self.builder.push(Stmt::Prefetch { pointer: self.id, into });
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: Operand<'b>> ops::$name<T> for Val<'b> {
            type Output = Val<'b>;
            fn $method(self, other: T) -> Val<'b> {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or,
    BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight);

impl<'b> ops::Not for Val<'b> {
    type Output = Val<'b>;
    fn not(self) -> Val<'b> {
        self.unary(UnaryOp::Not)
    }
}

impl<'b> ops::Neg for Val<'b> {
    type Output = Val<'b>;
    fn neg(self) -> Val<'b> {
        if self.dtype().is_float() { self.unary(UnaryOp::Neg) } else { self.like(0) - self }
    }
}
