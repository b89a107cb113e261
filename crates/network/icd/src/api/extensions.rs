//! The functions that extensions add. To add one, export it and put it in the table here.

use kernway_calls::*;

use super::arguments::{require, text};
use super::platform::check_platform;
use super::{Success, finish};
use super::{collectives, nodes};
use crate::core::{Result, log};
use crate::entry::{dispatch_table, guard};

pub(super) const PLATFORM_EXTENSIONS: &[&str] = &["cl_khr_icd", "cl_wwu_collective", "cl_wwu_dcl"];

fn address_of(name: &[u8]) -> Option<*mut c_void> {
    let core = dispatch_table();
    Some(match name {
        b"clIcdGetPlatformIDsKHR" => clIcdGetPlatformIDsKHR as _,
        // ocl-icd asks for this one before it has a platform.
        b"clGetPlatformInfo" => core.clGetPlatformInfo? as _,
        b"clCreateCommandQueueWithPropertiesKHR" => core.clCreateCommandQueueWithProperties? as _,
        b"clCreateProgramWithILKHR" => core.clCreateProgramWithIL? as _,
        b"clGetKernelSubGroupInfoKHR" => core.clGetKernelSubGroupInfoKHR? as _,
        b"clCreateComputeNodeWWU" => nodes::clCreateComputeNodeWWU as _,
        b"clRetainComputeNodeWWU" => nodes::clRetainComputeNodeWWU as _,
        b"clReleaseComputeNodeWWU" => nodes::clReleaseComputeNodeWWU as _,
        b"clGetComputeNodesWWU" => nodes::clGetComputeNodesWWU as _,
        b"clGetComputeNodeInfoWWU" => nodes::clGetComputeNodeInfoWWU as _,
        b"clGetDeviceIDsFromComputeNodeWWU" => nodes::clGetDeviceIDsFromComputeNodeWWU as _,
        b"clCreateContextFromComputeNodesWWU" => nodes::clCreateContextFromComputeNodesWWU as _,
        b"clEnqueueBroadcastBufferWWU" => collectives::clEnqueueBroadcastBufferWWU as _,
        b"clEnqueueWriteBuffersWWU" => collectives::clEnqueueWriteBuffersWWU as _,
        b"clEnqueueReduceBufferWWU" => collectives::clEnqueueReduceBufferWWU as _,
        _ => return super::recording::address_of(name),
    })
}

/// Runs the body of an extension's function, which no layer sees.
pub(super) unsafe fn run<R: Outcome, S: Success<R>>(
    name: &str,
    error: &[*mut cl_int],
    body: impl FnOnce() -> Result<S>,
) -> R {
    let body = || require(!crate::fork::is_child(), CL_INVALID_OPERATION).and_then(|()| body());
    // SAFETY: the caller's error argument.
    unsafe { guard(error, |_| finish(name, kernway_tracer::extension_call(name, body), error)) }
}

pub unsafe fn clGetExtensionFunctionAddress(name: *const c_char) -> Result<*mut c_void> {
    // SAFETY: the caller's string.
    unsafe { text(name) }.and_then(address_of).ok_or(CL_INVALID_VALUE)
}

pub unsafe fn clGetExtensionFunctionAddressForPlatform(
    platform: cl_platform_id,
    name: *const c_char,
) -> Result<*mut c_void> {
    check_platform(platform)?;
    // SAFETY: the same contract.
    unsafe { clGetExtensionFunctionAddress(name) }
}

/// What an ICD loader asks. A registered driver is in every OpenCL program on the machine, and many take the first
/// platform, so it offers none until the user asks for it.
#[unsafe(no_mangle)]
unsafe extern "C" fn clIcdGetPlatformIDsKHR(
    room: cl_uint,
    platforms: *mut cl_platform_id,
    count: *mut cl_uint,
) -> cl_int {
    let answer = |calls: &dyn Calls| {
        // SAFETY: the caller's array and count, under the same contract.
        unsafe {
            if is_asked_for() {
                return calls.clGetPlatformIDs(room, platforms, count);
            }
            log::info("offering no platform: no node is named; set KERNWAY_NODES");
            if let Some(count) = count.as_mut() {
                *count = 0;
            }
            CL_PLATFORM_NOT_FOUND_KHR
        }
    };
    // SAFETY: there is no error argument.
    unsafe { guard(&[], answer) }
}

/// An empty list counts, for a program that adds its own nodes. So does a faulty one, which is reported later.
fn is_asked_for() -> bool {
    std::env::var_os("KERNWAY_NODES").is_some()
        || !kernway_link::nodes_from_environment().is_ok_and(|nodes| nodes.is_empty())
}
