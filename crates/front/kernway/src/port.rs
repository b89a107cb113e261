use std::fmt;

use kernway_base::{DType, Dim};
use kernway_module::plan;

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// As the model spells it.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// One extent for each axis.
    pub shape: Vec<Extent>,
}

/// The length of one axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Extent {
    /// The same in every run.
    Fixed(usize),
    /// Decided by each run's inputs: the name of a free dimension, or an expression over such names.
    Free(String),
}

impl Port {
    pub(crate) fn list(ports: &[plan::Port], symbols: &[String]) -> Vec<Port> {
        let extent = |dim: &Dim| dim.as_usize().map_or_else(|| Extent::Free(dim.named(symbols)), Extent::Fixed);
        let port = |port: &plan::Port| Port {
            name: port.name.clone(),
            dtype: port.dtype,
            shape: port.shape.iter().map(extent).collect(),
        };
        ports.iter().map(port).collect()
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Extent::Fixed(extent) => extent.fmt(f),
            Extent::Free(name) => name.fmt(f),
        }
    }
}
