//! How a failure reaches C: a status, and a message that the calling thread can ask for.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use kernway_base::TensorError;
use kernway_device::ErrorClass;

/// What went wrong, as far as a program can act on it.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[allow(non_camel_case_types)]
pub enum Status {
    KERNWAY_OK = 0,
    /// A null pointer, an unknown flag, or a cache of another session.
    KERNWAY_INVALID_ARGUMENT = 1,
    /// An input is missing, misnamed, misshapen, of the wrong type, or holds a bad value such as an index out of range.
    KERNWAY_INVALID_INPUT = 2,
    /// It is not a module, or is damaged.
    KERNWAY_INVALID_MODULE = 3,
    /// The file cannot be read.
    KERNWAY_IO = 4,
    /// The module's format is newer than this library.
    KERNWAY_UNSUPPORTED = 5,
    /// Memory, or a stated limit, is too small.
    KERNWAY_LIMIT = 6,
    /// The module has no code for this processor, or calls an outside library.
    KERNWAY_UNAVAILABLE = 7,
    /// A fault in Kernway.
    KERNWAY_INTERNAL = 8,
}

#[derive(Debug)]
pub struct Failure {
    status: Status,
    message: String,
}

pub type Result<T> = std::result::Result<T, Failure>;

thread_local! {
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
}

/// Does the work of a C function, lets no panic out, and keeps the message of a failure.
pub fn guard<T>(work: impl FnOnce() -> Result<T>) -> std::result::Result<T, Status> {
    let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        let message = format!("internal error: {}; please report it", text.unwrap_or("a panic"));
        Err(Failure::new(Status::KERNWAY_INTERNAL, message))
    });
    result.map_err(|Failure { status, message }| {
        // A thread that is ending has nowhere to keep it.
        let _ = LAST_MESSAGE.try_with(|last| last.replace(c_string(&message)));
        status
    })
}

/// Like [`guard`], for work that gives nothing.
pub fn status_of(work: impl FnOnce() -> Result<()>) -> Status {
    guard(work).err().unwrap_or(Status::KERNWAY_OK)
}

pub fn last_message() -> *const c_char {
    LAST_MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// A NUL would end the text early, so it is spelled out.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

impl Failure {
    pub(crate) fn new(status: Status, message: impl fmt::Display) -> Failure {
        Failure { status, message: message.to_string() }
    }

    pub(crate) fn argument(message: impl fmt::Display) -> Failure {
        Failure::new(Status::KERNWAY_INVALID_ARGUMENT, message)
    }

    pub(crate) fn null(what: &str) -> Failure {
        Failure::argument(format_args!("{what} is NULL"))
    }

    pub(crate) fn input(message: impl fmt::Display) -> Failure {
        Failure::new(Status::KERNWAY_INVALID_INPUT, message)
    }

    /// Says where it happened.
    pub(crate) fn at(self, place: impl fmt::Display) -> Failure {
        Failure::new(self.status, format_args!("{place}: {}", self.message))
    }

    fn of_class(class: ErrorClass, message: impl fmt::Display) -> Failure {
        let status = match class {
            ErrorClass::InvalidInput => Status::KERNWAY_INVALID_INPUT,
            ErrorClass::InvalidModule => Status::KERNWAY_INVALID_MODULE,
            ErrorClass::Unsupported => Status::KERNWAY_UNSUPPORTED,
            ErrorClass::Limit => Status::KERNWAY_LIMIT,
            ErrorClass::Unavailable => Status::KERNWAY_UNAVAILABLE,
            ErrorClass::Internal => Status::KERNWAY_INTERNAL,
        };
        Failure::new(status, message)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl From<kernway_module::Error> for Failure {
    fn from(error: kernway_module::Error) -> Failure {
        let status = match error {
            kernway_module::Error::Read { .. } => Status::KERNWAY_IO,
            kernway_module::Error::NewerVersion { .. } => Status::KERNWAY_UNSUPPORTED,
            _ => Status::KERNWAY_INVALID_MODULE,
        };
        Failure::new(status, error)
    }
}

impl From<kernway_executor::Error> for Failure {
    fn from(error: kernway_executor::Error) -> Failure {
        Failure::of_class(error.class(), error)
    }
}

impl From<kernway_device::Error> for Failure {
    fn from(error: kernway_device::Error) -> Failure {
        Failure::of_class(error.class(), error)
    }
}

impl From<TensorError> for Failure {
    fn from(error: TensorError) -> Failure {
        match error {
            TensorError::TooLarge { .. } => Failure::new(Status::KERNWAY_LIMIT, error),
            _ => Failure::input(error),
        }
    }
}
