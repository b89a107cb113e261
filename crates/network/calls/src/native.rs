//! An OpenCL library of the system, opened at run time.

use std::ffi::OsStr;

use libloading::Library;

use crate::*;

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty $(| $error:ident)?;)*) => {
        /// A call that the library lacks fails with `CL_INVALID_OPERATION`.
        pub struct Native {
            $($name: Option<unsafe extern "C" fn($($type),*) -> $result>,)*
        }

        impl Native {
            /// The library is never closed: drivers leave threads and exit handlers behind.
            pub fn open(name: &OsStr) -> Result<Native, libloading::Error> {
                // SAFETY: an OpenCL library is trusted as the rest of the system is.
                let library = Box::leak(Box::new(unsafe { Library::new(name) }?));
                Ok(Native {
                    // SAFETY: the specification gives the function of this name this signature.
                    $($name: unsafe { library.get(stringify!($name)) }.ok().map(|symbol| *symbol),)*
                })
            }
        }

        impl Calls for Native {
            $(unsafe fn $name(&self, $($argument: $type),*) -> $result {
                // SAFETY: the arguments are passed on unchanged, under the same contract.
                unsafe {
                    match self.$name {
                        Some(function) => function($($argument),*),
                        None => fail(CL_INVALID_OPERATION, &[$($error)?]),
                    }
                }
            })*
        }
    };
}
for_each_call!(forward);
