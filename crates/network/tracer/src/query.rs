//! Asking the layer below about objects that it has accepted.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::{mem, ptr, slice};

use kernway_calls::*;

const CL_NODE_URL_WWU: cl_uint = 0x0802;

/// A handle as a number, which threads may share. The tracer never looks behind one.
pub type Handle = usize;

/// The shape of most `clGet*Info` calls.
type Info = unsafe fn(&(dyn Calls + 'static), *mut c_void, cl_uint, usize, *mut c_void, *mut usize) -> cl_int;

/// Integers, for which all bits are valid.
pub trait Number: Copy + Default {}
impl Number for u32 {}
impl Number for i32 {}
impl Number for u64 {}
impl Number for usize {}

#[derive(Clone, Copy)]
pub struct Below(pub &'static dyn Calls);

impl Below {
    pub fn number<T: Number>(self, info: Info, object: Handle, name: cl_uint) -> Option<T> {
        let mut value = T::default();
        // SAFETY: the size is that of `value`, and Kernway's layers check handles.
        let code = unsafe { info(self.0, object as _, name, size_of::<T>(), (&raw mut value).cast(), ptr::null_mut()) };
        (code == CL_SUCCESS).then_some(value)
    }

    pub fn text(self, info: Info, object: Handle, name: cl_uint) -> Option<String> {
        // SAFETY: `text_from` gives a buffer and its true size.
        text_from(|size, value, needed| unsafe { info(self.0, object as _, name, size, value, needed) })
    }

    pub fn retain_event(self, event: Handle) {
        // SAFETY: the call takes only a handle.
        unsafe { self.0.clRetainEvent(event as _) };
    }

    pub fn release_event(self, event: Handle) {
        // SAFETY: the call takes only a handle.
        unsafe { self.0.clReleaseEvent(event as _) };
    }

    pub fn status(self, event: Handle) -> cl_int {
        let ask = |name| self.number(<dyn Calls>::clGetEventInfo, event, name);
        ask(CL_EVENT_STATUS_UNSEEN_KERNWAY)
            .or_else(|| ask(CL_EVENT_COMMAND_EXECUTION_STATUS))
            .unwrap_or(CL_INVALID_EVENT)
    }

    /// Whether the device times commands only for a queue that asks. A Xilinx board times them all.
    pub fn profiles_on_request(self, device: Handle) -> bool {
        let platform = self.number(<dyn Calls>::clGetDeviceInfo, device, CL_DEVICE_PLATFORM).unwrap_or(0);
        self.text(<dyn Calls>::clGetPlatformInfo, platform, CL_PLATFORM_NAME).is_none_or(|name| name != "Xilinx")
    }

    /// The device's name and, if its platform has several, which one it is and where.
    pub fn device_label(self, device: Handle) -> String {
        let mut label = self.text(<dyn Calls>::clGetDeviceInfo, device, CL_DEVICE_NAME).unwrap_or("a device".into());
        let platform = self.number(<dyn Calls>::clGetDeviceInfo, device, CL_DEVICE_PLATFORM).unwrap_or(0);
        let devices = self.devices_of(platform);
        match devices.iter().position(|listed| *listed == device) {
            Some(_) if devices.len() == 1 => return label,
            Some(index) => label += &format!(" #{index}"),
            None => label += " (a part)",
        }
        let node = crate::calls::unrecorded(|| self.node_of(platform, device));
        node.map(|node| node + "/").unwrap_or_default() + &label
    }

    fn devices_of(self, platform: Handle) -> Vec<Handle> {
        // SAFETY: `handles_from` gives a list and its true length.
        handles_from(|room, list, count| unsafe {
            self.0.clGetDeviceIDs(platform as _, CL_DEVICE_TYPE_ALL, room, list, count)
        })
    }

    /// The address of the device's node, through `cl_wwu_dcl`.
    fn node_of(self, platform: Handle, device: Handle) -> Option<String> {
        type Nodes = Option<unsafe extern "C" fn(Handle, cl_uint, *mut *mut c_void, *mut cl_uint) -> cl_int>;
        type Devices = Option<unsafe extern "C" fn(Handle, u64, cl_uint, *mut *mut c_void, *mut cl_uint) -> cl_int>;
        type NodeInfo = Option<unsafe extern "C" fn(Handle, cl_uint, usize, *mut c_void, *mut usize) -> cl_int>;
        // SAFETY: the extension gives these functions these signatures, and the helpers give true sizes.
        unsafe {
            let find = |name: &CStr| self.0.clGetExtensionFunctionAddressForPlatform(platform as _, name.as_ptr());
            let nodes = mem::transmute::<*mut c_void, Nodes>(find(c"clGetComputeNodesWWU"))?;
            let devices = mem::transmute::<*mut c_void, Devices>(find(c"clGetDeviceIDsFromComputeNodeWWU"))?;
            let info = mem::transmute::<*mut c_void, NodeInfo>(find(c"clGetComputeNodeInfoWWU"))?;
            let node =
                handles_from(|room, list, count| nodes(platform, room, list, count)).into_iter().find(|node| {
                    handles_from(|room, list, count| devices(*node, CL_DEVICE_TYPE_ALL, room, list, count))
                        .contains(&device)
                })?;
            text_from(|size, value, needed| info(node, CL_NODE_URL_WWU, size, value, needed))
        }
    }
}

fn handles_from(ask: impl Fn(cl_uint, *mut *mut c_void, *mut cl_uint) -> cl_int) -> Vec<Handle> {
    let mut count = 0;
    ask(0, ptr::null_mut(), &mut count);
    let mut handles: Vec<Handle> = vec![0; count as usize];
    ask(count, handles.as_mut_ptr().cast(), ptr::null_mut());
    handles
}

fn text_from(ask: impl Fn(usize, *mut c_void, *mut usize) -> cl_int) -> Option<String> {
    let mut size = 0;
    (ask(0, ptr::null_mut(), &mut size) == CL_SUCCESS).then_some(())?;
    let mut bytes = vec![0; size];
    (ask(size, bytes.as_mut_ptr().cast(), ptr::null_mut()) == CL_SUCCESS).then_some(())?;
    Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
}

/// # Safety
/// `first` is null, or leads to `count` items.
pub unsafe fn list<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if first.is_null() { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}
