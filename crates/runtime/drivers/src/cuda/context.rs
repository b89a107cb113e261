//! A device's limits, its context, and the ownership of what is made in it.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;

use kernway_device::{Error, Result};

use super::api::{self, Driver, Functions, Status, Terms};
use crate::gpu::Info;
use crate::gpu::library::{Handle, text_of};

/// Other libraries in the process share it.
pub struct Context {
    pub driver: &'static Driver,
    /// What `--device` calls it.
    pub name: String,
    pub info: Info,
    pub device: i32,
    handle: Handle,
}

impl Context {
    pub fn retain(driver: &'static Driver, index: usize) -> Result<Context> {
        let (Terms { family, monitor, .. }, (device, info)) = (driver.maker.terms(), query(driver, index)?);
        let name = format!("{family}:{index}");
        match driver.maker.retain(device) {
            Ok(handle) => Ok(Context { driver, name, info, device, handle }),
            Err(status) => Err(Error::Unavailable(format!(
                "cannot open {name}: {}; see with `{monitor}` whether other programs fill or hold it",
                driver.explain(status)
            ))),
        }
    }

    /// Makes this the thread's context for a while. The caller's own comes back afterwards.
    pub fn enter(&self) -> Result<Current<'_>> {
        let before =
            self.driver.maker.enter(self.handle).map_err(|status| self.driver.failure("use the GPU", status))?;
        Ok(Current { context: self, before, on_this_thread: PhantomData })
    }

    /// Owns the handle that `make` stores, and gives it to `destroy` in the end.
    pub fn create(
        self: &Arc<Self>,
        action: &'static str,
        destroy: unsafe extern "C" fn(Handle) -> Status,
        make: impl FnOnce(&Functions, &mut Handle) -> Status,
    ) -> Result<Owned> {
        let _current = self.enter()?;
        let mut handle = Handle::default();
        self.driver.check(action, make(&self.driver.api, &mut handle))?;
        Ok(Owned { handle, destroy, context: self.clone() })
    }

    /// Device memory, aligned to 256 bytes. The handle is its address.
    pub fn allocate(self: &Arc<Self>, what: &'static str, bytes: usize) -> Result<Owned> {
        let (mut status, mut free) = (api::SUCCESS, 0);
        let memory = self.create("allocate GPU memory", self.driver.api.cuMemFree_v2, |api, address| {
            // SAFETY: these write an address and two sizes.
            unsafe {
                status = (api.cuMemAlloc_v2)(address, bytes.max(1));
                if status == api::OUT_OF_MEMORY {
                    (api.cuMemGetInfo_v2)(&mut free, &mut 0);
                }
            }
            status
        });
        match status {
            api::OUT_OF_MEMORY => Err(Error::OutOfMemory { what, needed: bytes as u64, available: free as u64 }),
            _ => memory,
        }
    }

    /// A stream that never waits for other users of the context.
    pub fn stream(self: &Arc<Self>) -> Result<Owned> {
        self.create("create a stream", self.driver.api.cuStreamDestroy_v2, |api, stream| {
            // SAFETY: it writes one handle.
            unsafe { (api.cuStreamCreate)(stream, api::STREAM_NON_BLOCKING) }
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.driver.maker.release(self.device);
    }
}

pub struct Current<'a> {
    context: &'a Context,
    before: Handle,
    on_this_thread: PhantomData<*const ()>,
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        self.context.driver.maker.leave(self.before);
    }
}

pub struct Owned {
    pub handle: Handle,
    destroy: unsafe extern "C" fn(Handle) -> Status,
    context: Arc<Context>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _current = self.context.enter();
        // SAFETY: this is the handle's only owner. It fails only once a fault has ended the context.
        unsafe { (self.destroy)(self.handle) };
    }
}

/// The driver's number for a device, and its limits. It needs no context, which is slow to make.
pub fn query(driver: &Driver, index: usize) -> Result<(i32, Info)> {
    let check = |status| driver.check("ask for the GPU's properties", status);
    let (mut device, mut name, mut memory_bytes) = (0, [0; 256], 0);
    // SAFETY: each call writes one value, or no more of the name than fits.
    unsafe {
        check((driver.api.cuDeviceGet)(&mut device, index as i32))?;
        check((driver.api.cuDeviceGetName)(name.as_mut_ptr(), name.len() as i32, device))?;
        check((driver.api.cuDeviceTotalMem_v2)(&mut memory_bytes, device))?;
    }
    let get = |attribute| {
        let mut value = 0;
        // SAFETY: it writes one integer.
        check(unsafe { (driver.api.cuDeviceGetAttribute)(&mut value, attribute, device) }).map(|()| value as u32)
    };
    let (name, [max_threads, shared_bytes, processors]) = (text_of(&name), driver.maker.terms().limits.map(get));
    let info = Info {
        level: driver.maker.level(device, &name, &get)?,
        name,
        max_threads: max_threads?,
        shared_bytes: shared_bytes? as usize,
        processors: processors?,
        memory_bytes: memory_bytes as u64,
    };
    Ok((device, info))
}
