//! Drives a container's native library as the board does.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::{fs, ptr};

use kernway_container::{Container, native};

pub enum Value<'a> {
    Scalar(&'a [u8]),
    Buffer(&'a mut [i32]),
    Local(usize),
    Stream,
}

pub fn scalar<T: bytemuck::Pod>(value: &T) -> Value<'_> {
    Value::Scalar(bytemuck::bytes_of(value))
}

pub struct Card {
    library: libloading::Library,
    _folder: tempfile::TempDir,
}

impl Card {
    pub fn new(container: &Container) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("library.so");
        fs::write(&path, &container.emulation.as_ref().unwrap().library.as_ref().unwrap().bytes).unwrap();
        // SAFETY: the library was just built from the test's own sources. It is never unloaded, as its contract asks.
        let card = Self { library: unsafe { libloading::Library::new(&path) }.unwrap(), _folder: folder };
        // SAFETY: as above.
        std::mem::forget(unsafe { libloading::Library::new(&path) });
        let open: native::Open = card.function("kernway_kernels_open");
        // SAFETY: the buffer has the size given.
        checked(|error, size| unsafe { open(native::VERSION, error, size) }).unwrap();
        card
    }

    fn function<T: Copy>(&self, name: &str) -> T {
        // SAFETY: callers give the types of `kernway_container::native`.
        *unsafe { self.library.get::<T>(name) }.unwrap()
    }

    pub fn announce(&self, queued: i32, waiting: i32) {
        // SAFETY: it takes any numbers.
        unsafe { self.function::<native::Announce>("kernway_kernels_announce")(queued, waiting) }
    }

    pub fn run(&self, unit: &str, values: &mut [Value]) -> Result<(), String> {
        self.run_range(unit, values, 1, 1)
    }

    pub fn run_range(&self, unit: &str, values: &mut [Value], global: usize, local: usize) -> Result<(), String> {
        #[repr(align(64))]
        struct Aligned([u8; 128]);
        let mut scalars: Vec<_> = values.iter().map(|_| Aligned([0; 128])).collect();
        let argument = |(value, copy): (&mut Value, &mut Aligned)| match value {
            Value::Scalar(bytes) => {
                copy.0[..bytes.len()].copy_from_slice(bytes);
                native::Argument { data: copy.0.as_mut_ptr().cast(), size: bytes.len() }
            }
            Value::Buffer(words) => native::Argument { data: words.as_mut_ptr().cast(), size: size_of_val(*words) },
            Value::Local(size) => native::Argument { data: ptr::null_mut(), size: *size },
            Value::Stream => native::Argument { data: ptr::null_mut(), size: 0 },
        };
        let arguments: Vec<_> = values.iter_mut().zip(&mut scalars).map(argument).collect();
        let (kernel, unit) = (CString::new(unit.rsplit_once('_').unwrap().0).unwrap(), CString::new(unit).unwrap());
        let launch = native::Launch {
            kernel: kernel.as_ptr(),
            compute_unit: unit.as_ptr(),
            arguments: arguments.as_ptr(),
            argument_count: arguments.len(),
            dimensions: 1,
            global_offset: [0; 3],
            global_size: [global, 1, 1],
            local_size: [local, 1, 1],
        };
        let run: native::Run = self.function("kernway_kernels_run");
        self.announce(1, 0);
        // SAFETY: all that the launch points to outlives the call.
        let result = checked(|error, size| unsafe { run(&launch, error, size) });
        self.announce(-1, 0);
        result
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        // SAFETY: no launch is running, because each borrows the card.
        unsafe { self.function::<native::Close>("kernway_kernels_close")() }
    }
}

fn checked(call: impl FnOnce(*mut std::ffi::c_char, usize) -> i32) -> Result<(), String> {
    let mut error = [0u8; 2048];
    match call(error.as_mut_ptr().cast(), error.len()) {
        0 => Ok(()),
        _ => Err(CStr::from_bytes_until_nul(&error).unwrap().to_string_lossy().into_owned()),
    }
}
