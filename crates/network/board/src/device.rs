//! The platform, its cards, their sub-devices, and contexts.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::{env, fs};

use kernway_calls::*;

use crate::kernels::Design;
use crate::object::{Handle, Kind};
use crate::{Result, lock, require};

const MAX_CARDS: usize = 64;

pub struct Platform;

impl Kind for Platform {
    const INVALID: cl_int = CL_INVALID_PLATFORM;
}

pub static PLATFORM: LazyLock<Handle<Platform>> = LazyLock::new(|| Platform.register());

pub static CARDS: LazyLock<Vec<Handle<Device>>> = LazyLock::new(|| {
    let count = configured_cards().unwrap_or(1).clamp(1, MAX_CARDS);
    (0..count).map(|card| Device { card, units: None, loaded: Arc::default() }.register()).collect()
});

/// What `emconfigutil --nd` asked for. Its file is where the vendor's runtime looks for it.
fn configured_cards() -> Option<usize> {
    let beside_program = || Some(env::current_exe().ok()?.parent()?.to_owned());
    let file = env::var_os("EMCONFIG_PATH").map(PathBuf::from).or_else(beside_program)?.join("emconfig.json");
    let text = fs::read_to_string(file).ok()?;
    let settings: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    settings["Platform"]["Boards"][0]["NumBoards"].to_string().trim_matches('"').parse().ok()
}

pub struct Device {
    /// Its place in [`CARDS`], or its parent's.
    pub card: usize,
    /// A sub-device's compute units, as the container numbers them.
    pub units: Option<Range<usize>>,
    /// What was last loaded onto the card, while something still uses it.
    loaded: Arc<Mutex<Weak<Design>>>,
}

impl Kind for Device {
    const INVALID: cl_int = CL_INVALID_DEVICE;
}

impl Device {
    /// A card is not programmed again with what it already holds, so its streams keep their contents.
    pub fn load(&self, file: &[u8]) -> Result<Arc<Design>> {
        let mut loaded = lock(&self.loaded);
        let design = loaded.upgrade().filter(|design| design.file == file);
        let design = design.map_or_else(|| Design::load(file).map(Arc::new), Ok)?;
        *loaded = Arc::downgrade(&design);
        Ok(design)
    }

    pub fn unit_count(&self) -> usize {
        let loaded = || lock(&self.loaded).upgrade().map_or(0, |design| design.container.compute_units().count());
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
        let part = |first| Self { card: self.card, units: Some(first..first + size), loaded: self.loaded.clone() };
        Ok((0..count).map(|index| part(index * size).register()).collect())
    }
}

/// As on the vendor's runtime, the objects of one context work in any other.
pub struct Context {
    pub devices: Vec<Handle<Device>>,
    pub properties: Vec<cl_context_properties>,
}

impl Kind for Context {
    const INVALID: cl_int = CL_INVALID_CONTEXT;
}
