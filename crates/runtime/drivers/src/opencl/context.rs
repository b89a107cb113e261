//! Finds the devices of all platforms, reads their limits, and opens one.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use kernway_base::GpuLevel;
use kernway_device::{Error, Result};

use super::api::{self, Functions, Owned, Status};
use crate::gpu::Info;
use crate::gpu::library::{Handle, text_of};

#[derive(Clone, Copy)]
pub struct DeviceId {
    api: &'static Functions,
    platform: Handle,
    handle: Handle,
}

/// A platform that fails to answer has no devices: one broken driver must not hide the others.
pub fn devices() -> Result<Vec<DeviceId>> {
    // Drivers start up in these calls, and some tell a second thread meanwhile that they have no devices.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let api = Functions::get()?;
    // SAFETY: it writes the count, and no more handles than there is room for.
    let mut platforms = handles(|capacity, list, count| unsafe { (api.clGetPlatformIDs)(capacity, list, count) });
    // Registering our own driver must not renumber this machine's devices. Under `exec` it is the only platform.
    if platforms.len() > 1 {
        platforms.retain(|&platform| !platform_name(api, platform).is_ok_and(|name| name == "Kernway"));
    }
    let of_platform = |platform| {
        // SAFETY: as above.
        let devices = handles(|capacity, list, count| unsafe {
            (api.clGetDeviceIDs)(platform, api::DEVICE_TYPE_ALL, capacity, list, count)
        });
        devices.into_iter().map(move |handle| DeviceId { api, platform, handle })
    };
    Ok(platforms.into_iter().flat_map(of_platform).collect())
}

fn handles(query: impl Fn(u32, *mut Handle, *mut u32) -> Status) -> Vec<Handle> {
    let mut count = 0;
    query(0, ptr::null_mut(), &mut count);
    let mut list = vec![Handle::default(); count as usize];
    if count > 0 && query(count, list.as_mut_ptr(), ptr::null_mut()) == api::SUCCESS { list } else { Vec::new() }
}

fn platform_name(api: &Functions, platform: Handle) -> Result<String> {
    // SAFETY: it writes the size, and no more bytes than there is room for.
    let name = api::query_bytes(|room, value, size| unsafe {
        (api.clGetPlatformInfo)(platform, api::PLATFORM_NAME, room, value, size)
    });
    Ok(text_of(&name?))
}

impl DeviceId {
    pub fn info(&self) -> Result<Info> {
        let threads = self.number(api::DEVICE_MAX_WORK_GROUP_SIZE)?.min(self.number(api::DEVICE_MAX_WORK_ITEM_SIZES)?);
        // NVIDIA keeps the start of local memory for itself, and a launch that asks for all that it reports fails.
        let reserved = if platform_name(self.api, self.platform)?.starts_with("NVIDIA") { 16 } else { 0 };
        Ok(Info {
            name: text_of(&self.property(api::DEVICE_NAME)?),
            level: GpuLevel::OpenCl,
            max_threads: u32::try_from(threads).unwrap_or(u32::MAX),
            shared_bytes: self.number(api::DEVICE_LOCAL_MEM_SIZE)?.saturating_sub(reserved) as usize,
            processors: self.number(api::DEVICE_MAX_COMPUTE_UNITS)? as u32,
            memory_bytes: self.number(api::DEVICE_GLOBAL_MEM_SIZE)?,
        })
    }

    fn property(&self, what: u32) -> Result<Vec<u8>> {
        // SAFETY: it writes the size, and no more bytes than there is room for.
        api::query_bytes(|room, value, size| unsafe {
            (self.api.clGetDeviceInfo)(self.handle, what, room, value, size)
        })
    }

    /// A property of four or eight bytes, or the first of a list of sizes.
    fn number(&self, what: u32) -> Result<u64> {
        let bytes = self.property(what)?;
        let wide = bytes.first_chunk().map(|bytes| u64::from_ne_bytes(*bytes));
        Ok(wide.or_else(|| bytes.first_chunk().map(|bytes| u32::from_ne_bytes(*bytes).into())).unwrap_or(0))
    }
}

pub struct Context {
    pub api: &'static Functions,
    /// What `--device` calls it.
    pub name: String,
    pub info: Info,
    pub device: Handle,
    pub context: Owned,
    /// The alignment that the device gives a buffer, in bytes.
    pub alignment: usize,
    pub max_buffer_bytes: usize,
    /// Whether division and square root can be made as exact as they are on a CPU.
    pub can_round_correctly: bool,
    is_pocl: bool,
}

impl Context {
    /// The device's one context, because a buffer cannot leave the context that it was made in.
    pub fn shared(id: DeviceId, index: usize) -> Result<Arc<Context>> {
        static OPEN: Mutex<Vec<Weak<Context>>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|context| context.strong_count() > 0);
        if let Some(context) = open.iter().filter_map(Weak::upgrade).find(|context| context.device == id.handle) {
            return Ok(context);
        }
        let context = Arc::new(Context::open(id, index)?);
        open.push(Arc::downgrade(&context));
        Ok(context)
    }

    fn open(id: DeviceId, index: usize) -> Result<Context> {
        let (api, none) = (id.api, Handle::default());
        let properties = [api::CONTEXT_PLATFORM, id.platform.0, 0];
        // SAFETY: the properties end in zero, and there is one device and no callback.
        let context = Owned::create(api.clReleaseContext, |status| unsafe {
            (api.clCreateContext)(properties.as_ptr(), 1, &id.handle, none, none, status)
        });
        let context = context.map_err(|status| {
            let cause = api::explain(status);
            Error::Unavailable(format!("cannot open opencl:{index}: {cause}; check its driver with `clinfo`"))
        })?;
        Ok(Context {
            api,
            name: format!("opencl:{index}"),
            info: id.info()?,
            device: id.handle,
            context,
            alignment: id.number(api::DEVICE_MEM_BASE_ADDR_ALIGN)? as usize / 8,
            max_buffer_bytes: id.number(api::DEVICE_MAX_MEM_ALLOC_SIZE)? as usize,
            can_round_correctly: id.number(api::DEVICE_SINGLE_FP_CONFIG)? & api::FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0,
            is_pocl: platform_name(id.api, id.platform)? == "Portable Computing Language",
        })
    }

    /// To be held during a run. PoCL can abort the process when two queues run one kernel on grids of different sizes,
    /// so there the runs take turns. Each has all the cores anyway.
    pub fn turn(&self) -> Option<MutexGuard<'static, ()>> {
        static TURN: Mutex<()> = Mutex::new(());
        self.is_pocl.then(|| TURN.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn queue(&self, properties: u64) -> Result<Owned> {
        // SAFETY: the device is the context's.
        let queue = Owned::create(self.api.clReleaseCommandQueue, |status| unsafe {
            (self.api.clCreateCommandQueue)(self.context.handle, self.device, properties, status)
        });
        queue.map_err(|status| self.failure("create a command queue", status))
    }

    /// A buffer that kernels may write.
    pub fn allocate(&self, bytes: usize) -> Result<Owned> {
        self.buffer("one buffer of this run", api::MEM_READ_WRITE, bytes.max(1), ptr::null())
    }

    /// A constant buffer with a copy of `bytes`.
    pub fn upload(&self, what: &'static str, bytes: &[u8]) -> Result<Owned> {
        let bytes = if bytes.is_empty() { &[0] } else { bytes };
        self.buffer(what, api::MEM_READ_ONLY | api::MEM_COPY_HOST_PTR, bytes.len(), bytes.as_ptr())
    }

    fn buffer(&self, what: &'static str, flags: u64, bytes: usize, host: *const u8) -> Result<Owned> {
        if bytes > self.max_buffer_bytes {
            return Err(Error::OutOfMemory { what, needed: bytes as u64, available: self.max_buffer_bytes as u64 });
        }
        // SAFETY: `host` is null, or has that many bytes, which are only copied.
        let buffer = Owned::create(self.api.clReleaseMemObject, |status| unsafe {
            (self.api.clCreateBuffer)(self.context.handle, flags, bytes, host, status)
        });
        buffer.map_err(|status| self.failure("allocate device memory", status))
    }

    pub fn check(&self, action: &'static str, status: Status) -> Result<()> {
        if status == api::SUCCESS { Ok(()) } else { Err(self.failure(action, status)) }
    }

    /// Drivers allocate late, so any command may be the one to run out of memory.
    pub fn failure(&self, action: &'static str, status: Status) -> Error {
        match status {
            api::MEM_OBJECT_ALLOCATION_FAILURE | api::OUT_OF_HOST_MEMORY => Error::Refused(format!(
                "cannot {action} on {}: {}; use smaller inputs, or end other programs that use the device",
                self.name,
                api::explain(status)
            )),
            _ => api::failure(action, status),
        }
    }
}
