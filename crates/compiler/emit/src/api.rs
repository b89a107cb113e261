//! Binds the functions of a C library that is opened at run time.

/// Declares `Api`, with a field for each function.
macro_rules! api {
    ($($field:ident = $symbol:literal ($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Api {
            $($field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Api {
            fn find(library: &Library) -> Result<Api, libloading::Error> {
                // SAFETY: each type is the function's declaration in the library's C API, and the library stays open.
                unsafe { Ok(Api { $($field: *library.get($symbol)?,)* }) }
            }
        }
    };
}
