//! Notes where the building toolchain is, so that its LLVM is found even when `rustc` is not on the `PATH`.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let rustc = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    if let Ok(output) = Command::new(rustc).args(["--print", "sysroot"]).output() {
        println!("cargo::rustc-env=KERNWAY_SYSROOT={}", String::from_utf8_lossy(&output.stdout).trim());
    }
}
