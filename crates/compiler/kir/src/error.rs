pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("line {line}: {cause}")]
    Syntax { line: usize, cause: String },
    #[error("kernel {kernel} is invalid at `{statement}`: {cause}")]
    Invalid { kernel: String, statement: String, cause: String },
    /// What would be undefined behaviour in machine code.
    #[error("task {task} of kernel {kernel} faults at `{statement}`: {cause}")]
    Fault { kernel: String, task: i64, statement: String, cause: String },
}
