//! Contexts.

use std::ffi::CString;
use std::sync::Arc;

use kernway_calls::*;

use super::arguments::{self, Opaque, array, destructor, objects, require};
use super::device::of_type;
use super::query::Query;
use crate::core::context::{Context, ErrorCallback};
use crate::core::device::Device;
use crate::core::platform::{Platform, platform};
use crate::core::{Result, callbacks, handle};

pub unsafe fn clCreateContext(
    properties: *const cl_context_properties,
    count: cl_uint,
    devices: *const cl_device_id,
    on_error: ContextCallback,
    data: *mut c_void,
) -> Result<cl_context> {
    require(count > 0, CL_INVALID_VALUE)?;
    // SAFETY: the caller's arrays and callback.
    unsafe { create(properties, || objects(array(devices, count, CL_INVALID_VALUE)?), on_error, data) }
}

pub unsafe fn clCreateContextFromType(
    properties: *const cl_context_properties,
    kind: cl_device_type,
    on_error: ContextCallback,
    data: *mut c_void,
) -> Result<cl_context> {
    let standing = || platform().devices().into_iter().filter(|device| !device.node.is_lost()).collect();
    // SAFETY: the caller's properties and callback.
    unsafe { create(properties, || of_type(standing, kind), on_error, data) }
}

unsafe fn create(
    properties: *const cl_context_properties,
    devices: impl FnOnce() -> Result<Vec<Arc<Device>>>,
    on_error: ContextCallback,
    data: *mut c_void,
) -> Result<cl_context> {
    require(on_error.is_some() || data.is_null(), CL_INVALID_VALUE)?;
    // SAFETY: the caller's list.
    let properties = unsafe { arguments::properties(properties, CL_INVALID_PROPERTY) }?;
    for &[name, value] in properties.as_chunks().0 {
        match name {
            CL_CONTEXT_PLATFORM => drop(handle::get::<Platform>(value as cl_platform_id)?),
            CL_CONTEXT_INTEROP_USER_SYNC => require(matches!(value, 0 | 1), CL_INVALID_PROPERTY)?,
            _ => return Err(CL_INVALID_PROPERTY),
        }
    }
    let devices = without_repeats(devices()?);
    require(!devices.is_empty(), CL_DEVICE_NOT_FOUND)?;
    let data = Opaque::new(data);
    let on_error = on_error.map(|callback| -> ErrorCallback {
        Arc::new(move |message| {
            let message = CString::new(message.replace('\0', "")).unwrap_or_default();
            // SAFETY: the program gave this function for these arguments.
            unsafe { callback(message.as_ptr(), std::ptr::null(), 0, data.get()) }
        })
    });
    Ok(handle::give(Context::new(devices, properties, on_error)?))
}

pub(super) fn without_repeats(devices: Vec<Arc<Device>>) -> Vec<Arc<Device>> {
    devices.into_iter().fold(Vec::new(), |mut kept, device| {
        kept.extend((!kept.iter().any(|other| Arc::ptr_eq(other, &device))).then_some(device));
        kept
    })
}

pub fn clRetainContext(context: cl_context) -> Result<()> {
    handle::retain::<Context>(context)
}

pub fn clReleaseContext(context: cl_context) -> Result<()> {
    drop(handle::release::<Context>(context)?);
    callbacks::settle();
    Ok(())
}

pub fn clGetContextInfo(context: cl_context, name: cl_context_info, query: Query) -> Result<()> {
    let context = handle::get::<Context>(context)?;
    match name {
        CL_CONTEXT_REFERENCE_COUNT => query.references(&context),
        CL_CONTEXT_NUM_DEVICES => query.one(context.devices.len() as cl_uint),
        CL_CONTEXT_DEVICES => query.objects(&context.devices),
        CL_CONTEXT_PROPERTIES => query.list(&context.properties),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub unsafe fn clSetContextDestructorCallback(
    context: cl_context,
    callback: ObjectCallback,
    data: *mut c_void,
) -> Result<()> {
    // SAFETY: the caller's callback.
    handle::get::<Context>(context)?.destructors.add(unsafe { destructor(context, callback, data) }?);
    Ok(())
}
