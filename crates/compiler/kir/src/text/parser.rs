use std::iter::Peekable;
use std::str::FromStr;
use std::vec;

use kernway_base::DType;

use crate::{BinaryOp, Cache, DotOp, Error, Expr, Kernel, MatrixOp, Result, Stmt, Type, UnaryOp, Value, Variable};

/// Bounds on what a short text can make the parser allocate, and on its recursion.
const MAX_VALUES: u32 = 1 << 22;
pub(super) const MAX_NESTING: usize = 200;

/// Reads one kernel, without [verifying](crate::verify) it. Value numbers that the text skips get the type `i64`.
pub fn parse(text: &str) -> Result<Kernel> {
    let lines = (1..).zip(text.lines()).map(|(line, text)| Words::new(line, text)).filter(|words| !words.is_done());
    let lines = lines.collect::<Vec<_>>().into_iter();
    let mut parser =
        Parser { lines: lines.peekable(), last_line: text.lines().count().max(1), kernel: Kernel::default() };
    parser.heading()?;
    parser.tensor_maps()?;
    parser.variables()?;
    let (body, closing) = parser.block(0)?;
    closing.finish()?;
    match parser.lines.next() {
        Some(extra) => Err(extra.error("text follows the end of the kernel")),
        None => Ok(Kernel { body, ..parser.kernel }),
    }
}

struct Parser<'a> {
    lines: Peekable<vec::IntoIter<Words<'a>>>,
    last_line: usize,
    kernel: Kernel,
}

impl<'a> Parser<'a> {
    fn line(&mut self, expected: &str) -> Result<Words<'a>> {
        let ended = || Error::Syntax { line: self.last_line, cause: format!("expected {expected}, but the text ends") };
        self.lines.next().ok_or_else(ended)
    }

    fn heading(&mut self) -> Result<()> {
        let mut words = self.line("`kernel`")?;
        self.kernel.name = words.keyword("kernel")?.take("a name", Some)?.into();
        self.kernel.buffers = words.keyword("buffers")?.number()?;
        if words.skip("threads") {
            self.kernel.threads = words.number()?;
        }
        words.keyword("{")?.finish()
    }

    fn tensor_maps(&mut self) -> Result<()> {
        while let Some(mut words) = self.lines.next_if(|words| words.peek() == Some("map")) {
            let position = self.kernel.tensor_maps.len().to_string();
            self.kernel.tensor_maps.push(words.keyword("map")?.keyword(&position)?.tensor_map()?);
            words.finish()?;
        }
        Ok(())
    }

    fn variables(&mut self) -> Result<()> {
        while let Some(mut words) = self.lines.next_if(|words| words.peek() == Some("var")) {
            let name = Variable(self.kernel.variables.len() as u32).to_string();
            self.kernel.variables.push(words.keyword("var")?.keyword(&name)?.ty()?);
            words.finish()?;
        }
        Ok(())
    }

    /// The statements up to a closing brace, and what follows the brace on its line.
    fn block(&mut self, depth: usize) -> Result<(Vec<Stmt>, Words<'a>)> {
        let mut block = Vec::new();
        loop {
            let mut words = self.line("`}`")?;
            if words.skip("}") {
                return Ok((block, words));
            }
            block.push(self.statement(&mut words, depth)?);
            words.finish()?;
        }
    }

    /// Reads the block that opens at the end of `words`, which then become the words after its closing brace.
    fn nested(&mut self, words: &mut Words<'a>, depth: usize) -> Result<Vec<Stmt>> {
        words.keyword("{")?.finish()?;
        if depth == MAX_NESTING {
            return Err(words.error(format!("blocks are nested more than {MAX_NESTING} deep")));
        }
        let block;
        (block, *words) = self.block(depth + 1)?;
        Ok(block)
    }

    fn statement(&mut self, words: &mut Words<'a>, depth: usize) -> Result<Stmt> {
        Ok(if words.skip("set") {
            Stmt::Set(words.variable()?, words.value()?)
        } else if words.skip("store") {
            Stmt::Store { pointer: words.value()?, value: words.value()?, mask: words.optional_value()? }
        } else if words.skip("prefetch") {
            Stmt::Prefetch { pointer: words.value()?, into: words.take("`l1` or `l2`", Cache::from_name)? }
        } else if words.skip("barrier") {
            Stmt::Barrier
        } else if words.skip("ptx") {
            let (text, mut updates) = (words.take("a text in quotes", unquote)?, Vec::new());
            while words.peek().is_some_and(|word| word.starts_with('x')) {
                updates.push(words.variable()?);
            }
            Stmt::Ptx { text, updates, inputs: words.until_end(Words::value)? }
        } else if words.skip("for") {
            Stmt::For {
                index: self.define(words.value()?, Type::INDEX),
                start: words.keyword("from")?.value()?,
                end: words.keyword("to")?.value()?,
                step: words.keyword("step")?.number()?,
                body: self.nested(words, depth)?,
            }
        } else if words.skip("if") {
            Stmt::If {
                condition: words.value()?,
                then: self.nested(words, depth)?,
                otherwise: if words.skip("else") { self.nested(words, depth)? } else { Vec::new() },
            }
        } else {
            let (value, ty) = (words.take("a statement", value)?, words.ty()?);
            Stmt::Let(self.define(value, ty), words.keyword("=")?.expression(ty)?)
        })
    }

    fn define(&mut self, value: Value, ty: Type) -> Value {
        let (types, index) = (&mut self.kernel.values, value.0 as usize);
        types.resize(types.len().max(index + 1), Type::INDEX);
        types[index] = ty;
        value
    }
}

/// The rest of one line. Commas and colons are only there for the eye.
pub(super) struct Words<'a> {
    line: usize,
    rest: vec::IntoIter<&'a str>,
}

impl<'a> Words<'a> {
    fn new(line: usize, text: &'a str) -> Words<'a> {
        let (mut is_quoted, mut is_escaped) = (false, false);
        let ends_word = |c| {
            is_quoted ^= c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            !is_quoted && matches!(c, ' ' | '\t' | ',' | ':')
        };
        let words = text.split(ends_word).filter(|word| !word.is_empty()).take_while(|word| !word.starts_with('#'));
        Words { line, rest: words.collect::<Vec<_>>().into_iter() }
    }

    fn expression(&mut self, ty: Type) -> Result<Expr> {
        Ok(match self.take("an operation", Some)? {
            "buffer" => Expr::Buffer(self.number()?),
            "scratch" => Expr::Scratch,
            "symbol" => Expr::Symbol(self.number()?),
            "task" => Expr::Task,
            "thread" => Expr::Thread,
            "tensor_map" => Expr::TensorMap(self.number()?),
            "constant" => Expr::Constant(self.take(&format!("a constant of {ty}"), |word| constant(word, ty.dtype()))?),
            "lane_index" => Expr::LaneIndex,
            "get" => Expr::Get(self.variable()?),
            "mul_add" => Expr::MulAdd(self.value()?, self.value()?, self.value()?),
            "dot" => {
                let (op, sum) = (self.take("a kind of dot product", DotOp::from_name)?, self.value()?);
                let pairs = (0..self.rest.len().div_ceil(2)).map(|_| Ok([self.value()?, self.value()?]));
                Expr::Dot { op, sum, factors: pairs.collect::<Result<_>>()? }
            }
            "swap" => Expr::Swap { value: self.value()?, distance: self.number()? },
            "matrix" => Expr::Matrix {
                op: self.take("a matrix instruction", MatrixOp::from_name)?,
                sum: self.value()?,
                factors: [self.value()?, self.value()?],
            },
            "select" => Expr::Select { condition: self.value()?, then: self.value()?, otherwise: self.value()? },
            "cast" => Expr::Cast(self.value()?),
            "reinterpret" => Expr::Reinterpret(self.value()?),
            "splat" => Expr::Splat(self.value()?),
            "vector" => Expr::Vector(self.until_end(Words::value)?),
            "shuffle" => Expr::Shuffle { source: self.value()?, lanes: self.until_end(Words::number)? },
            "offset" => Expr::Offset { pointer: self.value()?, index: self.value()?, scale: self.number()? },
            "load" => Expr::Load { pointer: self.value()?, mask: self.optional_value()? },
            "gather" => Expr::Gather { pointer: self.value()?, indices: self.value()?, mask: self.value()? },
            name => match (UnaryOp::from_name(name), BinaryOp::from_name(name)) {
                (Some(op), _) => Expr::Unary(op, self.value()?),
                (_, Some(op)) => Expr::Binary(op, self.value()?, self.value()?),
                (None, None) => return Err(self.error(format!("there is no operation `{name}`"))),
            },
        })
    }

    fn ty(&mut self) -> Result<Type> {
        self.take("a type such as `f32x8` or `ptr`", |word| {
            let (element, lanes) = word.split_once('x').unwrap_or((word, "1"));
            match DType::ALL.into_iter().find(|dtype| dtype.name() == element) {
                Some(dtype) => Some(Type::Number { dtype, lanes: lanes.parse().ok()? }),
                None => (word == "ptr").then_some(Type::Pointer),
            }
        })
    }

    fn value(&mut self) -> Result<Value> {
        self.take("a value such as `v0`", value)
    }

    fn optional_value(&mut self) -> Result<Option<Value>> {
        (!self.is_done()).then(|| self.value()).transpose()
    }

    fn variable(&mut self) -> Result<Variable> {
        self.take("a variable such as `x0`", |word| word.strip_prefix('x')?.parse().ok().map(Variable))
    }

    pub(super) fn number<T: FromStr>(&mut self) -> Result<T> {
        self.take(&format!("a number that fits {}", std::any::type_name::<T>()), |word| word.parse().ok())
    }

    pub(super) fn keyword(&mut self, keyword: &str) -> Result<&mut Self> {
        self.take(&format!("`{keyword}`"), |word| (word == keyword).then_some(()))?;
        Ok(self)
    }

    pub(super) fn until_end<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.rest.len()).map(|_| item(self)).collect()
    }

    pub(super) fn take<T>(&mut self, expected: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let word = self.rest.next().ok_or_else(|| self.error(format!("expected {expected}, but the line ends")))?;
        read(word).ok_or_else(|| self.error(format!("expected {expected}, found `{word}`")))
    }

    pub(super) fn skip(&mut self, word: &str) -> bool {
        self.peek() == Some(word) && self.rest.next().is_some()
    }

    fn finish(&self) -> Result<()> {
        self.peek().map_or(Ok(()), |word| Err(self.error(format!("expected the end of the line, found `{word}`"))))
    }

    pub(super) fn peek(&self) -> Option<&'a str> {
        self.rest.as_slice().first().copied()
    }

    fn is_done(&self) -> bool {
        self.peek().is_none()
    }

    pub(super) fn error(&self, cause: impl Into<String>) -> Error {
        Error::Syntax { line: self.line, cause: cause.into() }
    }
}

fn value(word: &str) -> Option<Value> {
    word.strip_prefix('v')?.parse().ok().filter(|number| *number < MAX_VALUES).map(Value)
}

fn unquote(word: &str) -> Option<String> {
    let (mut rest, mut text) = (word.strip_prefix('"')?.strip_suffix('"')?.chars(), String::new());
    while let Some(c) = rest.next() {
        text.push(if c == '\\' { rest.next().map(|c| if c == 'n' { '\n' } else { c })? } else { c });
    }
    Some(text)
}

fn constant(word: &str, dtype: DType) -> Option<u64> {
    if let Some(digits) = word.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok();
    }
    match dtype {
        DType::F32 => word.parse::<f32>().ok().map(|number| number.to_bits().into()),
        DType::F64 => word.parse().ok().map(f64::to_bits),
        DType::Bool => word.parse::<bool>().ok().map(u64::from),
        signed if signed.is_signed_int() => word.parse().ok().map(i64::cast_unsigned),
        _ => word.parse().ok(),
    }
}
