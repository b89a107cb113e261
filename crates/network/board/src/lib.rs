//! The OpenCL layer that emulates a Xilinx board.

use kernway_calls::{Calls, cl_icd_dispatch};

/// Puts the board over `driver` if `KERNWAY_BOARD` names one. Objects of its own start with `dispatch`.
pub fn over(driver: &'static dyn Calls, _dispatch: &'static cl_icd_dispatch) -> &'static dyn Calls {
    driver
}

/// The headers that host programs include beside OpenCL's: each one's path under an include folder, and its text.
pub const HOST_HEADERS: &[(&str, &str)] = &[];
