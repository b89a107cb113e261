//! How the driver is linked.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs, io};

/// A program linked with an ICD loader asks for these, and the dynamic linker warns if a library has none.
const VERSIONS: [&str; 7] = ["1.0", "1.1", "1.2", "2.0", "2.1", "2.2", "3.0"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // These options are those of ELF linkers.
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system != "linux") {
        return Ok(());
    }
    // The driver's threads and handles outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // Its own functions must not resolve to those of another library with the same names.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions");

    // The versions need only exist: a symbol without one satisfies each.
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    let script = folder.join("versions.map");
    fs::write(&script, VERSIONS.map(|version| format!("OPENCL_{version} {{}};\n")).concat())?;
    let argument = format!("-Wl,--version-script={}", script.display());

    // LLD takes this script beside rustc's own, and GNU ld does not.
    let mut trial = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    trial.args(["-", "--crate-type=cdylib", "--target"]).args(env::var_os("TARGET")).arg("--out-dir").arg(&folder);
    trial.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    trial.args(env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default().split('\x1f').filter(|flag| !flag.is_empty()));
    if trial.arg(format!("-Clink-arg={argument}")).stdin(Stdio::null()).output()?.status.success() {
        println!("cargo::rustc-cdylib-link-arg={argument}");
    }
    Ok(())
}
