//! Native contexts, and their samplers.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

use kernway_calls::*;
use kernway_wire::opencl::Id;
use kernway_wire::opencl::objects::SamplerSettings;

use super::device::{Device, handles};
use super::native::{Raw, Result, create, list};

pub type ErrorSink = Arc<dyn Fn(Id, String) + Send + Sync>;

/// A driver may call back after a context's release, so the sink lasts as long as the worker, which has one client.
static SINK: OnceLock<ErrorSink> = OnceLock::new();

thread_local! {
    static PROBING: Cell<bool> = const { Cell::new(false) };
}

pub struct Context {
    pub cl: &'static Native,
    pub raw: Raw,
    /// See [`Device::version`].
    pub version: (u32, u32),
    pub devices: Vec<Arc<Device>>,
}

pub struct Sampler {
    pub raw: Raw,
    context: Arc<Context>,
}

impl Context {
    pub fn new(cl: &'static Native, id: Id, devices: Vec<Arc<Device>>, on_error: ErrorSink) -> Result<Context> {
        SINK.get_or_init(|| on_error);
        let first = devices.first().ok_or(CL_INVALID_VALUE)?;
        if devices.iter().any(|device| device.platform != first.platform) {
            return Err(CL_INVALID_DEVICE);
        }
        let properties = [CL_CONTEXT_PLATFORM, first.platform.0 as cl_context_properties, 0];
        let (list, id) = (handles(&devices), std::ptr::without_provenance_mut(id as usize));
        // SAFETY: the properties end, and the devices are alive and of that platform.
        let raw = create(|error| unsafe {
            cl.clCreateContext(properties.as_ptr(), list.len() as cl_uint, list.as_ptr(), Some(report), id, error)
        })?;
        Ok(Context { cl, raw, version: first.version, devices })
    }

    pub fn image_formats(&self, flags: cl_mem_flags, image_type: cl_mem_object_type) -> Result<Vec<(u32, u32)>> {
        if self.version < (1, 2) && ![CL_MEM_OBJECT_IMAGE2D, CL_MEM_OBJECT_IMAGE3D].contains(&image_type) {
            return Ok(Vec::new());
        }
        let empty = cl_image_format { image_channel_order: 0, image_channel_data_type: 0 };
        // SAFETY: the context is alive, and `list` passes an array with the room that it states.
        let formats = list(empty, |room, formats, count| unsafe {
            self.cl.clGetSupportedImageFormats(self.raw.0, flags, image_type, room, formats, count)
        })?;
        Ok(formats.iter().map(|format| (format.image_channel_order, format.image_channel_data_type)).collect())
    }

    pub fn sampler(self: Arc<Self>, settings: SamplerSettings) -> Result<Sampler> {
        let SamplerSettings { normalized, addressing, filter } = settings;
        // SAFETY: the context is alive.
        let raw = create(|error| unsafe {
            self.cl.clCreateSampler(self.raw.0, normalized.into(), addressing, filter, error)
        })?;
        Ok(Sampler { raw, context: self })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this holds one reference.
        unsafe { self.cl.clReleaseContext(self.raw.0) };
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // SAFETY: this holds one reference.
        unsafe { self.context.cl.clReleaseSampler(self.raw.0) };
    }
}

/// Runs calls that are meant to fail, which the client must not hear of.
pub fn probing<T>(calls: impl FnOnce() -> T) -> T {
    let before = PROBING.replace(true);
    let result = calls();
    PROBING.set(before);
    result
}

unsafe extern "C" fn report(message: *const c_char, _: *const c_void, _: usize, id: *mut c_void) {
    if let Some(sink) = SINK.get().filter(|_| !message.is_null() && !PROBING.get()) {
        // SAFETY: the driver passes a C string.
        sink(id.addr() as Id, unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned());
    }
}
