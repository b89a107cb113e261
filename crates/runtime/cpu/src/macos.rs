//! Executable memory, cores and caches on macOS.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ops::Deref;
use std::{io, ptr, slice};

use kernway_base::{CpuCaches, CpuLevel};

unsafe extern "C" {
    fn sys_icache_invalidate(start: *mut c_void, bytes: usize);
}

/// Pages of machine code.
pub(super) struct Code {
    start: *mut c_void,
    bytes: usize,
}

// SAFETY: it owns its pages, and nothing writes to them once it is made.
unsafe impl Send for Code {}
// SAFETY: likewise.
unsafe impl Sync for Code {}

/// Each thread sees `MAP_JIT` pages as either writable or executable, and may switch between the two.
pub(super) fn map_code(code: &[u8]) -> io::Result<Code> {
    let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_JIT;
    // SAFETY: the mapping is new, has room for the code, and is written only while this thread may write to it.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), code.len().max(1), access, kind, -1, 0);
        if start == libc::MAP_FAILED {
            let cause = io::Error::last_os_error();
            let hint = "a program with the hardened runtime needs the entitlement com.apple.security.cs.allow-jit";
            return Err(io::Error::new(cause.kind(), format!("{cause}; {hint}")));
        }
        libc::pthread_jit_write_protect_np(0);
        ptr::copy_nonoverlapping(code.as_ptr(), start.cast(), code.len());
        libc::pthread_jit_write_protect_np(1);
        sys_icache_invalidate(start, code.len());
        Ok(Code { start, bytes: code.len() })
    }
}

impl Deref for Code {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: these bytes are mapped and readable until it is dropped.
        unsafe { slice::from_raw_parts(self.start.cast(), self.bytes) }
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: the mapping is its own, and no borrow of it is left.
        unsafe { libc::munmap(self.start, self.bytes.max(1)) };
    }
}

/// The processor's name for itself.
pub fn cpu_name() -> String {
    let name = setting::<128>(c"machdep.cpu.brand_string");
    let name = name.and_then(|name| Some(CStr::from_bytes_until_nul(&name).ok()?.to_str().ok()?.to_owned()));
    name.unwrap_or_else(|| format!("unknown {}", std::env::consts::ARCH))
}

/// One thread for each of the fastest cores: every step would wait for a slower one.
pub fn default_threads() -> usize {
    number(c"hw.perflevel0.physicalcpu").or_else(|| number(c"hw.physicalcpu")).unwrap_or(1)
}

/// The data caches of one of the fastest cores, with its share of the second level.
pub fn host_caches() -> CpuCaches {
    let typical = super::level::supported_level().unwrap_or(CpuLevel::Aarch64).typical_caches();
    let l2_share = || Some(number(c"hw.perflevel0.l2cachesize")? / number(c"hw.perflevel0.cpusperl2")?);
    CpuCaches {
        l1_bytes: number(c"hw.perflevel0.l1dcachesize").unwrap_or(typical.l1_bytes),
        l2_bytes: l2_share().unwrap_or(typical.l2_bytes),
    }
}

pub(super) fn physical_memory() -> Option<u64> {
    number(c"hw.memsize").map(|bytes| bytes as u64)
}

/// A positive setting of 32 or 64 bits.
fn number(name: &CStr) -> Option<usize> {
    setting(name).map(usize::from_le_bytes).filter(|number| *number > 0)
}

/// A `sysctl` setting, and then zeros.
fn setting<const BYTES: usize>(name: &CStr) -> Option<[u8; BYTES]> {
    let (mut value, mut room) = ([0; BYTES], BYTES);
    // SAFETY: it writes no more than `room` bytes, and is given no new value.
    let status =
        unsafe { libc::sysctlbyname(name.as_ptr(), value.as_mut_ptr().cast(), &raw mut room, ptr::null_mut(), 0) };
    (status == 0).then_some(value)
}
