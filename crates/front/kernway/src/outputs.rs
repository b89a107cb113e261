use std::ops::Index;
use std::sync::Arc;

use crate::{Port, Tensor};

/// The named results of a run, in the model's order. The default holds none.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    pub(crate) ports: Arc<[Port]>,
    pub(crate) tensors: Vec<Tensor>,
}

impl Outputs {
    /// The output called `name`.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.iter().find_map(|(known, tensor)| (known == name).then_some(tensor))
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.ports.iter().map(|port| port.name.as_str()).zip(&self.tensors)
    }

    /// The tensors alone.
    pub fn into_tensors(self) -> Vec<Tensor> {
        self.tensors
    }
}

/// Like [`Outputs::get`], but panics if there is no such output.
impl Index<&str> for Outputs {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        self.get(name).unwrap_or_else(|| panic!("the model has no output {name:?}"))
    }
}
