//! dOpenCL's extension `cl_wwu_dcl`, with which a program adds and removes nodes as it runs.

use std::sync::Arc;

use kernway_calls::*;

use super::arguments::{Opaque, array, objects, put_list, require, text};
use super::device::list_devices;
use super::extensions::run;
use super::platform::check_platform;
use super::query::Query;
use crate::core::platform::{Member, platform};
use crate::core::{handle, log};

type NodeHandle = *mut c_void;
type NodeCallback = Option<unsafe extern "C" fn(NodeHandle, cl_int, *mut c_void)>;

const CL_INVALID_NODE_NAME_WWU: cl_int = -2002;
const CL_CONNECTION_ERROR_WWU: cl_int = -2004;
const CL_NODE_PLATFORM_WWU: cl_uint = 0x0800;
const CL_NODE_REFERENCE_COUNT_WWU: cl_uint = 0x0801;
const CL_NODE_URL_WWU: cl_uint = 0x0802;
/// The profile, version, name, vendor and extensions follow each other, as a platform's do.
const CL_NODE_PROFILE_WWU: cl_uint = 0x0803;
const CL_NODE_EXTENSIONS_WWU: cl_uint = 0x0807;
const CL_NODE_AVAILABLE_WWU: cl_uint = 0x0808;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clCreateComputeNodeWWU(
    platform_id: cl_platform_id,
    url: *const c_char,
    on_loss: NodeCallback,
    data: *mut c_void,
    error: *mut cl_int,
) -> NodeHandle {
    let body = || {
        check_platform(platform_id)?;
        require(on_loss.is_some() || data.is_null(), CL_INVALID_VALUE)?;
        // SAFETY: the caller's string.
        let url = String::from_utf8_lossy(unsafe { text(url) }.ok_or(CL_INVALID_VALUE)?);
        let address = url.parse().map_err(log::error).map_err(|()| CL_INVALID_NODE_NAME_WWU)?;
        let member = platform().add(&address).map_err(log::error).map_err(|()| CL_CONNECTION_ERROR_WWU)?;
        if let Some(on_loss) = on_loss {
            let (node, data) = (Opaque::new(handle::peek(&member)), Opaque::new(data));
            // SAFETY: the program gave this function for these arguments.
            member.on_loss(move || unsafe { on_loss(node.get(), CL_CONNECTION_ERROR_WWU, data.get()) });
        }
        Ok(handle::give(member))
    };
    // SAFETY: the caller's error argument.
    unsafe { run("clCreateComputeNodeWWU", &[error], body) }
}

#[unsafe(no_mangle)]
pub extern "C" fn clRetainComputeNodeWWU(node: NodeHandle) -> cl_int {
    // SAFETY: there is no error argument.
    unsafe { run("clRetainComputeNodeWWU", &[], || handle::retain::<Member>(node)) }
}

#[unsafe(no_mangle)]
pub extern "C" fn clReleaseComputeNodeWWU(node: NodeHandle) -> cl_int {
    let body = || handle::release::<Member>(node).map(|last| last.iter().for_each(|member| platform().remove(member)));
    // SAFETY: there is no error argument.
    unsafe { run("clReleaseComputeNodeWWU", &[], body) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetComputeNodesWWU(
    platform_id: cl_platform_id,
    room: cl_uint,
    nodes: *mut NodeHandle,
    count: *mut cl_uint,
) -> cl_int {
    // SAFETY: the caller's array and count.
    unsafe {
        run("clGetComputeNodesWWU", &[], || {
            check_platform(platform_id)?;
            require(if nodes.is_null() { !count.is_null() } else { room > 0 }, CL_INVALID_VALUE)?;
            put_list(platform().members().iter().map(handle::peek), room, nodes, count);
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetComputeNodeInfoWWU(
    node: NodeHandle,
    name: cl_uint,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> cl_int {
    let answer = |member: Arc<Member>, query: Query| match name {
        CL_NODE_PLATFORM_WWU => query.object(platform()),
        CL_NODE_REFERENCE_COUNT_WWU => query.references(&member),
        CL_NODE_URL_WWU => query.text(member.node.address.to_string()),
        CL_NODE_PROFILE_WWU..=CL_NODE_EXTENSIONS_WWU => {
            query.forward(&member.info, name - CL_NODE_PROFILE_WWU + CL_PLATFORM_PROFILE)
        }
        CL_NODE_AVAILABLE_WWU => query.flag(!member.node.is_lost()),
        _ => Err(CL_INVALID_VALUE),
    };
    // SAFETY: the caller's places for the answer.
    unsafe { run("clGetComputeNodeInfoWWU", &[], || answer(handle::get(node)?, Query::new(room, value, size))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetDeviceIDsFromComputeNodeWWU(
    node: NodeHandle,
    kind: cl_device_type,
    room: cl_uint,
    devices: *mut cl_device_id,
    count: *mut cl_uint,
) -> cl_int {
    // SAFETY: the caller's array and count.
    unsafe {
        run("clGetDeviceIDsFromComputeNodeWWU", &[], || {
            let member = handle::get::<Member>(node)?;
            list_devices(|| member.devices.clone(), kind, room, devices, count)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clCreateContextFromComputeNodesWWU(
    properties: *const cl_context_properties,
    count: cl_int,
    nodes: *const NodeHandle,
    on_error: ContextCallback,
    data: *mut c_void,
    error: *mut cl_int,
) -> cl_context {
    // SAFETY: the caller's arrays, and the same contract as `clCreateContext`'s.
    unsafe {
        run("clCreateContextFromComputeNodesWWU", &[error], || {
            require(count > 0, CL_INVALID_VALUE)?;
            let members = objects::<Member>(array(nodes, count as cl_uint, CL_INVALID_VALUE)?)?;
            let devices: Vec<_> = members.iter().flat_map(|member| &member.devices).map(handle::peek).collect();
            let (calls, count, mut code) = (crate::stack(), devices.len() as cl_uint, CL_SUCCESS);
            Ok((calls.clCreateContext(properties, count, devices.as_ptr(), on_error, data, &mut code), code))
        })
    }
}
