//! Experimental operators that ONNX dropped with opset 10. Old published models hold them, and ONNX Runtime runs them.

use kernway_base::{Dim, Tensor};
use kernway_graph::{Graph, NodeId, Result};

use super::activation::softplus;
use super::elementwise::formula;
use super::slice::slice;
use super::{Operator, one};
use crate::bounds::require_at_most;
use crate::build::{along, extents, narrow, with_extent};
use crate::error::invalid;
use crate::node::{Node, missing};

pub static OPERATORS: &[Operator] = &[
    one("Affine", 1, "alpha beta", |g, n| {
        let (alpha, beta) = (n.float_or("alpha", 1.0)?, n.float_or("beta", 0.0)?);
        formula(g, n, |x| x * alpha + beta)
    }),
    one("Crop", 1, "border scale", crop),
    one("DynamicSlice", 4, "", slice),
    one("ImageScaler", 1, "bias scale", scale_image),
    one("ParametricSoftplus", 1, "alpha beta", |g, n| {
        let (alpha, beta) = factors(n)?;
        formula(g, n, |x| softplus(&(x * beta)) * alpha)
    }),
    one("Scale", 1, "scale", |g, n| {
        let scale = n.float_or("scale", 1.0)?;
        formula(g, n, |x| x * scale)
    }),
    one("ScaledTanh", 1, "alpha beta", |g, n| {
        let (alpha, beta) = factors(n)?;
        formula(g, n, |x| (x * beta).tanh() * alpha)
    }),
];

fn factors(node: &Node) -> Result<(f64, f64)> {
    let factor = |name| node.float(name)?.ok_or_else(|| missing(name));
    Ok((factor("alpha")?, factor("beta")?))
}

/// `border` is left, top, right and bottom. `scale`, a height and a width, takes the place of the last two.
fn crop(graph: &mut Graph, node: &Node) -> Result<NodeId> {
    let mut image = node.input(0)?;
    let [_, _, height, width] = extents(graph, image, "the image")?;
    let is_size = |numbers: &&[i64]| numbers.iter().all(|number| (0..1 << 31).contains(number));
    let Some(&[left, top, right, bottom]) = node.ints("border")?.filter(is_size) else {
        return Err(invalid("border must be four sizes"));
    };
    let sizes: [Dim; 2] = match node.ints("scale")? {
        None => [&height - top - bottom, &width - left - right],
        Some(sizes @ &[height, width]) if is_size(&sizes) => [height.into(), width.into()],
        Some(_) => return Err(invalid("scale must be a height and a width")),
    };
    for ((axis, start, extent), size) in [(2, top, height), (3, left, width)].into_iter().zip(sizes) {
        require_at_most(graph, &0.into(), &size.smaller(extent - start - &size), "an image that holds the crop")?;
        image = narrow(graph, image, axis, start, size)?;
    }
    Ok(image)
}

fn scale_image(graph: &mut Graph, node: &Node) -> Result<NodeId> {
    let [_, channels, _, _] = extents(graph, node.input(0)?, "the image")?;
    let (scale, bias) = (node.float_or("scale", 1.0)?, node.floats("bias")?.ok_or_else(|| missing("bias"))?);
    let bias = graph.constant(Tensor::new(&[bias.len()], bias)?)?;
    let bias = with_extent(graph, bias, 0, &channels, "the number of biases and of channels")?;
    let bias = graph.cast(bias, graph.dtype(node.input(0)?))?;
    let bias = along(graph, bias, 1, 4)?;
    formula(graph, node, |x| x * scale + bias)
}
