//! Builds the library in `mock/`, and runs the command on it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::sandbox::{Kernway, Printed, Sandbox};
use crate::skip::skip;

/// The folder that holds `hip/`, and perhaps `rocblas/` and `miopen/`.
pub fn include_folder() -> Option<PathBuf> {
    let unpacked = || Path::new(env!("CARGO_TARGET_TMPDIR")).join("../rocm/usr/include");
    let folder = env::var_os("KERNWAY_TEST_ROCM_INCLUDE").map_or_else(unpacked, PathBuf::from);
    let is_ready =
        folder.join("hip/hip_runtime_api.h").exists() && Command::new("g++").arg("--version").output().is_ok();
    if !is_ready {
        skip("it needs g++ and HIP's headers, which `cargo xtask setup` brings");
    }
    is_ready.then_some(folder)
}

#[track_caller]
pub fn compile(include: &Path, arguments: impl FnOnce(&mut Command) -> &mut Command) {
    let mut compiler = Command::new("g++");
    compiler.args(["-std=c++17", "-Wno-unused-result", "-Itests/rocm/mock", "-isystem"]).arg(include);
    let output = arguments(&mut compiler).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn build(include: &Path) -> PathBuf {
    let (library, llvm) =
        (Path::new(env!("CARGO_TARGET_TMPDIR")).join("mock_rocm.so"), kernway_pipeline::llvm().unwrap().path);
    // A bare name is one that the system's loader finds.
    let link: Vec<OsString> = match llvm.parent().filter(|folder| folder.is_dir()) {
        Some(folder) => vec![llvm.clone().into(), format!("-Wl,-rpath,{}", folder.display()).into()],
        None => vec![format!("-l:{}", llvm.display()).into()],
    };
    let sources = ["hip", "kernels", "libraries"].map(|name| format!("tests/rocm/mock/{name}.cpp"));
    compile(include, |compiler| {
        compiler.args(["-O1", "-shared", "-fPIC"]).args(sources).args(link).arg("-o").arg(&library)
    });
    library
}

/// A sandbox on a machine whose GPUs are the mock's.
pub struct Machine {
    pub sandbox: Sandbox,
    pub variables: Vec<(&'static str, OsString)>,
}

impl Machine {
    /// `gpus` lists their processors, with commas. `None` if the test must be skipped.
    pub fn with(gpus: &str) -> Option<Machine> {
        static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| build(&include_folder().unwrap()));
        include_folder()?;
        let libraries = ["KERNWAY_HIP", "KERNWAY_ROCBLAS", "KERNWAY_MIOPEN", "KERNWAY_LLVM"];
        let variables = libraries.map(|name| (name, LIBRARY.clone().into())).into_iter();
        Some(Machine { sandbox: Sandbox::new(), variables: variables.chain([("MOCK_GPUS", gpus.into())]).collect() })
    }

    pub fn kernway(&self, arguments: &str) -> Kernway {
        self.variables.iter().fold(self.sandbox.kernway(arguments), |command, (name, value)| command.env(name, value))
    }
}

/// The command succeeds, and the mock has no complaint.
#[track_caller]
pub fn runs_cleanly(command: Kernway) -> Printed {
    let printed = command.succeeds();
    assert!(!printed.err.contains("mock:"), "{}", printed.err);
    printed
}
