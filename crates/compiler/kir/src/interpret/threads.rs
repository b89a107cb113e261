//! Takes a task's threads from one barrier to the next, and carries out what a wavefront does together.

use std::ptr;

use kernway_base::DType;

use super::memory::Memory;
use super::{Thread, fault, scalar};
use crate::text::Line;
use crate::{Expr, MatrixOp, Result, Stmt, Value};

/// The widest wavefront, which narrower ones divide.
const WAVEFRONT: usize = 64;
/// Of each side of a matrix.
const EXTENT: usize = 16;

pub(super) fn run(threads: &mut [Thread], memory: &mut Memory) -> Result<()> {
    loop {
        let stops = threads.chunks_mut(WAVEFRONT).map(|wavefront| run_to_barrier(wavefront, memory));
        if common_stop(&stops.collect::<Result<Vec<_>>>()?, &threads[0])?.is_none() {
            return Ok(());
        }
    }
}

fn run_to_barrier<'a>(threads: &mut [Thread<'a>], memory: &mut Memory) -> Result<Option<&'a Stmt>> {
    loop {
        let stops = threads.iter_mut().map(|thread| thread.resume(memory)).collect::<Result<Vec<_>>>()?;
        match common_stop(&stops, &threads[0])? {
            Some(&Stmt::Let(result, Expr::Swap { value, distance })) => {
                for number in 0..threads.len() {
                    threads[number].values.get_mut(result.0)[0] = threads[number ^ distance as usize].lane(value, 0);
                }
            }
            Some(statement @ &Stmt::Let(result, Expr::Matrix { op, sum, factors })) => {
                let (kernel, task) = (threads[0].kernel, threads[0].task);
                let mut wavefronts = threads.chunks_mut(op.threads());
                let multiplied = wavefronts.try_for_each(|wavefront| multiply(wavefront, op, result, sum, factors));
                multiplied.map_err(|cause| fault(kernel, task, Line(kernel, statement), cause))?;
            }
            stop => return Ok(stop),
        }
    }
}

/// Where all have stopped. `None` is the kernel's end.
fn common_stop<'a>(stops: &[Option<&'a Stmt>], any: &Thread) -> Result<Option<&'a Stmt>> {
    let Some(&first) = stops.iter().flatten().next() else { return Ok(None) };
    match stops.iter().all(|stop| stop.is_some_and(|stop| ptr::eq(stop, first))) {
        true => Ok(Some(first)),
        false => Err(fault(any.kernel, any.task, Line(any.kernel, first), "only some threads reach it".into())),
    }
}

/// The layouts are those that AMD's Matrix Instruction Calculator gives for `v_mfma_f32_16x16x16_f16` and
/// `v_wmma_f32_16x16x16_f16`, whose A is the transpose of our first factor.
fn multiply(
    threads: &mut [Thread],
    op: MatrixOp,
    result: Value,
    sum: Value,
    factors: [Value; 2],
) -> Result<(), String> {
    let differs = |column: usize, factor: Value| {
        threads[column].values.get(factor.0) != threads[EXTENT + column].values.get(factor.0)
    };
    if op == MatrixOp::Wmma && factors.iter().any(|&factor| (0..EXTENT).any(|column| differs(column, factor))) {
        return Err("the halves of the wavefront hold different factors".into());
    }
    let dtype = threads[0].kernel.type_of(factors[0]).dtype();
    let [left, right] = factors.map(|factor| {
        let element = |row: usize, column: usize| {
            let (part, lane) = (row / op.factor_lanes(), row % op.factor_lanes());
            scalar::float(dtype, threads[EXTENT * part + column].lane(factor, lane))
        };
        std::array::from_fn::<[f64; EXTENT], EXTENT, _>(|column| std::array::from_fn(|row| element(row, column)))
    });
    for (number, thread) in threads.iter_mut().enumerate() {
        let (part, column) = (number / EXTENT, number % EXTENT);
        for lane in 0..op.sum_lanes() {
            let row = match op {
                MatrixOp::Mfma => 4 * part + lane,
                MatrixOp::Wmma => 2 * lane + part,
            };
            let products = left[row].iter().zip(&right[column]).map(|(a, b)| a * b);
            let total = scalar::float(DType::F32, thread.lane(sum, lane)) + products.sum::<f64>();
            thread.values.get_mut(result.0)[lane] = (total as f32).to_bits().into();
        }
    }
    Ok(())
}
