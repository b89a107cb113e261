use std::fmt;

use kernway_base::TensorError;
use kernway_device::ErrorClass;

/// The result of anything here that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its text, which is for people and may change, gives the cause; programs match on [`Error::kind`].
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    inputs: Vec<String>,
    needs_fixed_shapes: bool,
}

/// What went wrong, as far as a program can act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file cannot be read or written.
    Io,
    /// The model is not valid ONNX.
    InvalidModel,
    /// The file is not a module, or is damaged.
    InvalidModule,
    /// An input is missing, misshapen or holds a bad value, such as an index out of range.
    InvalidInput,
    /// This version cannot do it: an operator, a target or a newer module format.
    Unsupported,
    /// Memory, or a stated limit, is too small.
    Limit,
    /// This machine lacks something: LLVM, NVRTC, the device, or the instructions that a module needs. Or a node
    /// cannot be reached, refuses the key, or is lost.
    Unavailable,
    /// A fault in Kernway.
    Internal,
}

impl Error {
    /// The class of this failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The inputs whose values decide the structure of a model that was not compiled for that reason. Give them to
    /// `Compiler::value` and compile again, which may name more.
    pub fn inputs_to_fix(&self) -> &[String] {
        &self.inputs
    }

    /// Whether a compile or a run may succeed if the model is compiled for the inputs' shapes, with `Compiler::shape`.
    pub fn needs_fixed_shapes(&self) -> bool {
        self.needs_fixed_shapes
    }

    pub(crate) fn needing_fixed_shapes(self, needs_fixed_shapes: bool) -> Error {
        Error { needs_fixed_shapes, ..self }
    }

    #[cfg(feature = "compiler")]
    pub(crate) fn with_inputs_to_fix(self, inputs: Vec<String>) -> Error {
        Error { inputs, ..self }
    }

    pub(crate) fn new(kind: ErrorKind, cause: impl fmt::Display) -> Error {
        Error { kind, message: cause.to_string(), inputs: Vec::new(), needs_fixed_shapes: false }
    }

    // These are not `From`, which would make the inner crates' errors part of this crate's interface.

    pub(crate) fn from_module(error: kernway_module::Error) -> Error {
        use kernway_module::Error::*;
        let kind = match error {
            Read { .. } | Write { .. } => ErrorKind::Io,
            NewerVersion { .. } => ErrorKind::Unsupported,
            Invalid { .. } => ErrorKind::Internal,
            _ => ErrorKind::InvalidModule,
        };
        Error::new(kind, error)
    }

    pub(crate) fn from_executor(error: kernway_executor::Error) -> Error {
        let is_requirement = matches!(error, kernway_executor::Error::Requirement { .. });
        Error::new(class_kind(error.class()), error).needing_fixed_shapes(is_requirement)
    }

    pub(crate) fn from_device(error: kernway_device::Error) -> Error {
        Error::new(class_kind(error.class()), error)
    }

    pub(crate) fn from_remote(failure: kernway_remote::Failure) -> Error {
        Error::new(class_kind(failure.class), failure.message)
    }
}

fn class_kind(class: ErrorClass) -> ErrorKind {
    match class {
        ErrorClass::InvalidInput => ErrorKind::InvalidInput,
        ErrorClass::InvalidModule => ErrorKind::InvalidModule,
        ErrorClass::Unsupported => ErrorKind::Unsupported,
        ErrorClass::Limit => ErrorKind::Limit,
        ErrorClass::Unavailable => ErrorKind::Unavailable,
        ErrorClass::Internal => ErrorKind::Internal,
    }
}

impl From<TensorError> for Error {
    fn from(error: TensorError) -> Error {
        let too_large = matches!(error, TensorError::TooLarge { .. });
        Error::new(if too_large { ErrorKind::Limit } else { ErrorKind::InvalidInput }, error)
    }
}
