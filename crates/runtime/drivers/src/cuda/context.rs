//! A device's limits, its primary context, and the ownership of what is made in it.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;

use kernway_base::GpuLevel;
use kernway_device::{Error, Result};

use super::api::{self, Driver, Functions, Status};
use crate::gpu::Info;
use crate::gpu::library::{Handle, text_of};

/// The primary context, which other CUDA libraries in the process share.
pub struct Context {
    pub driver: &'static Driver,
    /// What `--device` calls it.
    pub name: String,
    pub info: Info,
    /// 90 is 9.0.
    pub capability: u32,
    device: i32,
    handle: Handle,
}

impl Context {
    pub fn retain(driver: &'static Driver, index: usize) -> Result<Context> {
        let (device, capability, info) = query(driver, index)?;
        let name = format!("cuda:{index}");
        let mut handle = Handle::default();
        // SAFETY: it writes one handle.
        match unsafe { (driver.api.cuDevicePrimaryCtxRetain)(&mut handle, device) } {
            api::SUCCESS => Ok(Context { driver, name, info, capability, device, handle }),
            status => Err(Error::Unavailable(format!(
                "cannot open {name}: {}; see with `nvidia-smi` whether other programs fill or hold it",
                driver.explain(status)
            ))),
        }
    }

    /// Makes this the thread's context for a while. The caller's own comes back afterwards.
    pub fn enter(&self) -> Result<Current<'_>> {
        // SAFETY: the context is retained.
        self.driver.check("use the GPU", unsafe { (self.driver.api.cuCtxPushCurrent_v2)(self.handle) })?;
        Ok(Current { context: self, on_this_thread: PhantomData })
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
        self.create("create a CUDA stream", self.driver.api.cuStreamDestroy_v2, |api, stream| {
            // SAFETY: it writes one handle.
            unsafe { (api.cuStreamCreate)(stream, api::STREAM_NON_BLOCKING) }
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and all that was made in it has held it alive until now.
        unsafe { (self.driver.api.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}

pub struct Current<'a> {
    context: &'a Context,
    on_this_thread: PhantomData<*const ()>,
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: it undoes this thread's push.
        unsafe { (self.context.driver.api.cuCtxPopCurrent_v2)(&mut Handle::default()) };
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

/// The driver's number for a device, its compute capability and its limits. It needs no context, which is slow to make.
pub fn query(driver: &Driver, index: usize) -> Result<(i32, u32, Info)> {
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
    let capability = get(api::DEVICE_COMPUTE_CAPABILITY_MAJOR)? * 10 + get(api::DEVICE_COMPUTE_CAPABILITY_MINOR)?;
    let info = Info {
        name: text_of(&name),
        level: GpuLevel::Cuda(capability),
        max_threads: get(api::DEVICE_MAX_THREADS_PER_BLOCK)?,
        shared_bytes: get(api::DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
        processors: get(api::DEVICE_MULTIPROCESSOR_COUNT)?,
        memory_bytes: memory_bytes as u64,
    };
    Ok((device, capability, info))
}
