//! Kernway's errors as the exceptions of `kernway.errors`.

use kernway::ErrorKind;
use pyo3::prelude::*;

/// Made without the GIL, and raised with it.
pub enum Failure {
    Kernway(anyhow::Error),
    Python(PyErr),
}

pub type Result<T> = std::result::Result<T, Failure>;

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Failure {
        Failure::Kernway(error)
    }
}

impl From<kernway::Error> for Failure {
    fn from(error: kernway::Error) -> Failure {
        Failure::Kernway(error.into())
    }
}

impl From<kernway::TensorError> for Failure {
    fn from(error: kernway::TensorError) -> Failure {
        kernway::Error::from(error).into()
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Failure {
        Failure::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> PyErr {
        let error = match failure {
            Failure::Kernway(error) => error,
            Failure::Python(error) => return error,
        };
        let own = error.downcast_ref::<kernway::Error>();
        let program = error.downcast_ref::<kernway::expr::Error>().map(|error| kernway::Error::from(error.clone()));
        let class = match own.or(program.as_ref()).map(kernway::Error::kind) {
            Some(ErrorKind::Io) => "FileError",
            Some(ErrorKind::InvalidModel) => "InvalidModelError",
            Some(ErrorKind::InvalidModule) => "InvalidModuleError",
            Some(ErrorKind::InvalidInput) => "InvalidInputError",
            Some(ErrorKind::Unsupported) => "UnsupportedError",
            Some(ErrorKind::Limit) => "LimitError",
            // Only downloads and the system fail with no kind.
            Some(ErrorKind::Unavailable) | None => "UnavailableError",
            Some(_) => "InternalError",
        };
        let raised = exception(class, error.chain().map(ToString::to_string).collect::<Vec<_>>().join(": "));
        Python::attach(|py| {
            let described = own.map_or(Ok(()), |own| {
                raised.value(py).setattr("inputs_to_fix", own.inputs_to_fix())?;
                raised.value(py).setattr("needs_fixed_shapes", own.needs_fixed_shapes())
            });
            described.err().unwrap_or(raised)
        })
    }
}

pub fn exception(class: &str, message: String) -> PyErr {
    Python::attach(|py| {
        let made = py.import("kernway.errors").and_then(|errors| errors.call_method1(class, (message,)));
        made.map_or_else(|error| error, PyErr::from_value)
    })
}

pub fn fail<T>(class: &str, message: String) -> Result<T> {
    Err(exception(class, message).into())
}
