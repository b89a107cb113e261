//! Runs kernels slowly and strictly, so that code for any vector width can be tested on any machine.

mod memory;
mod scalar;
mod threads;

use std::iter::StepBy;
use std::ops::Range;

use memory::{Memory, Pointer};

use crate::text::{Heading, Line};
use crate::{Error, Expr, Kernel, Result, Stmt, Type, Value, verify};

const ONLY_NVIDIA: &str = "only NVIDIA's GPUs can run it";

/// Verifies `kernel`, and runs one of its tasks.
///
/// It is an error to access an element that is misaligned or outside the buffer that its pointer came from, to read a
/// variable that was never set, and to divide or shift an integer out of range. Masked-off lanes and prefetches touch
/// nothing. `scratch` is read as it is given, so filling it with NaNs shows whether stale bytes reach a result.
///
/// Each of a GPU kernel's threads runs as far ahead of the others as it may, so that a missing barrier shows. It is an
/// error for them to wait at different statements. PTX cannot be run.
pub fn interpret(
    kernel: &Kernel,
    buffers: &mut [&mut [u8]],
    symbols: &[i64],
    scratch: &mut [u8],
    task: i64,
) -> Result<()> {
    verify(kernel)?;
    if buffers.len() != kernel.buffers as usize {
        return Err(fault(kernel, task, Heading(kernel), format!("it is given {} buffers", buffers.len())));
    }
    let thread = |number| Thread {
        kernel,
        symbols,
        task,
        number,
        frames: vec![Frame { rest: &kernel.body, repeat: None }],
        values: Registers::new(&kernel.values),
        variables: Registers::new(&kernel.variables),
        is_set: vec![false; kernel.variables.len()],
    };
    threads::run(&mut Vec::from_iter((0..kernel.threads.max(1)).map(thread)), &mut Memory { buffers, scratch })
}

fn fault(kernel: &Kernel, task: i64, statement: impl ToString, cause: String) -> Error {
    Error::Fault { kernel: kernel.name.clone(), task, statement: statement.to_string(), cause }
}

/// A word for each lane of a number, and two for a pointer: its region and its offset.
struct Registers {
    words: Vec<u64>,
    places: Vec<Range<usize>>,
}

impl Registers {
    fn new(types: &[Type]) -> Registers {
        let mut end = 0;
        let places = types.iter().map(|&ty| {
            let start = end;
            end += if ty == Type::Pointer { 2 } else { ty.lanes() };
            start..end
        });
        let places = places.collect();
        Registers { words: vec![0; end], places }
    }

    fn get(&self, register: u32) -> &[u64] {
        &self.words[self.places[register as usize].clone()]
    }

    fn get_mut(&mut self, register: u32) -> &mut [u64] {
        &mut self.words[self.places[register as usize].clone()]
    }
}

/// A CPU's task is one thread.
struct Thread<'a> {
    kernel: &'a Kernel,
    symbols: &'a [i64],
    task: i64,
    number: u32,
    /// The open blocks, outermost first.
    frames: Vec<Frame<'a>>,
    values: Registers,
    variables: Registers,
    is_set: Vec<bool>,
}

struct Frame<'a> {
    rest: &'a [Stmt],
    repeat: Option<Repeat<'a>>,
}

/// A loop's index, its body, and the positions that are left.
type Repeat<'a> = (Value, &'a [Stmt], StepBy<Range<i64>>);

impl<'a> Thread<'a> {
    /// Runs to the end, or until it has passed a statement that involves other threads, which it returns undone.
    fn resume(&mut self, memory: &mut Memory) -> Result<Option<&'a Stmt>> {
        while let Some(statement) = self.next_statement() {
            let (kernel, task) = (self.kernel, self.task);
            let located = |cause| fault(kernel, task, Line(kernel, statement), cause);
            match *statement {
                Stmt::Barrier | Stmt::Let(_, Expr::Swap { .. } | Expr::Matrix { .. }) => return Ok(Some(statement)),
                Stmt::Let(value, ref expr) => self.define(memory, value, expr).map_err(located)?,
                Stmt::Set(variable, value) => {
                    self.variables.get_mut(variable.0).copy_from_slice(self.values.get(value.0));
                    self.is_set[variable.0 as usize] = true;
                }
                Stmt::Store { pointer, value, mask } => self.store(memory, pointer, value, mask).map_err(located)?,
                Stmt::Prefetch { .. } => {}
                Stmt::Ptx { .. } => return Err(located(ONLY_NVIDIA.into())),
                Stmt::For { index, start, end, step, ref body } => {
                    let [start, end] = [start, end].map(|bound| self.lane(bound, 0).cast_signed());
                    self.frames
                        .push(Frame { rest: &[], repeat: Some((index, body, (start..end).step_by(step as usize))) });
                }
                Stmt::If { condition, ref then, ref otherwise } => {
                    let rest = if self.is_on(Some(condition), 0) { then } else { otherwise };
                    self.frames.push(Frame { rest, repeat: None });
                }
            }
        }
        Ok(None)
    }

    fn next_statement(&mut self) -> Option<&'a Stmt> {
        loop {
            let frame = self.frames.last_mut()?;
            if let Some(statement) = frame.rest.split_off_first() {
                return Some(statement);
            }
            if let Some((index, body, positions)) = &mut frame.repeat
                && let Some(position) = positions.next()
            {
                self.values.get_mut(index.0)[0] = position.cast_unsigned();
                frame.rest = body;
            } else {
                self.frames.pop();
            }
        }
    }

    fn store(&self, memory: &mut Memory, pointer: Value, value: Value, mask: Option<Value>) -> Result<(), String> {
        let ty = self.kernel.type_of(value);
        for lane in 0..ty.lanes() {
            if self.is_on(mask, lane) {
                memory.store(self.pointer(pointer), lane as u64, ty.dtype(), self.lane(value, lane))?;
            }
        }
        Ok(())
    }

    fn define(&mut self, memory: &mut Memory, value: Value, expr: &Expr) -> Result<(), String> {
        let ty = self.kernel.type_of(value);
        for (lane, word) in self.values.places[value.0 as usize].clone().enumerate() {
            self.values.words[word] = self.evaluate(memory, expr, ty, lane)?;
        }
        Ok(())
    }

    /// One word of the result.
    fn evaluate(&self, memory: &mut Memory, expr: &Expr, ty: Type, lane: usize) -> Result<u64, String> {
        let dtype = ty.dtype();
        let dtype_of = |value| self.kernel.type_of(value).dtype();
        Ok(match *expr {
            Expr::Buffer(position) => [position.into(), 0][lane],
            Expr::Scratch => [Pointer::SCRATCH, 0][lane],
            Expr::Symbol(symbol) => match self.symbols.get(symbol as usize) {
                Some(value) => value.cast_unsigned(),
                None => return Err(format!("it is given {} symbols", self.symbols.len())),
            },
            Expr::Task => self.task.cast_unsigned(),
            Expr::Thread => self.number.into(),
            Expr::TensorMap(_) => return Err(ONLY_NVIDIA.into()),
            Expr::Swap { .. } | Expr::Matrix { .. } => unreachable!("a thread stops at these"),
            Expr::Constant(bits) => scalar::normalize(dtype, bits),
            Expr::LaneIndex => scalar::normalize(dtype, lane as u64),
            Expr::Get(variable) if self.is_set[variable.0 as usize] => self.variables.get(variable.0)[lane],
            Expr::Get(variable) => return Err(format!("{variable} has not been set")),
            Expr::Unary(op, value) => scalar::unary(op, dtype, self.lane(value, lane)),
            Expr::Binary(op, a, b) => scalar::binary(op, dtype_of(a), self.lane(a, lane), self.lane(b, lane))?,
            Expr::MulAdd(a, b, c) => scalar::mul_add(dtype, [a, b, c].map(|value| self.lane(value, lane))),
            Expr::Dot { op, sum, ref factors } => {
                let words = factors.iter().map(|pair| pair.map(|factor| self.lane(factor, lane) as u32));
                scalar::dot(op, self.lane(sum, lane), words)?
            }
            Expr::Select { condition, then, otherwise } => {
                self.lane(if self.is_on(Some(condition), lane) { then } else { otherwise }, lane)
            }
            Expr::Cast(value) => scalar::cast(dtype_of(value), dtype, self.lane(value, lane)),
            Expr::Reinterpret(value) => scalar::normalize(dtype, self.lane(value, lane)),
            Expr::Splat(value) => self.lane(value, 0),
            Expr::Vector(ref lanes) => self.lane(lanes[lane], 0),
            Expr::Shuffle { source, ref lanes } => self.lane(source, lanes[lane].into()),
            Expr::Offset { pointer, index, scale } => {
                let Pointer { region, offset } = self.pointer(pointer).moved(self.lane(index, 0), scale.into());
                [region, offset][lane]
            }
            Expr::Load { pointer, mask } if self.is_on(mask, lane) => {
                memory.load(self.pointer(pointer), lane as u64, dtype)?
            }
            Expr::Gather { pointer, indices, mask } if self.is_on(Some(mask), lane) => {
                memory.load(self.pointer(pointer), self.lane(indices, lane), dtype)?
            }
            Expr::Load { .. } | Expr::Gather { .. } => 0,
        })
    }

    fn lane(&self, value: Value, lane: usize) -> u64 {
        self.values.get(value.0)[lane]
    }

    fn pointer(&self, value: Value) -> Pointer {
        Pointer { region: self.lane(value, 0), offset: self.lane(value, 1) }
    }

    /// A scalar mask speaks for every lane.
    fn is_on(&self, mask: Option<Value>, lane: usize) -> bool {
        mask.is_none_or(|mask| match self.values.get(mask.0) {
            [all] => *all != 0,
            lanes => lanes[lane] != 0,
        })
    }
}
