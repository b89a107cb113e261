//! What the small runtime is made of. The tests that run it are with the command's, which can compile a model.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

#[test]
fn the_header_is_what_cbindgen_writes() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let mut generated = Vec::new();
    cbindgen::Builder::new().with_config(config).with_src("src/lib.rs").generate().unwrap().write(&mut generated);
    let header = Path::new("include/kernway.h");
    if env::var_os("KERNWAY_TEST_REWRITE").is_some() {
        fs::write(header, &generated).unwrap();
    }
    assert!(fs::read(header).unwrap() == generated, "kernway.h is stale; run this test with KERNWAY_TEST_REWRITE=1");
}

#[test]
fn no_crate_of_the_compiler_the_network_or_a_gpu_is_linked() {
    let tree = ["tree", "--offline", "--package", "kernway-capi", "--edges", "normal", "--prefix", "none"];
    let output = Command::new(env!("CARGO")).args(tree).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    let mut ours: Vec<_> = tree.lines().filter_map(|line| line.strip_prefix("kernway")?.split(' ').next()).collect();
    ours.sort_unstable();
    ours.dedup();
    assert_eq!(ours, ["-base", "-capi", "-cpu", "-device", "-executor", "-module"]);
}
