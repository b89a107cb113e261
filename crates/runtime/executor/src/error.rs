use kernway_base::{DType, Symbol, TensorError};
use kernway_device::ErrorClass;
use kernway_module::SizeError;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "the module has code for {}, but {device} runs only {}; compile the model again with --target {}, \
         or choose another --device",
        compiled.join(", "),
        runnable.join(", "),
        runnable.first().map_or("cpu", String::as_str)
    )]
    NoTarget { compiled: Vec<String>, device: String, runnable: Vec<String> },

    #[error("input {name:?} is missing; the model takes {takes}")]
    MissingInput { name: String, takes: String },
    #[error("the model has no input {name:?}; it takes {takes}")]
    UnknownInput { name: String, takes: String },
    #[error("input {name:?} is given twice")]
    RepeatedInput { name: String },
    #[error("input {name:?} holds {found}, but the model takes {expected}; convert it")]
    InputType { name: String, expected: DType, found: DType },
    #[error("input {name:?} is on {found}, but the model is loaded on {expected}; download it, and upload it there")]
    InputDevice { name: String, expected: String, found: String },
    #[error("input {name:?} has shape {found:?}, but the model takes {expected}: {detail}")]
    InputShape { name: String, expected: String, found: Vec<usize>, detail: String },
    #[error("axis {axis} of input {name:?} is {found}, past the limit of {} for a free dimension", Symbol::MAX)]
    DimensionTooLarge { name: String, axis: usize, found: usize },
    #[error(
        "the model cannot take these inputs{at}: {reason}\n\
         if the ONNX model allows these shapes, compile it for them with --shape or --inputs"
    )]
    Requirement { reason: String, at: String },
    /// A requirement of sizes that depend on data alone, which no fixed shapes would lift.
    #[error("the model cannot take these inputs{at}: {reason}")]
    Assumption { reason: String, at: String },
    #[error("the size of {what}{at} {cause}")]
    Size { what: String, at: String, cause: SizeError },

    #[error("the module keeps no cache; compile the model with --keep-cache")]
    NoCache,
    #[error(
        "these inputs take {found} bytes of the cache for each position, and those before them took {held}; \
         keep the batch's size, or empty the cache"
    )]
    CacheShape { held: usize, found: usize },
    #[error("a module that keeps its cache takes its other inputs from the host; use `run_cached`")]
    CacheOnDevice,
    #[error("cannot allocate room for the inputs: {0}")]
    Staging(TensorError),

    #[error("node {node:?} got index {index}, which is out of range: {}", valid_indices(*extent))]
    IndexOutOfRange { node: String, index: i64, extent: i64 },
    #[error("node {node:?} reads index {index} of {what}, which is out of range: the axis has {extent} entries")]
    ReadOutOfRange { node: String, what: String, index: i64, extent: i64 },
    #[error("node {node:?} divides an integer by zero; check the inputs")]
    DivisionByZero { node: String },

    #[error("input {name:?} differs from the value that the model was compiled for; compile it again for this one")]
    InputValue { name: String },
    #[error("node {node:?} cannot take its inputs: {problem}")]
    Host { node: String, problem: String },

    #[error("cannot allocate output {name:?}: {cause}")]
    Output { name: String, cause: TensorError },
    #[error("cannot download a tensor: {0}")]
    Download(TensorError),
    #[error(transparent)]
    Device(#[from] kernway_device::Error),
}

impl Error {
    pub fn class(&self) -> ErrorClass {
        match self {
            Error::Device(error) => error.class(),
            Error::NoTarget { .. } => ErrorClass::Unavailable,
            Error::DimensionTooLarge { .. } | Error::Output { .. } | Error::Download(_) | Error::Staging(_) => {
                ErrorClass::Limit
            }
            Error::Size { cause: SizeError::Overflow, .. } => ErrorClass::Limit,
            _ => ErrorClass::InvalidInput,
        }
    }
}

fn valid_indices(extent: i64) -> String {
    match extent {
        ..=0 => "the axis is empty".into(),
        _ => format!("the axis has {extent} entries, so indices go from {} to {}", -extent, extent - 1),
    }
}
