//! The platform.

use kernway_calls::*;

use super::arguments::{put_list, require};
use super::extensions::PLATFORM_EXTENSIONS;
use super::query::Query;
use crate::core::platform::{Platform, platform};
use crate::core::{Result, handle};

const fn version(major: cl_version, minor: cl_version) -> cl_version {
    major << 22 | minor << 12
}

/// Null stands for our platform, as it does in other drivers.
pub(super) fn check_platform(handle: cl_platform_id) -> Result<()> {
    if handle.is_null() { Ok(()) } else { handle::get::<Platform>(handle).map(drop) }
}

pub unsafe fn clGetPlatformIDs(room: cl_uint, platforms: *mut cl_platform_id, count: *mut cl_uint) -> Result<()> {
    require(if platforms.is_null() { !count.is_null() } else { room > 0 }, CL_INVALID_VALUE)?;
    // A node that used this driver would serve itself.
    let offered = std::env::var_os("KERNWAY_IN_NODE").is_none().then(|| handle::peek(platform()));
    // SAFETY: the caller's array and count.
    unsafe { put_list(offered.into_iter(), room, platforms, count) };
    require(offered.is_some(), CL_PLATFORM_NOT_FOUND_KHR)
}

pub fn clGetPlatformInfo(platform: cl_platform_id, name: cl_platform_info, query: Query) -> Result<()> {
    check_platform(platform)?;
    match name {
        CL_PLATFORM_PROFILE => query.text("FULL_PROFILE"),
        CL_PLATFORM_VERSION => query.text(concat!("OpenCL 3.0 Kernway ", env!("CARGO_PKG_VERSION"))),
        CL_PLATFORM_NUMERIC_VERSION => query.one(version(3, 0)),
        CL_PLATFORM_NAME | CL_PLATFORM_VENDOR => query.text("Kernway"),
        CL_PLATFORM_ICD_SUFFIX_KHR => query.text("KW"),
        CL_PLATFORM_HOST_TIMER_RESOLUTION => query.one::<cl_ulong>(1),
        CL_PLATFORM_EXTENSIONS => query.text(PLATFORM_EXTENSIONS.join(" ")),
        CL_PLATFORM_EXTENSIONS_WITH_VERSION => {
            let entry = |name: &&str| {
                let mut entry = [&version(1, 0).to_ne_bytes(), name.as_bytes()].concat();
                entry.resize(size_of::<cl_name_version>(), 0);
                entry
            };
            query.list(&PLATFORM_EXTENSIONS.iter().flat_map(entry).collect::<Vec<_>>())
        }
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn clUnloadCompiler() -> Result<()> {
    Ok(())
}

pub fn clUnloadPlatformCompiler(platform: cl_platform_id) -> Result<()> {
    handle::get::<Platform>(platform).map(drop)
}
