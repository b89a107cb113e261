//! Arithmetic, lane by lane.
//!
//! Vulkan and Metal let their compilers regroup sums and assume that no NaN occurs. The elementary functions survive
//! neither, so results pass through `exact`, which hides them, and comparisons look at the bits.

use kernway_base::DType::{self, Bool, F32, F64, I64, U32, U64};
use kernway_kir::{BinaryOp, Expr, UnaryOp, Value};

use super::Printer;
use super::casts::{bits_of, cast, constant, with_bits, wrapped};

impl Printer<'_> {
    /// Prints what computes `expr`, and returns the names of its lanes.
    pub(super) fn expression(&mut self, value: Value, expr: &Expr) -> Vec<String> {
        let ty = self.kernel.type_of(value);
        let (dtype, lanes) = (ty.dtype(), 0..ty.lanes());
        let computed: Vec<String> = match *expr {
            Expr::Buffer(position) => self.point(value, format!("b{position}"), "0u".into()),
            Expr::Scratch => self.point(value, "scratch".into(), "0u".into()),
            Expr::Offset { pointer, index, scale } => {
                self.point(value, self.homes[&pointer].clone(), self.moved(pointer, self.lane(index, 0), scale.into()))
            }
            Expr::Constant(bits) if dtype == Bool => return vec![constant(bits, dtype); ty.lanes()],
            Expr::Unary(UnaryOp::Pin, source) | Expr::Splat(source) => return self.pick(source, lanes),
            Expr::Vector(ref sources) => return sources.iter().map(|source| self.lane(*source, 0).into()).collect(),
            Expr::Shuffle { source, ref lanes } => return self.pick(source, lanes.iter().map(|&lane| lane.into())),
            Expr::Load { pointer, mask } => self.load(pointer, mask, ty),
            Expr::Gather { pointer, indices, mask } => self.gather(pointer, indices, mask, ty),
            Expr::Symbol(symbol) => vec![format!("arguments.s{symbol}")],
            Expr::Task => vec!["i64(task)".into()],
            Expr::Thread => vec!["i64(thread)".into()],
            Expr::Constant(bits) => vec![constant(bits, dtype); ty.lanes()],
            Expr::LaneIndex => lanes.map(|lane| constant(lane as u64, dtype)).collect(),
            Expr::Get(variable) => {
                self.is_read[value.0 as usize] = true;
                self.registers(variable)
            }
            Expr::Reinterpret(source) => {
                lanes.map(|lane| with_bits(&bits_of(self.lane(source, lane), self.dtype(source)), dtype)).collect()
            }
            Expr::Cast(source) => lanes.map(|lane| cast(self.lane(source, lane), self.dtype(source), dtype)).collect(),
            Expr::Select { condition, then, otherwise } => {
                lanes.map(|lane| format!("select({})", self.listed([otherwise, then, condition], lane))).collect()
            }
            Expr::Unary(op, source) => lanes.map(|lane| unary(op, self.lane(source, lane), dtype)).collect(),
            Expr::Binary(op, left, right) => lanes.map(|lane| self.binary(op, left, right, lane)).collect(),
            Expr::MulAdd(a, b, c) => lanes.map(|lane| self.mul_add([a, b, c], lane)).collect(),
            Expr::Swap { value, distance } => {
                vec![with_bits(&format!("swap_{distance}({}, thread)", bits_of(self.lane(value, 0), dtype)), dtype)]
            }
            Expr::Dot { .. } | Expr::Matrix { .. } | Expr::TensorMap(_) => unreachable!("it was refused"),
        };
        self.define(computed)
    }

    fn dtype(&self, value: Value) -> DType {
        self.kernel.type_of(value).dtype()
    }

    fn pick(&self, source: Value, lanes: impl Iterator<Item = usize>) -> Vec<String> {
        lanes.map(|lane| self.lane(source, lane).into()).collect()
    }

    fn listed(&self, operands: [Value; 3], lane: usize) -> String {
        operands.map(|operand| self.lane(operand, lane)).join(", ")
    }

    fn mul_add(&self, operands @ [.., addend]: [Value; 3], lane: usize) -> String {
        let listed = self.listed(operands, lane);
        match self.dtype(addend) {
            F64 => format!("mul_add_f64({listed})"),
            // A running sum may be regrouped, and is where a product spends its time.
            _ if self.is_read[addend.0 as usize] => format!("fma({listed})"),
            _ => format!("exact(fma({listed}))"),
        }
    }

    fn binary(&self, op: BinaryOp, left: Value, right: Value, lane: usize) -> String {
        let (dtype, [a, b]) = (self.dtype(left), [left, right].map(|operand| self.lane(operand, lane)));
        match (dtype, op, self.facts.constant(right)) {
            (F32 | F64, ..) => on_floats(op, a, b, dtype),
            (Bool, ..) => on_truths(op, a, b),
            (U32 | U64, BinaryOp::Div, Some(known)) if known.is_power_of_two() => format!("{a} >> {}u", known.ilog2()),
            (I64 | U64, BinaryOp::Div, _) => format!("quotient_{dtype}({a}, {b})"),
            (I64 | U64, BinaryOp::Rem, _) => format!("{a} - quotient_{dtype}({a}, {b}) * {b}"),
            _ => on_integers(op, a, b, dtype),
        }
    }
}

fn unary(op: UnaryOp, x: &str, dtype: DType) -> String {
    let name = match op {
        UnaryOp::Not => return format!("!{x}"),
        UnaryOp::Pin => return x.into(),
        UnaryOp::Neg => "negate",
        UnaryOp::Abs => "abs",
        UnaryOp::Sqrt => "sqrt",
        UnaryOp::Floor => "floor",
        UnaryOp::Round => "round",
    };
    format!("{name}_{dtype}({x})")
}

fn on_floats(op: BinaryOp, a: &str, b: &str, dtype: DType) -> String {
    use BinaryOp::*;
    let name = match op {
        Min => return format!("select({b}, {a}, less_{dtype}({a}, {b}))"),
        Max => return format!("select({b}, {a}, less_{dtype}({b}, {a}))"),
        Add => "add",
        Sub => "subtract",
        Mul => "multiply",
        Div => "divide",
        Equal => "equal",
        Less => "less",
        LessOrEqual => "at_most",
        Rem | And | Or | Xor | ShiftLeft | ShiftRight => unreachable!("a valid kernel has none on floats"),
    };
    format!("{name}_{dtype}({a}, {b})")
}

fn on_truths(op: BinaryOp, a: &str, b: &str) -> String {
    use BinaryOp::*;
    match op {
        And | Min => format!("{a} & {b}"),
        Or | Max => format!("{a} | {b}"),
        Xor => format!("{a} != {b}"),
        Equal => format!("{a} == {b}"),
        Less => format!("!{a} & {b}"),
        LessOrEqual => format!("!{a} | {b}"),
        Add | Sub | Mul | Div | Rem | ShiftLeft | ShiftRight => unreachable!("a valid kernel has none on bool"),
    }
}

fn on_integers(op: BinaryOp, a: &str, b: &str, dtype: DType) -> String {
    use BinaryOp::*;
    match op {
        Add => wrapped(format!("{a} + {b}"), dtype),
        Sub => wrapped(format!("{a} - {b}"), dtype),
        Mul => wrapped(format!("{a} * {b}"), dtype),
        Div => format!("{a} / {b}"),
        // Vulkan leaves the remainder of a negative number undefined.
        Rem if dtype.is_signed_int() => format!("{a} - {a} / {b} * {b}"),
        Rem => format!("{a} % {b}"),
        Min => format!("min({a}, {b})"),
        Max => format!("max({a}, {b})"),
        And => format!("{a} & {b}"),
        Or => format!("{a} | {b}"),
        Xor => format!("{a} ^ {b}"),
        ShiftLeft => wrapped(format!("{a} << {}", cast(b, dtype, U32)), dtype),
        ShiftRight => format!("{a} >> {}", cast(b, dtype, U32)),
        Equal => format!("{a} == {b}"),
        Less => format!("{a} < {b}"),
        LessOrEqual => format!("{a} <= {b}"),
    }
}
