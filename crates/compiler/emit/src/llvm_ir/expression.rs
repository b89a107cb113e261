use kernway_base::{CpuLevel, DType};
use kernway_kir::{BinaryOp, Expr, Type, UnaryOp, Value};

use super::{Printer, ZEROS, element_name, memory_type, suffix, type_name};

impl Printer<'_> {
    /// Prints what computes `expr`, and returns the spelling of its result.
    pub(super) fn expression(&mut self, expr: &Expr, ty: Type) -> String {
        let name = type_name(ty);
        if let Some(own) = self.amd_expression(expr, ty) {
            return own;
        }
        match *expr {
            Expr::Buffer(position) => self.argument(position, "ptr"),
            Expr::Symbol(symbol) => self.argument(self.kernel.buffers + symbol, "i64"),
            Expr::Scratch => "%scratch".into(),
            Expr::Task => "%task".into(),
            Expr::Thread | Expr::TensorMap(_) | Expr::Swap { .. } | Expr::Matrix { .. } => {
                unreachable!("a valid kernel without threads has none")
            }
            Expr::Constant(bits) => constant(ty, |_| bits),
            Expr::LaneIndex => self.lane_index(ty),
            Expr::Get(variable) => self.assign(format!("load {name}, ptr %x{}", variable.0)),
            Expr::Unary(op, value) => self.unary(op, value, ty),
            Expr::Binary(op, left, right) => self.binary(op, left, right),
            Expr::MulAdd(a, b, c) => {
                self.call(&name, &format!("fmuladd.{}", suffix(ty)), &[&self.typed(a), &self.typed(b), &self.typed(c)])
            }
            Expr::Dot { op, sum, ref factors } => self.dot(op, sum, factors),
            Expr::Select { condition, then, otherwise } => self.assign(format!(
                "select {}, {}, {}",
                self.typed(condition),
                self.typed(then),
                self.typed(otherwise)
            )),
            Expr::Cast(value) => self.cast(value, ty),
            Expr::Reinterpret(value) => self.assign(format!("bitcast {} to {name}", self.typed(value))),
            Expr::Splat(value) => {
                let first = self.assign(format!("insertelement {name} poison, {}, i32 0", self.typed(value)));
                self.assign(format!(
                    "shufflevector {name} {first}, {name} poison, <{} x i32> zeroinitializer",
                    ty.lanes()
                ))
            }
            Expr::Vector(ref lanes) => lanes.iter().enumerate().fold("poison".into(), |vector, (lane, &value)| {
                self.assign(format!("insertelement {name} {vector}, {}, i32 {lane}", self.typed(value)))
            }),
            Expr::Shuffle { source, ref lanes } if lanes.len() == 1 => {
                self.assign(format!("extractelement {}, i32 {}", self.typed(source), lanes[0]))
            }
            Expr::Shuffle { source, ref lanes } => {
                let picks = Type::vector(DType::I32, lanes.len());
                let picks = format!("{} {}", type_name(picks), constant(picks, |lane| lanes[lane].into()));
                let unused = type_name(self.kernel.type_of(source));
                self.assign(format!("shufflevector {}, {unused} poison, {picks}", self.typed(source)))
            }
            Expr::Offset { pointer, index, scale } => {
                self.assign(format!("getelementptr i{}, {}, {}", scale * 8, self.typed(pointer), self.typed(index)))
            }
            Expr::Load { pointer, mask } => {
                let loaded = self.load(pointer, mask, memory_type(ty));
                self.narrow_bools(loaded, ty)
            }
            Expr::Gather { pointer, indices, mask } => {
                let (stored, lanes) = (memory_type(ty), ty.lanes());
                let element = element_name(stored.dtype());
                let places =
                    self.assign(format!("getelementptr {element}, {}, {}", self.typed(pointer), self.typed(indices)));
                let intrinsic = format!("masked.gather.{}.v{lanes}p0", suffix(stored));
                let loaded = self.masked_read(&intrinsic, &format!("<{lanes} x ptr> {places}"), mask, stored);
                self.narrow_bools(loaded, ty)
            }
        }
    }

    fn argument(&mut self, position: u32, ty: &str) -> String {
        let slot = self.assign(format!("getelementptr i64, ptr %arguments, i64 {position}"));
        self.assign(format!("load {ty}, ptr {slot}, !invariant.load !0"))
    }

    /// Hidden from LLVM, so that no mask is partly constant: LLVM 22 turns a masked load into a plain one when it
    /// splits such a mask and finds one half false.
    fn lane_index(&mut self, ty: Type) -> String {
        let (name, table) = (type_name(ty), format!("@lanes.{}", suffix(ty)));
        let lanes = constant(ty, |lane| lane as u64);
        self.declarations.insert(format!("{table} = private unnamed_addr constant {name} {lanes}, align 64"));
        let hidden = self.hide("ptr", &table);
        self.assign(format!("load {name}, ptr {hidden}, align 64, !invariant.load !0"))
    }

    /// The same scalar, of which LLVM knows nothing.
    fn hide(&mut self, ty: &str, value: &str) -> String {
        self.assign(format!("call {ty} asm \"\", \"=r,0\"({ty} {value}) nounwind readnone willreturn"))
    }

    fn load(&mut self, pointer: Value, mask: Option<Value>, ty: Type) -> String {
        let mut pointer = self.typed(pointer);
        if let Some(mask) = mask {
            if self.kernel.type_of(mask).lanes() > 1 {
                return self.masked_read(&format!("masked.load.{}.p0", suffix(ty)), &pointer, mask, ty);
            }
            self.declarations.insert(ZEROS.into());
            pointer = format!("ptr {}", self.assign(format!("select {}, {pointer}, ptr @zeros", self.typed(mask))));
        }
        self.assign(format!("load {}, {pointer}, align {}", type_name(ty), ty.dtype().size()))
    }

    fn masked_read(&mut self, intrinsic: &str, place: &str, mask: Value, ty: Type) -> String {
        let (name, align) = (type_name(ty), format!("i32 {}", ty.dtype().size()));
        self.call(&name, intrinsic, &[place, &align, &self.typed(mask), &format!("{name} zeroinitializer")])
    }

    pub(super) fn narrow_bools(&mut self, loaded: String, ty: Type) -> String {
        if ty.dtype() != DType::Bool {
            return loaded;
        }
        self.assign(format!("icmp ne {} {loaded}, zeroinitializer", type_name(memory_type(ty))))
    }

    fn unary(&mut self, op: UnaryOp, value: Value, ty: Type) -> String {
        let operand = self.typed(value);
        let intrinsic = match op {
            UnaryOp::Not => return self.assign(format!("xor {operand}, {}", constant(ty, |_| 1))),
            UnaryOp::Neg => return self.assign(format!("fneg {operand}")),
            UnaryOp::Floor | UnaryOp::Round if self.isa == CpuLevel::X86_64.into() => {
                return self.round_by_adding(op, value, ty);
            }
            UnaryOp::Pin if ty != Type::vector(DType::F32, self.level().lanes()) => {
                return self.spelled(value).to_owned();
            }
            UnaryOp::Pin => {
                let class = match self.level().base() {
                    CpuLevel::Aarch64 => 'w',
                    CpuLevel::X86_64V4 => 'v',
                    _ => 'x',
                };
                let constraints = format!("={class},0,~{{memory}}");
                return self
                    .assign(format!("call {} asm sideeffect \"\", \"{constraints}\"({operand})", type_name(ty)));
            }
            UnaryOp::Abs => "fabs",
            UnaryOp::Sqrt => "sqrt",
            UnaryOp::Floor => "floor",
            UnaryOp::Round => "roundeven",
        };
        self.call(&type_name(ty), &format!("{intrinsic}.{}", suffix(ty)), &[&operand])
    }

    /// SSE2 has no rounding instruction, and LLVM would call the C library. Adding 2^mantissa drops the fraction.
    fn round_by_adding(&mut self, op: UnaryOp, value: Value, ty: Type) -> String {
        let float = |number: f64| {
            constant(ty, |_| if ty.dtype() == DType::F32 { (number as f32).to_bits().into() } else { number.to_bits() })
        };
        let magic = float(if ty.dtype() == DType::F32 { 2f64.powi(23) } else { 2f64.powi(52) });
        let (name, mask, x) = (type_name(ty), type_name(Type::vector(DType::Bool, ty.lanes())), self.typed(value));
        let size = self.unary(UnaryOp::Abs, value, ty);
        let shifted = self.assign(format!("fadd {name} {size}, {magic}"));
        let whole = self.assign(format!("fsub {name} {shifted}, {magic}"));
        let signed = self.call(&name, &format!("copysign.{}", suffix(ty)), &[&format!("{name} {whole}"), &x]);
        let has_fraction = self.assign(format!("fcmp olt {name} {size}, {magic}"));
        let nearest = self.assign(format!("select {mask} {has_fraction}, {name} {signed}, {x}"));
        if op == UnaryOp::Round {
            return nearest;
        }
        let went_up = self.assign(format!("fcmp olt {x}, {nearest}"));
        let below = self.assign(format!("fsub {name} {nearest}, {}", float(1.0)));
        self.assign(format!("select {mask} {went_up}, {name} {below}, {name} {nearest}"))
    }

    fn binary(&mut self, op: BinaryOp, left: Value, right: Value) -> String {
        let ty = self.kernel.type_of(left);
        let [float, signed, unsigned] = match op {
            BinaryOp::Add => ["fadd", "add", "add"],
            BinaryOp::Sub => ["fsub", "sub", "sub"],
            BinaryOp::Mul => ["fmul", "mul", "mul"],
            BinaryOp::Div => ["fdiv", "sdiv", "udiv"],
            BinaryOp::Rem => ["frem", "srem", "urem"],
            BinaryOp::And => ["and"; 3],
            BinaryOp::Or => ["or"; 3],
            BinaryOp::Xor => ["xor"; 3],
            BinaryOp::ShiftLeft => ["shl"; 3],
            BinaryOp::ShiftRight => ["ashr", "ashr", "lshr"],
            BinaryOp::Equal => ["fcmp oeq", "icmp eq", "icmp eq"],
            BinaryOp::Less | BinaryOp::Min => ["fcmp olt", "icmp slt", "icmp ult"],
            BinaryOp::LessOrEqual => ["fcmp ole", "icmp sle", "icmp ule"],
            BinaryOp::Max => ["fcmp ogt", "icmp sgt", "icmp ugt"],
        };
        let instruction = match ty.dtype() {
            dtype if dtype.is_float() => float,
            dtype if dtype.is_signed_int() => signed,
            _ => unsigned,
        };
        let result = self.assign(format!("{instruction} {}, {}", self.typed(left), self.spelled(right)));
        let is_index = ty.lanes() == 1 && matches!(ty.dtype(), DType::I64 | DType::U64);
        if is_index
            && !self.is_amd()
            && matches!(op, BinaryOp::Div | BinaryOp::Rem)
            && self.spelled(right).starts_with('%')
        {
            // Otherwise LLVM's loop strength reduction repeats the division inside the loops that use its result.
            return self.hide("i64", &result);
        }
        if !matches!(op, BinaryOp::Min | BinaryOp::Max) {
            return result;
        }
        let mask = type_name(Type::vector(DType::Bool, ty.lanes()));
        self.assign(format!("select {mask} {result}, {}, {}", self.typed(left), self.typed(right)))
    }

    /// 16-bit floats are spelled as integers, since LLVM would call a library for most operations on them.
    pub(super) fn widen_half(&mut self, value: Value, to: Type) -> String {
        let (operand, name, words) = (self.typed(value), type_name(to), Type::vector(DType::U32, to.lanes()));
        let is_f16 = self.kernel.type_of(value).dtype() == DType::F16;
        if is_f16 && self.isa != CpuLevel::X86_64.into() {
            let halves = name.replace("float", "half");
            let half = self.assign(format!("bitcast {operand} to {halves}"));
            return self.assign(format!("fpext {halves} {half} to {name}"));
        }
        let (word, number) = (type_name(words), |bits: u64| constant(words, |_| bits));
        let low = self.assign(format!("zext {operand} to {word}"));
        let mut bits = self.assign(format!("shl {word} {low}, {}", number(16)));
        if is_f16 {
            // With its fields moved to those of an `f32`, it is 2^112 times too small.
            let moved = self.assign(format!("ashr {word} {bits}, {}", number(3)));
            let fields = self.assign(format!("and {word} {moved}, {}", number(0x8fff_e000)));
            let small = self.assign(format!("bitcast {word} {fields} to {name}"));
            let scaled = self.assign(format!("fmul {name} {small}, {}", constant(to, |_| (127 + 112) << 23)));
            let finite = self.assign(format!("bitcast {name} {scaled} to {word}"));
            let special = self.assign(format!("or {word} {fields}, {}", number(0x7f80_0000)));
            let exponent = self.assign(format!("and {word} {low}, {}", number(0x7c00)));
            let is_special = self.assign(format!("icmp eq {word} {exponent}, {}", number(0x7c00)));
            let mask = type_name(Type::vector(DType::Bool, to.lanes()));
            bits = self.assign(format!("select {mask} {is_special}, {word} {special}, {word} {finite}"));
        }
        self.assign(format!("bitcast {word} {bits} to {name}"))
    }

    fn cast(&mut self, value: Value, to: Type) -> String {
        match self.kernel.type_of(value) {
            from if from.dtype().is_half() => self.widen_half(value, to),
            from => self.convert(self.spelled(value).to_owned(), from, to),
        }
    }

    /// Between types that have arithmetic.
    pub(super) fn convert(&mut self, value: String, from: Type, to: Type) -> String {
        let operand = format!("{} {value}", type_name(from));
        let (source, target) = (from.dtype(), to.dtype());
        let instruction = match (source.is_float(), target.is_float()) {
            _ if type_name(from) == type_name(to) => return value,
            (true, _) if target == DType::Bool => return self.assign(format!("fcmp une {operand}, zeroinitializer")),
            (false, _) if target == DType::Bool => return self.assign(format!("icmp ne {operand}, zeroinitializer")),
            (true, false) => {
                let intrinsic = if target.is_signed_int() { "fptosi" } else { "fptoui" };
                return self.call(
                    &type_name(to),
                    &format!("{intrinsic}.sat.{}.{}", suffix(to), suffix(from)),
                    &[&operand],
                );
            }
            (true, true) if target.size() > source.size() => "fpext",
            (true, true) => "fptrunc",
            (false, true) if source.is_signed_int() => "sitofp",
            (false, true) => "uitofp",
            (false, false) if target.size() < source.size() => "trunc",
            (false, false) if source.is_signed_int() => "sext",
            (false, false) => "zext",
        };
        self.assign(format!("{instruction} {operand} to {}", type_name(to)))
    }
}

pub(super) fn constant(ty: Type, bits_in_lane: impl Fn(usize) -> u64) -> String {
    let scalar = |bits: u64| match ty.dtype() {
        DType::Bool => (bits != 0).to_string(),
        // LLVM spells every float as the bits of the equal double.
        DType::F32 => format!("0x{:016X}", f64::from(f32::from_bits(bits as u32)).to_bits()),
        DType::F64 => format!("0x{bits:016X}"),
        integer => {
            let unused = 64 - 8 * integer.size();
            (((bits << unused) as i64) >> unused).to_string()
        }
    };
    if ty.lanes() == 1 {
        return scalar(bits_in_lane(0));
    }
    let element = element_name(ty.dtype());
    let lanes: Vec<_> = (0..ty.lanes()).map(|lane| format!("{element} {}", scalar(bits_in_lane(lane)))).collect();
    format!("<{}>", lanes.join(", "))
}
