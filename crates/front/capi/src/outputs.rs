//! What a run leaves behind.

use std::borrow::Cow;
use std::ffi::{CStr, CString};
use std::sync::Arc;

use kernway_base::Tensor;

use crate::failure::{Failure, Result};
use crate::view::View;

/// The results of a run, and the memory that the next run reuses. One thread uses it at a time.
#[derive(Default)]
pub struct Outputs {
    pub(crate) names: Arc<[CString]>,
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) views: Vec<View>,
    /// Copies of the last run's inputs.
    pub(crate) inputs: Vec<(String, Tensor)>,
}

impl Outputs {
    pub fn iter(&self) -> impl Iterator<Item = (Cow<'_, str>, &Tensor)> {
        self.names.iter().map(|name| name.to_string_lossy()).zip(&self.tensors)
    }

    pub(crate) fn publish(&mut self, names: Arc<[CString]>) {
        self.names = names;
        self.views.clear();
        self.views.extend(self.names.iter().zip(&self.tensors).map(|(name, tensor)| View::of(name, tensor)));
    }

    /// After a failure nothing is left that could be taken for a result.
    pub(crate) fn clear(&mut self) {
        self.views.clear();
        self.tensors.clear();
    }

    pub(crate) fn find(&self, name: &CStr) -> Result<&View> {
        let found = self.names.iter().zip(&self.views).find(|(known, _)| known.as_c_str() == name);
        found.map(|(_, view)| view).ok_or_else(|| {
            let names = &self.names[..self.views.len()];
            Failure::argument(format!("there is no output {name:?}; the last run gave {names:?}"))
        })
    }
}
