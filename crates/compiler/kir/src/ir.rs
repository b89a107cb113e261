use kernway_base::{DType, GpuGrid, TensorMap};

/// The work of one task. Two kernels that compare equal compile to the same code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// Letters, digits and underscores.
    pub name: String,
    /// How many buffers it is given.
    pub buffers: u32,
    /// On a GPU, how many threads run the body together for one task, sharing its scratch memory. Zero on a CPU.
    pub threads: u32,
    pub tensor_maps: Vec<TensorMap>,
    /// The type of each value.
    pub values: Vec<Type>,
    pub variables: Vec<Type>,
    pub body: Vec<Stmt>,
    pub call: Option<Box<Call>>,
}

/// A call, after a GPU kernel's body, of a kernel that a user wrote in the target's language. It has no text form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub entry: String,
    pub source: String,
    /// Scalars and pointers of the body's outermost block.
    pub arguments: Vec<Value>,
    pub grid: GpuGrid,
}

/// Defined once, and visible from there to the end of its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub u32);

/// A register that can be set many times, and is visible everywhere. It is set before it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variable(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// A scalar has one lane. In memory a `bool` is a byte, and any but 0 loads as true. `f16` and `bf16`
    /// are only moved, selected, reinterpreted and cast. A CPU casts them only to `f32`; a GPU's cast to `f16` saturates.
    Number { dtype: DType, lanes: u16 },
    /// It may point anywhere, so long as it is not used to access memory.
    Pointer,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stmt {
    Let(Value, Expr),
    Set(Variable, Value),
    /// The mask, if any, has the value's lanes.
    Store {
        pointer: Value,
        value: Value,
        mask: Option<Value>,
    },
    /// A hint, which may name any address.
    Prefetch {
        pointer: Value,
        into: Cache,
    },
    /// All of a task's threads wait here, and then see each other's stores to scratch memory.
    Barrier,
    /// PTX. Its operands `%0`, `%1`, … are the lanes of `updates`, read and written, then those of `inputs`. A pair of
    /// 16-bit lanes is one 32-bit operand, and a pointer into scratch memory is a 32-bit shared address.
    Ptx {
        text: String,
        updates: Vec<Variable>,
        inputs: Vec<Value>,
    },
    /// Runs `body` for the `i64` `index` from `start` while it is below `end`. The step is positive.
    For {
        index: Value,
        start: Value,
        end: Value,
        step: i64,
        body: Vec<Stmt>,
    },
    If {
        condition: Value,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cache {
    L1,
    L2,
}

/// The type of the result is that of the value being defined. Operands have its lanes unless noted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// The start of a buffer.
    Buffer(u32),
    /// The start of the thread's own working memory.
    Scratch,
    /// A free dimension, as `i64`.
    Symbol(u32),
    /// The number of this task, as `i64`.
    Task,
    /// The number of this thread in its task, as `i64`.
    Thread,
    /// The address of one of the kernel's tensor maps.
    TensorMap(u32),
    /// These bits in every lane; integers are sign- or zero-extended as their type says.
    Constant(u64),
    /// The integers `0, 1, 2, …` across the lanes.
    LaneIndex,
    Get(Variable),
    Unary(UnaryOp, Value),
    Binary(BinaryOp, Value, Value),
    /// `a * b + c` on floats, with one rounding or two.
    MulAdd(Value, Value, Value),
    /// On a CPU: `sum` plus, for each pair of `u32` factors, the products of the narrow elements that their lanes hold.
    Dot {
        op: DotOp,
        sum: Value,
        factors: Vec<[Value; 2]>,
    },
    /// On a GPU: the `f32` or `i32` scalar of the thread whose number differs in the bit `distance`, which is below 32.
    /// All of a task's threads reach it together.
    Swap {
        value: Value,
        distance: u32,
    },
    /// On a GPU: this thread's share of `sum + Aᵀ·B`, for 16 by 16 matrices that a wavefront holds. The factors `A` and
    /// `B` are both `f16` or both `bf16`, and the sum is `f32`. All of a task's threads reach it together.
    Matrix {
        op: MatrixOp,
        sum: Value,
        factors: [Value; 2],
    },
    /// The condition is a scalar or has the result's lanes. Pointers can be selected.
    Select {
        condition: Value,
        then: Value,
        otherwise: Value,
    },
    /// Float to integer truncates and saturates, with NaN as 0; integer to integer wraps; to `bool` is `!= 0`.
    Cast(Value),
    /// The same bits as another element type of that size.
    Reinterpret(Value),
    /// A scalar in every lane.
    Splat(Value),
    /// One scalar for each lane.
    Vector(Vec<Value>),
    /// For each lane of the result, the lane of `source` to take. The result may be narrower, or a scalar.
    Shuffle {
        source: Value,
        lanes: Vec<u16>,
    },
    /// `pointer` plus the `i64` scalar `index` times `scale` bytes.
    Offset {
        pointer: Value,
        index: Value,
        scale: u8,
    },
    /// Consecutive elements. The mask is a scalar or has the result's lanes; lanes that are off read nothing and are 0.
    Load {
        pointer: Value,
        mask: Option<Value>,
    },
    /// Each lane reads element `indices[lane]` (`i64`) from `pointer`; lanes that are off read nothing and are 0.
    Gather {
        pointer: Value,
        indices: Value,
        mask: Value,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    /// On `bool`.
    Not,
    /// The rest are on floats.
    Neg,
    Abs,
    Sqrt,
    Floor,
    /// Halves go to the even neighbour.
    Round,
    /// The value itself, computed before any later load starts. It keeps a full register tile from being reordered
    /// into one that needs more registers than there are.
    Pin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DotOp {
    /// Four unsigned bytes of the first factor times four signed bytes of the second, into a wrapping `i32`.
    Bytes,
    /// The same, but it is a fault in the kernel if the products in the low halves of the lanes, or in the high halves,
    /// leave the range of `i16` as they are added up pair by pair.
    SmallBytes,
    /// Two `bf16` times two, into `f32`, the high one first. Subnormal numbers count as zero.
    Bf16,
}

/// How AMD's matrix instructions deal out their matrices. Thread `16·part + n` of a wavefront holds some of column `n`
/// of each factor, and of the sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatrixOp {
    /// CDNA's, for 64 threads. Lane `l` of four is row `4·part + l`, in all three.
    Mfma,
    /// RDNA 3's, for 32 threads. Both parts hold the factors' whole columns. Lane `l` of eight sums is row `2·l + part`.
    Wmma,
}

impl MatrixOp {
    pub fn threads(self) -> usize {
        if self == MatrixOp::Mfma { 64 } else { 32 }
    }

    pub fn factor_lanes(self) -> usize {
        if self == MatrixOp::Mfma { 4 } else { 16 }
    }

    pub fn sum_lanes(self) -> usize {
        16 * 16 / self.threads()
    }
}

/// Both operands have one type, which says whether integers are signed. Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// On integers, rounds toward zero; a zero divisor or an overflow is a fault in the kernel.
    Div,
    /// Integers only; the remainder of `Div`.
    Rem,
    /// `a < b ? a : b`, so `b` if either is NaN.
    Min,
    /// `a > b ? a : b`, so `b` if either is NaN.
    Max,
    /// On `bool` and integers.
    And,
    Or,
    Xor,
    /// On integers, by less than their width.
    ShiftLeft,
    ShiftRight,
    /// Comparisons give `bool`, and false if either side is NaN. On `bool`, false is less than true.
    Equal,
    Less,
    LessOrEqual,
}

impl BinaryOp {
    pub fn is_comparison(self) -> bool {
        matches!(self, BinaryOp::Equal | BinaryOp::Less | BinaryOp::LessOrEqual)
    }
}

impl Type {
    pub const INDEX: Type = Type::scalar(DType::I64);

    pub const fn scalar(dtype: DType) -> Type {
        Type::Number { dtype, lanes: 1 }
    }

    pub fn vector(dtype: DType, lanes: usize) -> Type {
        Type::Number { dtype, lanes: lanes as u16 }
    }

    /// A pointer counts as one `u64`.
    pub fn dtype(self) -> DType {
        match self {
            Type::Number { dtype, .. } => dtype,
            Type::Pointer => DType::U64,
        }
    }

    pub fn lanes(self) -> usize {
        match self {
            Type::Number { lanes, .. } => lanes.into(),
            Type::Pointer => 1,
        }
    }
}

impl Kernel {
    pub fn type_of(&self, value: Value) -> Type {
        self.values[value.0 as usize]
    }
}
