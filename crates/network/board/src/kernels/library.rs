//! Kernels that run in this process, from a container's native library.
#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::{CStr, CString, c_int};
use std::io;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use kernway_calls::*;
use kernway_container::native;

use super::{Shape, Value};
use crate::schedule::activity;
use crate::{Result, complain};

const MESSAGE_BYTES: usize = 8192;

pub struct Library {
    run: native::Run,
    close: native::Close,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Block(#[expect(dead_code, reason = "the kernel reads it")] [u8; 64]);

/// The file stays open, since the system would take a later library under a reused file number for this one.
#[cfg(target_os = "linux")]
fn as_file(image: &[u8]) -> io::Result<String> {
    use std::io::Write;
    use std::os::fd::IntoRawFd;

    let mut file = std::fs::File::from(rustix::fs::memfd_create("kernels", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(image)?;
    // Not `/proc/self`, which a debugger would read as its own.
    Ok(format!("/proc/{}/fd/{}", std::fs::read_link("/proc/self")?.display(), file.into_raw_fd()))
}

#[cfg(not(target_os = "linux"))]
fn as_file(_image: &[u8]) -> io::Result<String> {
    Err(io::Error::other("they are a Linux library, and this is not Linux"))
}

impl Library {
    pub fn open(image: &[u8]) -> Result<Self> {
        Self::load(image).map_err(|error| {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            let message = format!("cannot load the container's kernels: {cause}\n  rebuild it on this machine");
            complain(CL_INVALID_BINARY, message)
        })
    }

    fn load(image: &[u8]) -> std::result::Result<Self, Box<dyn Error>> {
        let path = as_file(image)?;
        // SAFETY: a container is a program that the user chose to run, and its library has the interface of `native`.
        unsafe {
            // Kept for good: threads may still be leaving it after it is closed.
            let library = Box::leak(Box::new(libloading::Library::new(path)?));
            let open: native::Open = *library.get("kernway_kernels_open")?;
            let announce: native::Announce = *library.get("kernway_kernels_announce")?;
            let run: native::Run = *library.get("kernway_kernels_run")?;
            let close: native::Close = *library.get("kernway_kernels_close")?;
            with_message(|message| open(native::VERSION, message, MESSAGE_BYTES))?;
            activity::listen(run as usize, Box::new(move |busy, waiting| announce(busy, waiting)));
            Ok(Self { run, close })
        }
    }

    pub fn run<'a>(&self, kernel: &str, unit: &str, values: &'a [Value], shape: &Shape) -> Result<Duration> {
        let (mut scalars, mut loans) = (Vec::new(), Vec::new());
        let argument = |value: &'a Value| {
            let (data, size) = match value {
                Value::Scalar(bytes) => {
                    let at = scalars.len();
                    scalars.push(aligned(bytes));
                    (scalars[at].as_mut_ptr().cast(), bytes.len())
                }
                Value::Buffer(Some(buffer)) => {
                    let at = loans.len();
                    loans.push(buffer.memory.lend(&buffer.range)?);
                    (loans[at].address().cast(), buffer.range.len())
                }
                Value::Local(size) => (null_mut(), *size),
                Value::Buffer(None) | Value::Stream => (null_mut(), 0),
            };
            Ok(native::Argument { data, size })
        };
        let arguments = values.iter().map(argument).collect::<Result<Vec<_>>>()?;
        let [kernel_name, unit_name] = [kernel, unit].map(|name| CString::new(name).unwrap_or_default());
        let launch = native::Launch {
            kernel: kernel_name.as_ptr(),
            compute_unit: unit_name.as_ptr(),
            arguments: arguments.as_ptr(),
            argument_count: arguments.len(),
            dimensions: shape.dimensions,
            global_offset: shape.offset,
            global_size: shape.global,
            local_size: shape.group(),
        };
        let start = Instant::now();
        // SAFETY: all that the launch points to outlives the call.
        let outcome = with_message(|message| unsafe { (self.run)(&launch, message, MESSAGE_BYTES) });
        let duration = start.elapsed();
        drop(loans);
        outcome.map(|()| duration).map_err(|message| {
            // The library names the process that failed, which may be the unit itself.
            let prefix = format!("{unit}: ");
            complain(CL_OUT_OF_RESOURCES, format!("{prefix}{}", message.strip_prefix(&prefix).unwrap_or(&message)))
        })
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        activity::stop_listening(self.run as usize);
        // SAFETY: every launch holds the design, so none is running.
        unsafe { (self.close)() }
    }
}

fn aligned(bytes: &[u8]) -> Vec<Block> {
    let block = |part: &[u8]| Block(std::array::from_fn(|at| part.get(at).copied().unwrap_or(0)));
    bytes.chunks(size_of::<Block>()).map(block).collect()
}

fn with_message(call: impl FnOnce(*mut c_char) -> c_int) -> std::result::Result<(), String> {
    let mut message = [0_u8; MESSAGE_BYTES + 1];
    match call(message.as_mut_ptr().cast()) {
        0 => Ok(()),
        _ => Err(CStr::from_bytes_until_nul(&message).unwrap_or_default().to_string_lossy().into_owned()),
    }
}
