//! What the CPU needs of outside libraries. Opening them is left to whoever supplies a [`Libraries`].
#![allow(unsafe_code)]

use kernway_base::{Library, LibraryCall};
use kernway_device::{Error, Launch, Result};

/// The addresses of a call's result and its two operands.
pub type Buffers = (*mut f32, *const f32, *const f32);

pub trait Libraries: Sync {
    /// The error says where the library was sought and how to get it.
    fn open(&self, library: Library) -> Result<()>;

    fn plan(&self, call: &LibraryCall, launch: &Launch, threads: usize) -> Result<Box<dyn Plan>>;
}

/// One call at known sizes.
pub trait Plan: Send + Sync {
    fn tasks(&self) -> usize;

    fn scratch_bytes(&self) -> usize {
        0
    }

    /// Fails with the library's words.
    ///
    /// # Safety
    /// The buffers and the scratch memory must have the planned sizes, and only this plan's other tasks may use the
    /// result meanwhile.
    unsafe fn run(&self, buffers: Buffers, scratch: *mut f32, task: usize) -> Result<(), String>;

    /// Frees what the next run can make again.
    fn release(&mut self) {}
}

pub(crate) struct NoLibraries;

impl Libraries for NoLibraries {
    fn open(&self, library: Library) -> Result<()> {
        let name = library.name();
        Err(Error::Refused(format!(
            "the module calls {name}, and the small runtime opens no outside library; compile it without --libs"
        )))
    }

    fn plan(&self, _: &LibraryCall, _: &Launch, _: usize) -> Result<Box<dyn Plan>> {
        Err(Error::Misuse("a library that was never opened was given work"))
    }
}

/// The call that stands at the start of `code`, with its library opened, unless that is machine code.
pub(crate) fn call_at(code: &[u8], libraries: &dyn Libraries) -> Result<Option<LibraryCall>> {
    let Some(record) = code.strip_prefix(LibraryCall::CPU_MARK) else { return Ok(None) };
    let unreadable = |_| Error::Refused("the module has a library call that this version cannot read".into());
    let call: LibraryCall = postcard::from_bytes(record).map_err(unreadable)?;
    libraries.open(call.library)?;
    Ok(Some(call))
}
