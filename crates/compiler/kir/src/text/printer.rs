//! Prints any kernel, valid or not, because errors quote it.

use std::fmt::{self, Display, Formatter};

use kernway_base::DType;

use super::tensor_map::Printed;
use crate::{Expr, Kernel, Stmt, Type, Value, Variable};

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {{", Heading(self))?;
        for (index, map) in self.tensor_maps.iter().enumerate() {
            writeln!(f, "  map {index} {}", Printed(map))?;
        }
        for (index, ty) in (0..).zip(&self.variables) {
            writeln!(f, "  var {}: {ty}", Variable(index))?;
        }
        print_block(f, self, &self.body, 0)?;
        if let Some(call) = &self.call {
            write!(f, " then calls {}", call.entry)?;
        }
        writeln!(f)
    }
}

/// Prints up to the closing brace, which is indented by `indent`.
fn print_block(f: &mut Formatter<'_>, kernel: &Kernel, block: &[Stmt], indent: usize) -> fmt::Result {
    let inner = indent + 2;
    for statement in block {
        write!(f, "{:inner$}{}", "", Line(kernel, statement))?;
        if let Stmt::For { body, .. } | Stmt::If { then: body, .. } = statement {
            writeln!(f, " {{")?;
            print_block(f, kernel, body, inner)?;
        }
        if let Stmt::If { otherwise, .. } = statement
            && !otherwise.is_empty()
        {
            writeln!(f, " else {{")?;
            print_block(f, kernel, otherwise, inner)?;
        }
        writeln!(f)?;
    }
    write!(f, "{:indent$}}}", "")
}

/// A kernel's first line.
pub(crate) struct Heading<'a>(pub &'a Kernel);

impl Display for Heading<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "kernel {} buffers {}", self.0.name, self.0.buffers)?;
        if self.0.threads == 0 { Ok(()) } else { write!(f, " threads {}", self.0.threads) }
    }
}

/// A statement without its blocks.
pub(crate) struct Line<'a>(pub &'a Kernel, pub &'a Stmt);

impl Display for Line<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.1 {
            Stmt::Let(value, expr) => match self.0.values.get(value.0 as usize) {
                Some(ty) => write!(f, "{value}: {ty} = {}", expression(expr, ty.dtype())),
                None => write!(f, "{value}: ? = {}", expression(expr, DType::U64)),
            },
            Stmt::Set(variable, value) => write!(f, "set {variable}, {value}"),
            Stmt::Store { pointer, value, mask } => {
                write!(f, "store {}", list([pointer, value].into_iter().chain(mask)))
            }
            Stmt::Prefetch { pointer, into } => write!(f, "prefetch {pointer}, {}", into.name()),
            Stmt::Barrier => write!(f, "barrier"),
            Stmt::Ptx { text, updates, inputs } => {
                let text = text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
                let operands = updates.iter().map(Variable::to_string).chain(inputs.iter().map(Value::to_string));
                f.write_str(format!("ptx \"{text}\" {}", list(operands)).trim_end())
            }
            Stmt::For { index, start, end, step, .. } => write!(f, "for {index} from {start} to {end} step {step}"),
            Stmt::If { condition, .. } => write!(f, "if {condition}"),
        }
    }
}

fn expression(expr: &Expr, dtype: DType) -> String {
    match expr {
        Expr::Buffer(position) => format!("buffer {position}"),
        Expr::Scratch => "scratch".into(),
        Expr::Symbol(symbol) => format!("symbol {symbol}"),
        Expr::Task => "task".into(),
        Expr::Thread => "thread".into(),
        Expr::TensorMap(position) => format!("tensor_map {position}"),
        Expr::Constant(bits) => format!("constant {}", constant(*bits, dtype)),
        Expr::LaneIndex => "lane_index".into(),
        Expr::Get(variable) => format!("get {variable}"),
        Expr::Unary(op, value) => format!("{} {value}", op.name()),
        Expr::Binary(op, left, right) => format!("{} {left}, {right}", op.name()),
        Expr::MulAdd(a, b, c) => format!("mul_add {a}, {b}, {c}"),
        Expr::Dot { op, sum, factors } => format!("dot {} {sum}, {}", op.name(), list(factors.as_flattened())),
        Expr::Swap { value, distance } => format!("swap {value}, {distance}"),
        Expr::Matrix { op, sum, factors } => format!("matrix {} {sum}, {}", op.name(), list(factors)),
        Expr::Select { condition, then, otherwise } => format!("select {condition}, {then}, {otherwise}"),
        Expr::Cast(value) => format!("cast {value}"),
        Expr::Reinterpret(value) => format!("reinterpret {value}"),
        Expr::Splat(value) => format!("splat {value}"),
        Expr::Vector(lanes) => format!("vector {}", list(lanes)),
        Expr::Shuffle { source, lanes } => format!("shuffle {source}, {}", list(lanes)),
        Expr::Offset { pointer, index, scale } => format!("offset {pointer}, {index}, {scale}"),
        Expr::Load { pointer, mask } => format!("load {}", list([pointer].into_iter().chain(mask))),
        Expr::Gather { pointer, indices, mask } => format!("gather {pointer}, {indices}, {mask}"),
    }
}

/// The number if it gives the bits back, as all but NaNs do, and otherwise the bits.
fn constant(bits: u64, dtype: DType) -> String {
    let number = match dtype {
        DType::F32 => u32::try_from(bits).ok().map(f32::from_bits).filter(|x| !x.is_nan()).map(|x| format!("{x:?}")),
        DType::F64 => Some(f64::from_bits(bits)).filter(|x| !x.is_nan()).map(|x| format!("{x:?}")),
        DType::Bool => (bits <= 1).then(|| (bits == 1).to_string()),
        signed if signed.is_signed_int() => Some(bits.cast_signed().to_string()),
        _ => Some(bits.to_string()),
    };
    number.unwrap_or_else(|| format!("{bits:#x}"))
}

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Type::Pointer => write!(f, "ptr"),
            Type::Number { dtype, lanes: 1 } => write!(f, "{dtype}"),
            Type::Number { dtype, lanes } => write!(f, "{dtype}x{lanes}"),
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for Variable {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "x{}", self.0)
    }
}
