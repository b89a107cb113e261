//! The OpenCL layer that emulates a Xilinx board, and the headers for its host programs.
//!
//! The board keeps its own queues, events and memory, because the vendor's runtime differs from the specification in
//! all three and because most kernels run in this process. The driver below runs the OpenCL C kernels, through the
//! public API alone; it is not touched until a container holds one. The board knows nothing of nodes or projects.

mod api;
mod buffer;
mod device;
mod headers;
mod kernels;
mod memory;
mod object;
mod schedule;

use std::fmt::Display;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

pub use headers::HOST_HEADERS;
use kernway_calls::{Calls, cl_icd_dispatch, cl_int};

/// Puts the board over `driver` if `KERNWAY_BOARD` names one. Objects of its own start with `dispatch`.
pub fn over(driver: &'static dyn Calls, dispatch: &'static cl_icd_dispatch) -> &'static dyn Calls {
    let Some(name) = std::env::var_os("KERNWAY_BOARD").filter(|name| !name.is_empty()) else { return driver };
    SETTING.get_or_init(|| Setting { name: name.to_string_lossy().into_owned(), driver, dispatch });
    &api::Board
}

struct Setting {
    name: String,
    driver: &'static dyn Calls,
    dispatch: &'static cl_icd_dispatch,
}

impl Setting {
    /// Whether the board is a Zynq or its kin, where the processor and the kernels have one memory.
    fn is_embedded(&self) -> bool {
        kernway_container::Processor::on_board(&self.name).is_some()
    }
}

static SETTING: OnceLock<Setting> = OnceLock::new();

fn setting() -> &'static Setting {
    SETTING.get().expect("the board is reached only through `over`")
}

/// An error is an OpenCL error code.
type Result<T = ()> = std::result::Result<T, cl_int>;

fn require(condition: bool, code: cl_int) -> Result {
    if condition { Ok(()) } else { Err(code) }
}

/// Says what a code alone cannot, since many host programs never look at the code.
fn complain(code: cl_int, message: impl Display) -> cl_int {
    // There is nowhere else to say that standard error is closed.
    let _ = std::io::stderr().write_all(format!("kernway: error: {message}\n").as_bytes());
    code
}

/// A panic has already failed its own call, and must not fail every later one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
