//! Finds the integer arithmetic in a quantised model, before constant folding can widen its weights.
//!
//! Afterwards a product of dequantised values is a dequantised product of integers, activations of 8 bits are
//! unsigned, and a layer's scales are one factor. As in other runtimes, merging scales can move a value that lies
//! within a rounding error of a half to the neighbouring step.

mod parts;
mod products;
mod requantize;
mod spell_out;

use kernway_base::DType;
use kernway_graph::{BinaryOp, Graph, Op, Quantized, Result};
pub use spell_out::spell_out_quantized;

use crate::fold_constants::fold_constants_except;

const QUANTIZE: Op = Op::Quantized(Quantized::Quantize);
const DEQUANTIZE: Op = Op::Quantized(Quantized::Dequantize);

pub fn recognize_quantized(graph: Graph) -> Result<Graph> {
    if !is_quantized(&graph) {
        return Ok(graph);
    }
    let graph = fold_constants_except(graph, Some(&DEQUANTIZE))?;
    let graph = graph.rewrite(|new, id, inputs| match (&graph[id].op, inputs) {
        (&QUANTIZE, &[x, scale, zero]) => requantize::quantize(new, x, scale, zero).map(Some),
        (&DEQUANTIZE, &[values, scale, zero]) => parts::dequantize(new, values, scale, zero).map(Some),
        (Op::Cast(to @ (DType::U8 | DType::I8)), &[x]) => requantize::pool_of_bytes(new, x, *to),
        (op @ (Op::MatMul | Op::Conv { .. }), &[left, right]) => products::of_dequantized(new, op, left, right),
        (Op::Quantized(op @ (Quantized::MatMul | Quantized::Conv { .. })), &[left, zero, right, right_zero]) => {
            products::of_integers(new, op, [left, zero, right, right_zero]).map(Some)
        }
        (Op::Binary(BinaryOp::Add), &[product, bias]) => products::with_bias(new, product, bias),
        _ => Ok(None),
    })?;
    requantize::shorten_round_trips(&graph)
}

pub fn is_quantized(graph: &Graph) -> bool {
    graph.ids().any(|id| matches!(graph[id].op, Op::Quantized(_)))
}
