//! Opens a vendor's library at run time, so that a missing one costs only its own devices.
#![allow(unsafe_code)]

use std::error::Error;

use libloading::Library;

/// A pointer that only the library looks behind. Both vendors' objects may pass between threads, as an integer can.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Handle(pub usize);

/// Declares a struct of pointers to a library's functions, under their C names. With `fn one or other`, it also serves
/// a twin library that has the same functions under the other names.
macro_rules! function_table {
    ($table:ident { $(fn $name:ident or $twin:ident($($parameter:ident: $type:ty),* $(,)?) -> $result:ty;)* }) => {
        function_table!($table { $(fn $name($($parameter: $type),*) -> $result;)* });

        impl $table {
            pub(crate) fn find_twins(library: &'static libloading::Library) -> std::result::Result<$table, &'static str> {
                Ok($table {
                    // SAFETY: as in `find`.
                    $($name: *unsafe { library.get(stringify!($twin)) }.map_err(|_| stringify!($twin))?,)*
                })
            }
        }
    };
    ($table:ident { $(fn $name:ident($($parameter:ident: $type:ty),* $(,)?) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($parameter: $type),*) -> $result,)*
        }

        impl $table {
            /// Fails with the name of a function that the library lacks.
            pub(crate) fn find(library: &'static libloading::Library) -> std::result::Result<$table, &'static str> {
                Ok($table {
                    // SAFETY: the declaration is that of the vendor's header, and the library is never closed.
                    $($name: *unsafe { library.get(stringify!($name)) }.map_err(|_| stringify!($name))?,)*
                })
            }
        }
    };
}
pub(crate) use function_table;

/// The library stays open for good: drivers leave threads running in theirs. Fails with the loader's words.
pub(crate) fn open(file: &str) -> Result<&'static Library, String> {
    // SAFETY: the system's GPU libraries are trusted to start up soundly.
    match unsafe { Library::new(file) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(error.source().map_or_else(|| error.to_string(), ToString::to_string)),
    }
}

/// The text before the first NUL.
pub(crate) fn text_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).trim().into()
}
