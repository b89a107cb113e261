//! How the shared library is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // Without a name of its own, a program would record the path that it was linked with.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libkernway_runtime.so");
    }
}
