//! What the GPU drivers share: all that does not depend on the vendor's API.

pub(crate) mod library;

use kernway_base::GpuLevel;
use kernway_device::Error;

/// A GPU, and the limits that kernels are sized from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Info {
    pub name: String,
    pub level: GpuLevel,
    /// In one block.
    pub max_threads: u32,
    /// The most shared memory that one block can ask for.
    pub shared_bytes: usize,
    /// Multiprocessors, or compute units.
    pub processors: u32,
    pub memory_bytes: u64,
}

/// `family` is what comes before the colon in a device's name.
pub(crate) fn no_such_device(family: &str, index: usize, count: usize, remedy_for_none: &str) -> Error {
    Error::Unavailable(match count {
        0 => format!("there is no device {family}:{index}: the driver finds none; {remedy_for_none}"),
        1 => format!("there is no device {family}:{index}; the only one is {family}:0"),
        _ => format!("there is no device {family}:{index}; choose from {family}:0 to {family}:{}", count - 1),
    })
}
