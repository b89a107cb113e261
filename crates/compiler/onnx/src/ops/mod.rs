//! The registry of operators, each with the inputs and attributes that its lowering understands.
//!
//! An attribute may be listed and never read, if it bears only on what is refused anyway.

mod activation;
mod attention;
mod branch;
mod conv;
mod einsum;
mod elementwise;
mod features;
mod flex_attention;
mod free_conv;
mod gather;
mod generate;
mod heads;
mod late;
mod layout;
mod loops;
mod matmul;
mod microsoft;
mod normalize;
mod pad;
mod pool;
pub mod quantized;
mod random;
mod recurrent;
mod reduce;
mod regions;
mod resize;
mod retired;
mod sampler;
mod scatter;
mod selection;
mod sequence;
mod signal;
mod slice;
mod sliding;
mod stateful;
mod training;
mod trees;
mod volume;
mod warp;
mod window;

use std::collections::HashMap;
use std::sync::LazyLock;

use kernway_graph::{Graph, NodeId, Result};

use crate::error::unsupported;
use crate::host::value::Value;
use crate::lower::{Site, Step, Walk};
use crate::node::Node;
use crate::proto::{NodeProto, is_standard_domain};

/// In the order of docs/operators.md, where families with one title share a row.
pub static FAMILIES: &[Family] = &[
    standard("Convolution", conv::OPERATORS),
    standard("Convolution", warp::CONVOLUTIONS),
    standard("Pooling", pool::OPERATORS),
    standard("Pooling", sliding::OPERATORS),
    standard("Pooling", regions::OPERATORS),
    standard("Products", matmul::OPERATORS),
    standard("Products", einsum::OPERATORS),
    standard("Attention", attention::OPERATORS),
    standard("Normalisation", normalize::OPERATORS),
    standard("Activations", activation::OPERATORS),
    standard("Elementwise", elementwise::OPERATORS),
    standard("Reductions", reduce::OPERATORS),
    standard("Layout", layout::OPERATORS),
    standard("Layout", slice::OPERATORS),
    standard("Layout", pad::OPERATORS),
    standard("Indexing", gather::OPERATORS),
    standard("Indexing", scatter::OPERATORS),
    standard("Random numbers", random::OPERATORS),
    standard("Resampling", resize::OPERATORS),
    standard("Resampling", warp::OPERATORS),
    standard("Signals", signal::OPERATORS),
    standard("Losses", training::LOSSES),
    Family { title: "Optimisers", domain: "ai.onnx.preview.training", operators: training::OPTIMIZERS },
    Family { title: "Attention", domain: "ai.onnx.preview", operators: flex_attention::OPERATORS },
    standard("Layers with a state", stateful::OPERATORS),
    standard("Text", features::TEXT),
    Family { title: "Classical learning", domain: "ai.onnx.ml", operators: features::OPERATORS },
    Family { title: "Classical learning", domain: "ai.onnx.ml", operators: trees::OPERATORS },
    standard("Normalisation", microsoft::normalize::IN_THE_STANDARD_DOMAIN),
    standard("Constants and shapes", generate::OPERATORS),
    standard("Recurrent layers", recurrent::OPERATORS),
    standard("Control flow", branch::OPERATORS),
    standard("Control flow", loops::OPERATORS),
    standard("Sizes that depend on data", selection::OPERATORS),
    standard("Sequences and optionals", sequence::OPERATORS),
    standard("Retired", retired::OPERATORS),
    standard("Quantisation", quantized::OPERATORS),
    Family { title: "Quantisation", domain: "com.microsoft", operators: quantized::MICROSOFT_OPERATORS },
    microsoft::family(microsoft::attention::OPERATORS),
    microsoft::family(microsoft::grouped_attention::OPERATORS),
    microsoft::family(microsoft::normalize::OPERATORS),
    microsoft::family(microsoft::fused::OPERATORS),
];

pub struct Family {
    #[cfg_attr(not(test), expect(dead_code, reason = "only the documentation uses it"))]
    pub title: &'static str,
    /// Empty for the standard operators.
    pub domain: &'static str,
    pub operators: &'static [Operator],
}

pub struct Operator {
    pub name: &'static str,
    pub max_inputs: usize,
    /// Separated by spaces.
    pub attributes: &'static str,
    /// What docs/operators.md says that it cannot do, in whole sentences.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the documentation uses it"))]
    pub limits: &'static str,
    pub lowering: Lowering,
}

type LowerOne = fn(&mut Graph, &Node) -> Result<NodeId>;
type LowerMany = fn(&mut Graph, &Node) -> Result<Vec<NodeId>>;
type LowerOnHost = fn(&mut Walk, &Site) -> Step<Vec<Value>>;

#[derive(Clone, Copy)]
pub enum Lowering {
    /// Gives the first output. A use of any other is refused.
    One(LowerOne),
    Many(LowerMany),
    /// May take more than tensors, enter subgraphs, and write to the script.
    Host(LowerOnHost),
}

pub fn find(node: &NodeProto) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<(&str, &str), &Operator>> =
        LazyLock::new(|| all().map(|(family, operator)| ((family.domain, operator.name), operator)).collect());
    let domain = if is_standard_domain(&node.domain) { "" } else { &node.domain };
    BY_NAME.get(&(domain, node.op_type.as_str())).copied()
}

pub fn all() -> impl Iterator<Item = (&'static Family, &'static Operator)> {
    FAMILIES.iter().flat_map(|family| family.operators.iter().map(move |operator| (family, operator)))
}

impl Operator {
    const fn limits(self, limits: &'static str) -> Operator {
        Operator { limits, ..self }
    }

    pub fn understands(&self, attribute: &str) -> bool {
        self.attributes.split_whitespace().any(|known| known == attribute)
    }

    /// Refuses whatever the lowering would overlook.
    pub fn check(&self, node: &NodeProto) -> Result<()> {
        let unknown: Vec<_> =
            node.attribute.iter().map(|found| &*found.name).filter(|name| !self.understands(name)).collect();
        if !unknown.is_empty() {
            return Err(unsupported(format!("attribute {}", unknown.join(", "))));
        }
        match node.input.iter().rposition(|name| !name.is_empty()) {
            Some(last) if last >= self.max_inputs => Err(unsupported(format!("input {last} (counting from 0)"))),
            _ => Ok(()),
        }
    }
}

const fn standard(title: &'static str, operators: &'static [Operator]) -> Family {
    Family { title, domain: "", operators }
}

const fn one(name: &'static str, max_inputs: usize, attributes: &'static str, lower: LowerOne) -> Operator {
    Operator { name, max_inputs, attributes, limits: "", lowering: Lowering::One(lower) }
}

const fn many(name: &'static str, max_inputs: usize, attributes: &'static str, lower: LowerMany) -> Operator {
    Operator { name, max_inputs, attributes, limits: "", lowering: Lowering::Many(lower) }
}

const fn host(name: &'static str, max_inputs: usize, attributes: &'static str, lower: LowerOnHost) -> Operator {
    Operator { name, max_inputs, attributes, limits: "", lowering: Lowering::Host(lower) }
}

const ANY: usize = usize::MAX;
