//! This process's resident memory.
#![allow(unsafe_code, reason = "calls the C allocator")]

use std::fs;

/// The most that has been resident since the start or since [`restart_peak`], in millions of bytes.
#[cfg(target_os = "linux")]
pub fn peak_mb() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0 / 1e6)
}

/// The most that has been resident since the start: macOS cannot measure afresh.
#[cfg(target_os = "macos")]
pub fn peak_mb() -> Option<f64> {
    // SAFETY: zeros are a valid structure, which the call fills.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::getrusage(libc::RUSAGE_SELF, &raw mut usage) == 0).then_some(usage.ru_maxrss as f64 / 1e6)
    }
}

/// Gives freed memory back to the system, and measures the peak afresh from what is left.
pub fn restart_peak() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: malloc_trim has no preconditions, and releases only pages that no allocation uses.
    unsafe {
        libc::malloc_trim(0);
    }
    // Where the kernel refuses, the peak stays that of the whole process: too high, never too low.
    let _ = fs::write("/proc/self/clear_refs", "5");
}
