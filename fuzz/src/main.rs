//! Runs the target that `KERNWAY_FUZZ_TARGET` names. `cargo xtask fuzz` builds and starts it.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<kernway_fuzz::Target> = LazyLock::new(|| {
    let name = std::env::var("KERNWAY_FUZZ_TARGET").unwrap_or_default();
    let found = kernway_fuzz::TARGETS.iter().find(|(known, _)| *known == name);
    found.unwrap_or_else(|| panic!("the targets are {:?}", kernway_fuzz::TARGETS.map(|(name, _)| name))).1
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));
