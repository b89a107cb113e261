//! A compiled model.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::errors::Result;

/// What `kernway.Module` holds.
#[pyclass(frozen, module = "kernway._native")]
pub struct Module(pub kernway::Module);

#[pymethods]
impl Module {
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf) -> Result<Module> {
        Ok(Module(py.detach(|| kernway::Module::open(path))?))
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, data: &[u8]) -> Result<Module> {
        Ok(Module(py.detach(|| kernway::Module::from_bytes(data))?))
    }

    fn to_bytes(&self, py: Python<'_>) -> Result<Vec<u8>> {
        Ok(py.detach(|| self.0.to_bytes())?)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        Ok(py.detach(|| self.0.save(path))?)
    }

    fn verify(&self, py: Python<'_>) -> Result<()> {
        Ok(py.detach(|| self.0.verify())?)
    }

    fn targets(&self) -> Vec<String> {
        self.0.targets().iter().map(ToString::to_string).collect()
    }
}
