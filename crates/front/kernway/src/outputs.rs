use std::ops::Index;
use std::sync::Arc;

use crate::{Port, Tensor};

/// The named results of a run, in the model's order. The default holds none.
#[derive(Clone, Debug)]
pub struct Outputs<T = Tensor> {
    pub(crate) ports: Arc<[Port]>,
    pub(crate) tensors: Vec<T>,
}

// Only for host tensors, so that `Outputs::default()` needs no annotation.
impl Default for Outputs {
    fn default() -> Outputs {
        Outputs { ports: Arc::default(), tensors: Vec::new() }
    }
}

impl<T> Outputs<T> {
    /// The output called `name`.
    pub fn get(&self, name: &str) -> Option<&T> {
        self.iter().find_map(|(known, tensor)| (known == name).then_some(tensor))
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &T)> {
        self.ports.iter().map(|port| port.name.as_str()).zip(&self.tensors)
    }

    /// The tensors alone.
    pub fn into_tensors(self) -> Vec<T> {
        self.tensors
    }
}

/// Like [`Outputs::get`], but panics if there is no such output.
impl<T> Index<&str> for Outputs<T> {
    type Output = T;

    fn index(&self, name: &str) -> &T {
        self.get(name).unwrap_or_else(|| panic!("the model has no output {name:?}"))
    }
}
