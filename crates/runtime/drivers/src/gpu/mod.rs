//! What the GPU drivers share: all that does not depend on the vendor's API.

pub(crate) mod fault;
pub(crate) mod layout;
pub(crate) mod library;
pub(crate) mod queue;
pub(crate) mod trial;

use std::any::Any;
use std::ffi::CString;

use kernway_base::{CheckedCall, GpuKernel, GpuRecord, LibraryCall};
pub use kernway_device::GpuInfo as Info;
use kernway_device::{Buffer, EntryPoint, Error, Result, SharedBytes};

/// `family` is what comes before the colon in a device's name.
pub(crate) fn no_such_device(family: &str, index: usize, count: usize, remedy_for_none: &str) -> Error {
    Error::Unavailable(match count {
        0 => format!("there is no device {family}:{index}: the driver finds none; {remedy_for_none}"),
        1 => format!("there is no device {family}:{index}; the only one is {family}:0"),
        _ => format!("there is no device {family}:{index}; choose from {family}:0 to {family}:{}", count - 1),
    })
}

/// A kernel's record, and its name for C.
pub(crate) fn decode(code: &[u8], entry: &EntryPoint<'_>) -> Result<(GpuKernel, CString)> {
    let kernel = record(code, entry).and_then(|record| match record {
        GpuRecord::Kernel(kernel) => Some(kernel),
        GpuRecord::Checked(checked) => Some(checked.own),
        GpuRecord::Library(_) => None,
    });
    match (kernel, CString::new(entry.name)) {
        (Some(kernel), Ok(name)) if kernel.threads > 0 && !kernel.image.is_empty() => Ok((kernel, name)),
        _ => Err(Error::Refused(format!("kernel {:?} is damaged; compile the model again", entry.name))),
    }
}

/// `None` if the entry is anything else.
pub(crate) fn library_call(code: &[u8], entry: &EntryPoint<'_>) -> Option<Box<LibraryCall>> {
    match record(code, entry)? {
        GpuRecord::Library(call) => Some(call),
        _ => None,
    }
}

/// `None` if the entry is anything else. [`decode`] gives its own kernel too.
pub(crate) fn checked_call(code: &[u8], entry: &EntryPoint<'_>) -> Option<Box<CheckedCall>> {
    match record(code, entry)? {
        GpuRecord::Checked(checked) => Some(checked),
        _ => None,
    }
}

fn record(code: &[u8], entry: &EntryPoint<'_>) -> Option<GpuRecord> {
    postcard::from_bytes(code.get(usize::try_from(entry.offset).ok()?..)?).ok()
}

/// Refuses a kernel whose blocks need more of something than `device` has.
pub(crate) fn check_limit(kernel: &str, needed: usize, limit: usize, unit: &str, device: &str) -> Result<()> {
    if needed <= limit {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "kernel {kernel:?} needs {needed} {unit} in a block, but {device} allows it {limit}; \
         compile the model again with --device {device}"
    )))
}

/// A driver's own view of `buffer`, if it `fits`.
pub(crate) fn own_buffer<B: Buffer>(buffer: &dyn Buffer, fits: impl FnOnce(&B) -> bool) -> Result<&B> {
    let own = (buffer as &dyn Any).downcast_ref().filter(|own| fits(own));
    own.ok_or(Error::Misuse("a buffer is on another device, or not of the size that was recorded"))
}

pub(crate) const WRONG_DOWNLOAD: Error = Error::Misuse("a download is not of its buffer's size");

pub(crate) fn bytes_of(weight: &SharedBytes) -> &[u8] {
    (**weight).as_ref()
}
