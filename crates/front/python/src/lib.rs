//! The native half of the Python package, `kernway._native`: arrays in and out, and waiting without the GIL.
//!
//! All that a run does is here, so that no Python code lies on its way. Defaults, result classes and the likeness to
//! other libraries are in `python/kernway`, and `_native.pyi` there describes this module.

mod arrays;
mod compiling;
mod devices;
mod dlpack;
mod errors;
mod feed;
mod fork;
mod module;
mod session;
mod tensor;
mod tuning;
mod waiting;
mod watch;

use pyo3::prelude::*;

#[pymodule]
fn _native(native: &Bound<'_, PyModule>) -> PyResult<()> {
    fork::watch();
    native.add("__version__", env!("CARGO_PKG_VERSION"))?;
    native.add("MODULE_MAGIC", &kernway_module::MAGIC[..])?;
    native.add_class::<module::Module>()?;
    native.add_class::<session::Cache>()?;
    native.add_class::<session::Session>()?;
    native.add_class::<tensor::Tensor>()?;
    native.add_class::<waiting::RunOptions>()?;
    native.add_class::<watch::Watch>()?;
    native.add_function(wrap_pyfunction!(compiling::compile, native)?)?;
    native.add_function(wrap_pyfunction!(compiling::describe, native)?)?;
    native.add_function(wrap_pyfunction!(compiling::emit, native)?)?;
    native.add_function(wrap_pyfunction!(compiling::locate, native)?)?;
    native.add_function(wrap_pyfunction!(devices::choose_device, native)?)?;
    native.add_function(wrap_pyfunction!(devices::local_devices, native)?)?;
    native.add_function(wrap_pyfunction!(devices::node_devices, native)?)?;
    native.add_function(wrap_pyfunction!(tuning::tune, native)?)?;
    native.add_function(wrap_pyfunction!(tuning::work_for_tuner, native)?)?;
    native.add_function(wrap_pyfunction!(waiting::await_abandoned, native)?)
}
