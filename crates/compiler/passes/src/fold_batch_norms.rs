//! Moves per-channel scales after a convolution or a matrix product into its weights, and merges the shifts.

use std::collections::HashMap;

use kernway_base::{DType, Tensor};
use kernway_graph::{BinaryOp, Graph, NodeId, Op, Result, reference};

use crate::rewriting::{Moved, is_row, rewrite_patterns};

/// `product * scale + shift`, where the product has constant weights.
#[derive(Clone)]
struct Affine {
    product: NodeId,
    scale: Option<Tensor>,
    shift: Option<Tensor>,
}

pub fn fold_batch_norms(graph: Graph) -> Result<Graph> {
    let uses = graph.use_counts();
    let mut known: HashMap<NodeId, Affine> = HashMap::new();
    rewrite_patterns(&graph, |new, id, moved| {
        let node = &graph[id];
        let [x, constant] = node.inputs[..] else { return Ok(None) };
        let Some(tensor) = graph.as_constant(constant).filter(|tensor| tensor.dtype() == DType::F32) else {
            return Ok(None);
        };
        let is_per_channel = uses[x.index()] == 1 && is_row(graph.shape(constant)) && graph[x].ty == node.ty;
        let affine = match (&node.op, known.get(&x).filter(|_| is_per_channel)) {
            (Op::Conv { .. } | Op::MatMul, _) => Affine { product: id, scale: None, shift: None },
            (Op::Binary(BinaryOp::Add), Some(before)) => {
                Affine { shift: Some(combine(BinaryOp::Add, before.shift.as_ref(), tensor)?), ..before.clone() }
            }
            (Op::Binary(BinaryOp::Mul), Some(before)) => Affine {
                product: before.product,
                scale: Some(combine(BinaryOp::Mul, before.scale.as_ref(), tensor)?),
                shift: before.shift.as_ref().map(|shift| combine(BinaryOp::Mul, Some(shift), tensor)).transpose()?,
            },
            _ => return Ok(None),
        };
        if !affine.stays_finite(&graph, node.op == Op::Binary(BinaryOp::Mul))? {
            return Ok(None);
        }
        let replacement = if affine.product == id { None } else { Some(affine.build(&graph, new, moved)?) };
        known.insert(id, affine);
        Ok(replacement)
    })
}

impl Affine {
    fn stays_finite(&self, graph: &Graph, scale_is_new: bool) -> Result<bool> {
        let mut finite = self.shift.as_ref().map_or(Ok(0.0), largest_magnitude)?.is_finite();
        if let (true, Some(scale), Some(weights)) =
            (scale_is_new, &self.scale, graph.as_constant(graph[self.product].inputs[1]))
        {
            finite &= (largest_magnitude(scale)? * largest_magnitude(weights)?).is_finite();
        }
        Ok(finite)
    }

    /// The weights are scaled by a node, so that only the last step of a chain is ever computed.
    fn build(&self, graph: &Graph, new: &mut Graph, moved: &Moved) -> Result<NodeId> {
        let product = &graph[self.product];
        let apply = |new: &mut Graph, op, x, constant: &Option<Tensor>| match constant {
            Some(tensor) => new.constant(tensor.clone()).and_then(|constant| new.add(Op::Binary(op), &[x, constant])),
            None => Ok(x),
        };
        let origin = new.origin().clone();
        new.set_origin(product.origin.clone());
        let weights = apply(new, BinaryOp::Mul, moved[product.inputs[1]], &self.scale)?;
        let scaled = new.add(product.op.clone(), &[moved[product.inputs[0]], weights])?;
        new.set_origin(origin);
        apply(new, BinaryOp::Add, scaled, &self.shift)
    }
}

/// Each side is a row or one element.
fn combine(op: BinaryOp, left: Option<&Tensor>, right: &Tensor) -> Result<Tensor> {
    let Some(left) = left else { return Ok(right.clone()) };
    reference::eval(&Op::Binary(op), &[left, right], if left.len() == 1 { right.shape() } else { left.shape() }, &[])
}

/// NaN if there is one: compared as bits, it is above infinity.
fn largest_magnitude(tensor: &Tensor) -> Result<f32> {
    Ok(f32::from_bits(tensor.values::<f32>()?.iter().fold(0, |largest, x| x.abs().to_bits().max(largest))))
}
