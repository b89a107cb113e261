//! The platform, the accelerator, its sub-devices, and contexts.

use std::ops::Range;
use std::sync::LazyLock;

use kernway_calls::*;

use crate::kernels::Design;
use crate::object::{Handle, Kind};
use crate::{Result, require};

pub struct Platform;

impl Kind for Platform {
    const INVALID: cl_int = CL_INVALID_PLATFORM;
}

pub static PLATFORM: LazyLock<Handle<Platform>> = LazyLock::new(|| Platform.register());
pub static ACCELERATOR: LazyLock<Handle<Device>> = LazyLock::new(|| Device { units: None }.register());

pub struct Device {
    /// A sub-device's compute units, as the container numbers them.
    pub units: Option<Range<usize>>,
}

impl Kind for Device {
    const INVALID: cl_int = CL_INVALID_DEVICE;
}

impl Device {
    pub fn unit_count(&self) -> usize {
        let loaded = || Design::loaded().map_or(0, |design| design.container.compute_units().count());
        self.units.as_ref().map_or_else(loaded, Range::len)
    }

    pub fn has_unit(&self, unit: usize) -> bool {
        self.units.as_ref().is_none_or(|units| units.contains(&unit))
    }

    /// Shares out the loaded container's compute units, `size` to a sub-device.
    pub fn partition(&self, size: usize) -> Result<Vec<Handle<Self>>> {
        require(self.units.is_none() && size > 0, CL_INVALID_VALUE)?;
        let count = self.unit_count() / size;
        require(count > 0, CL_DEVICE_PARTITION_FAILED)?;
        Ok((0..count).map(|index| Self { units: Some(index * size..(index + 1) * size) }.register()).collect())
    }
}

/// As on the vendor's runtime, the objects of one context work in any other: they are all on the one card.
pub struct Context {
    pub devices: Vec<Handle<Device>>,
    pub properties: Vec<cl_context_properties>,
}

impl Kind for Context {
    const INVALID: cl_int = CL_INVALID_CONTEXT;
}
