//! Kernway's own headers and runtime, which the binary carries and unpacks into the cache for the compilers.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::{Error, arbitrary_precision, host};

macro_rules! carried {
    ($($name:literal,)*) => { [$(($name, include_str!(concat!("../native/", $name))),)*] };
}

const CARRIED: &[(&str, &str)] = &carried![
    "include/ap_axi_sdata.h",
    "include/ap_utils.h",
    "include/hls_burst_maxi.h",
    "include/hls_math.h",
    "include/hls_print.h",
    "include/hls_stream.h",
    "include/hls_streamofblocks.h",
    "include/hls_task.h",
    "include/hls_vector.h",
    "include/kernway/entry.h",
    "include/kernway/opencl.h",
    "include/kernway/opencl_math.h",
    "include/kernway/opencl_vectors.h",
    "include/kernway/services.h",
    "opencl/stdint.h",
    "runtime/channel.h",
    "runtime/design.h",
    "runtime/loader.h",
    "runtime/process.h",
    "runtime/runtime.cpp",
    "runtime/waiting.h",
    "runtime/watchdog.h",
    "runtime/work_items.h",
];

/// Headers that OpenCL C has no need of, but which Xilinx's compiler lets a kernel include.
const NEEDLESS: [&str; 9] = ["clc", "float", "limits", "math", "stdbool", "stddef", "stdio", "stdlib", "string"];

fn files() -> impl Iterator<Item = (String, String)> {
    let carried = CARRIED.iter().chain(&[("runtime/kernway_kernels.h", kernway_container::native::HEADER)]);
    // The second line stops the compiler before a flood of other errors.
    let refusal = format!("#error \"{}\"\n#include <kernway/ap_int.h>\n", arbitrary_precision::REMEDY);
    let missing =
        ["ap_int", "ap_fixed", "kernway_lacks_ap_int"].map(|name| (format!("missing/{name}.h"), refusal.clone()));
    let needless = NEEDLESS.map(|name| (format!("opencl/{name}.h"), String::new()));
    carried.map(|&(name, text)| (name.to_owned(), text.to_owned())).chain(missing).chain(needless)
}

/// Differs between builds of Kernway whose files differ.
pub fn digest() -> &'static str {
    static DIGEST: LazyLock<String> = LazyLock::new(|| host::digest(files().flat_map(<[String; 2]>::from)));
    &DIGEST
}

pub struct Support {
    pub root: PathBuf,
}

impl Support {
    pub fn install() -> Result<Self, Error> {
        let cache = kernway_base::cache_folder().ok_or_else(|| {
            Error::Missing("there is no cache folder for the kernels' headers; set HOME or XDG_CACHE_HOME".to_owned())
        })?;
        let root = cache.join("toolchain").join(digest());
        // Each file is looked for, because cleaners of caches remove them one by one.
        for (name, text) in files().filter(|(name, _)| !root.join(name).exists()) {
            host::write(&root.join(name), text.as_bytes())?;
        }
        Ok(Self { root })
    }

    pub fn folder(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn include_folder(&self) -> PathBuf {
        self.folder("include")
    }

    /// The runtime as an object file, compiled once for each compiler.
    pub fn runtime_object(&self) -> Result<PathBuf, Error> {
        let compiler = host::find_compiler()?;
        let object = self.root.join(format!("runtime-{}.o", host::digest([host::stamp(&compiler)])));
        if !object.exists() {
            let scratch = host::scratch_folder()?;
            let fresh = scratch.path().join("runtime.o");
            let mut command = Command::new(compiler);
            command.args(["-c", "-std=gnu++17", "-O1", "-fPIC", "-fvisibility=hidden", "-pthread", "-I"]);
            command.arg(self.include_folder()).arg(self.root.join("runtime/runtime.cpp")).arg("-o").arg(&fresh);
            host::run(&mut command, "the kernels' runtime", &mut String::new())?;
            host::write(&object, &host::read(&fresh)?)?;
        }
        Ok(object)
    }
}
