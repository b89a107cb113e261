//! Arithmetic, lane by lane, with none of C's undefined behaviour.

use kernway_base::DType;
use kernway_kir::{BinaryOp, Expr, UnaryOp, Value};

use super::Printer;
use super::frame::Helper;
use super::lanes::{is_paired, type_name};

impl Printer<'_> {
    /// Prints what computes `expr`, and returns the spellings of its lanes.
    pub(super) fn expression(&mut self, value: Value, expr: &Expr) -> Vec<String> {
        let ty = self.kernel.type_of(value);
        let (dtype, lanes) = (ty.dtype(), 0..ty.lanes());
        let computed: Vec<String> = match *expr {
            Expr::Buffer(position) => return vec![format!("b{position}")],
            Expr::Scratch => return vec!["scratch".into()],
            Expr::Symbol(symbol) => return vec![format!("s{symbol}")],
            Expr::TensorMap(position) => return vec![format!("(GlobalPointer)&m{position}")],
            Expr::Constant(bits) => return vec![self.constant(bits, dtype); ty.lanes()],
            Expr::LaneIndex => return lanes.map(|lane| self.constant(lane as u64, dtype)).collect(),
            Expr::Unary(UnaryOp::Pin, source) | Expr::Splat(source) => return self.pick(source, lanes),
            Expr::Vector(ref sources) => return sources.iter().map(|source| self.lane(*source, 0).into()).collect(),
            Expr::Shuffle { source, ref lanes } => return self.pick(source, lanes.iter().map(|&lane| lane.into())),
            Expr::Reinterpret(source) => return self.reinterpret(source, dtype),
            Expr::Load { pointer, mask } => return self.load(pointer, mask, ty),
            Expr::Get(variable) => return self.define_parts(value, self.registers(variable)),
            Expr::Offset { pointer, index, scale } => {
                let moved = format!("{} + (i64)((u64){} * {scale})", self.lane(pointer, 0), self.lane(index, 0));
                return self.define_parts(value, vec![moved]);
            }
            Expr::Select { condition, then, otherwise } => match self.select(condition, then, otherwise) {
                Some(parts) => return self.define_parts(value, parts),
                None => {
                    let operands = |lane| [condition, then, otherwise].map(|operand| self.lane(operand, lane));
                    lanes.map(operands).map(|[condition, a, b]| format!("{condition} ? {a} : {b}")).collect()
                }
            },
            Expr::Cast(source) if self.dtype(source) == dtype => return self.pick(source, lanes),
            Expr::Cast(source) if matches!(dtype, DType::F16 | DType::BF16) => return self.narrow(source, dtype),
            Expr::Cast(source) => lanes.map(|lane| self.cast(source, lane, dtype)).collect(),
            Expr::Task => vec![self.dialect.task.into()],
            Expr::Thread => vec![self.dialect.thread.into()],
            Expr::Unary(op, source) => lanes.map(|lane| self.unary(op, self.lane(source, lane), dtype)).collect(),
            Expr::Binary(op, left, right) => lanes.map(|lane| self.binary(op, left, right, lane)).collect(),
            Expr::MulAdd(a, b, c) => {
                let operands = |lane| [a, b, c].map(|operand| self.lane(operand, lane)).join(", ");
                lanes.map(|lane| self.math("fma", &operands(lane), dtype)).collect()
            }
            Expr::Dot { .. } => unreachable!("a valid kernel with threads has none"),
            Expr::Swap { .. } | Expr::Matrix { .. } => unreachable!("the check has refused these"),
            Expr::Gather { pointer, indices, mask } => self.gather(pointer, indices, mask, ty),
        };
        self.define(type_name(dtype), computed)
    }

    fn dtype(&self, value: Value) -> DType {
        self.kernel.type_of(value).dtype()
    }

    fn pick(&self, source: Value, lanes: impl Iterator<Item = usize>) -> Vec<String> {
        lanes.map(|lane| self.lane(source, lane).into()).collect()
    }

    /// The choice for each register, unless the condition may split a pair.
    fn select(&self, condition: Value, then: Value, otherwise: Value) -> Option<Vec<String>> {
        let step = if is_paired(self.kernel.type_of(then)) { 2 } else { 1 };
        let choose = |(part, (a, b))| {
            let [first, last] = [0, step - 1].map(|lane| self.lane(condition, part * step + lane));
            (first == last).then(|| format!("{first} ? {a} : {b}"))
        };
        self.parts(then).into_iter().zip(self.parts(otherwise)).enumerate().map(choose).collect()
    }

    fn reinterpret(&mut self, source: Value, to: DType) -> Vec<String> {
        let from = self.kernel.type_of(source);
        if is_paired(from) {
            let words = self.define("u32", self.parts(source));
            return self.unpack(&words, to);
        }
        let lane = |lane| self.with_bits(&self.bits_of(self.lane(source, lane), from.dtype()), to);
        self.define(type_name(to), (0..from.lanes()).map(lane).collect())
    }

    fn math(&self, function: &str, operands: &str, dtype: DType) -> String {
        format!("{function}{}({operands})", if dtype == DType::F32 { self.dialect.float_suffix } else { "" })
    }

    fn unary(&self, op: UnaryOp, x: &str, dtype: DType) -> String {
        match op {
            UnaryOp::Not => format!("!{x}"),
            UnaryOp::Neg => format!("-{x}"),
            UnaryOp::Pin => x.into(),
            UnaryOp::Abs => self.math("fabs", x, dtype),
            UnaryOp::Sqrt => self.math("sqrt", x, dtype),
            UnaryOp::Floor => self.math("floor", x, dtype),
            UnaryOp::Round => self.math("rint", x, dtype),
        }
    }

    fn binary(&mut self, op: BinaryOp, left: Value, right: Value, lane: usize) -> String {
        use BinaryOp::*;
        let dtype = self.dtype(left);
        let [a, b] = [left, right].map(|operand| self.lane(operand, lane).to_owned());
        let sign = match op {
            Min => return format!("{a} < {b} ? {a} : {b}"),
            Max => return format!("{a} > {b} ? {a} : {b}"),
            Add => "+",
            Sub => "-",
            Mul => "*",
            Div => "/",
            Rem => "%",
            And => "&",
            Or => "|",
            Xor => "^",
            ShiftLeft => "<<",
            ShiftRight => ">>",
            Equal => "==",
            Less => "<",
            LessOrEqual => "<=",
        };
        match op {
            // Anything narrower than `u32` would be promoted to a signed type.
            Add | Sub | Mul | ShiftLeft if dtype.is_int() => {
                let unsigned = if dtype.size() == 8 { "u64" } else { "u32" };
                format!("({unsigned}){a} {sign} ({unsigned}){b}")
            }
            // A constant divisor becomes a multiplication, which is cheaper than the helper's branch.
            Div | Rem if dtype == DType::U64 && self.facts.constant(right).is_none() => {
                format!("{}({a}, {b})", self.helper(if op == Div { Helper::Quotient } else { Helper::Remainder }))
            }
            _ => format!("{a} {sign} {b}"),
        }
    }

    /// To any type that has arithmetic.
    fn cast(&mut self, source: Value, lane: usize, to: DType) -> String {
        let x = self.lane(source, lane).to_owned();
        let (x, from) = match self.dtype(source) {
            DType::F16 => (format!("{}({x})", self.helper(Helper::WidenF16)), DType::F32),
            DType::BF16 => (self.with_bits(&format!("(u32){x} << 16"), DType::F32), DType::F32),
            from => (x, from),
        };
        let plain = format!("({}){x}", type_name(to));
        if to == DType::Bool {
            format!("{x} != 0")
        } else if from.is_float() && to.is_int() {
            let is_signed = to.is_signed_int();
            let magnitude = to.size() * 8 - usize::from(is_signed);
            let most = u64::MAX >> (64 - magnitude);
            let [least, most] = [if is_signed { !most } else { 0 }, most].map(|bits| self.constant(bits, to));
            // Powers of two, unlike the greatest integer, are exact as floats.
            let above = format!("{:?}f", (1u128 << magnitude) as f32);
            let below = if is_signed { format!("-{above}") } else { "0.0f".into() };
            format!("{x} != {x} ? 0 : {x} <= {below} ? {least} : {x} >= {above} ? {most} : {plain}")
        } else {
            plain
        }
    }

    /// Two lanes at a time, which is one instruction on most GPUs.
    fn narrow(&mut self, source: Value, to: DType) -> Vec<String> {
        let count = self.kernel.type_of(source).lanes();
        let helper = self.helper(if to == DType::F16 { Helper::NarrowF16 } else { Helper::NarrowBf16 });
        let wide: Vec<_> = (0..count).map(|lane| self.cast(source, lane, DType::F32)).collect();
        let word = |pair: &[String]| format!("{helper}({}, {})", pair[0], pair.get(1).map_or("0.0f", String::as_str));
        let words = self.define("u32", wide.chunks(2).map(word).collect());
        let mut lanes = self.unpack(&words, to);
        lanes.truncate(count);
        lanes
    }
}
