//! Containers once loaded, their kernels, and the two places where kernels run.

mod design;
mod driver;
mod kernel;
mod library;
mod shape;

pub use design::{Design, Program};
pub use driver::DriverBuffer;
pub use kernel::{Kernel, Value};
pub use shape::{MAX_GROUP, Shape};
