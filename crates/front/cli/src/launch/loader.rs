//! The system's ICD loader, `libOpenCL.so.1`.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, mem};

/// Whether there is a loader that can be pointed at other drivers. Some vendors' read only `/etc/OpenCL/vendors`.
pub fn system_loader_obeys_variables() -> bool {
    const VARIABLE: &[u8] = b"OCL_ICD_VENDORS";
    let code = system_loader().and_then(|path| fs::read(path).ok());
    code.is_some_and(|code| code.windows(VARIABLE.len()).any(|window| window == VARIABLE))
}

fn system_loader() -> Option<PathBuf> {
    // SAFETY: the names are C strings, and a loader runs no driver until it is called. It is never closed, so the
    // path that `dladdr` gives stays valid.
    unsafe {
        let library = libc::dlopen(c"libOpenCL.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
        if library.is_null() {
            return None;
        }
        let mut found: libc::Dl_info = mem::zeroed();
        let is_known = libc::dladdr(libc::dlsym(library, c"clGetPlatformIDs".as_ptr()), &mut found) != 0;
        is_known.then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}
