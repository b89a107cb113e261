//! AMD's GPUs without one: the code objects, and the command on a mock of ROCm that runs their kernels.

mod code_objects;
mod driver;
mod headers;
mod libraries;
mod mock;
#[path = "../support/node.rs"]
mod node;
#[allow(dead_code, reason = "it is the command's own tests' too")]
#[path = "../cli/sandbox.rs"]
mod sandbox;
#[path = "../../../../../tests/skip.rs"]
mod skip;

use std::env;
use std::path::PathBuf;

const TARGETS: [&str; 3] = ["gfx90a", "gfx942", "gfx1100"];

/// The models that `cargo xtask rocm` names, each beside its inputs. With any, the tests try all that they can.
fn large_models() -> Vec<PathBuf> {
    env::var_os("KERNWAY_TEST_ROCM_MODELS").map_or(Vec::new(), |list| env::split_paths(&list).collect())
}

/// Those, or else the sandbox's own, as the command's arguments name a model and its inputs.
fn models() -> Vec<[String; 2]> {
    let large = large_models();
    let named = large.iter().map(|model| ["onnx", "npz"].map(|kind| model.with_extension(kind).display().to_string()));
    if large.is_empty() { vec![["digits.onnx", "zero_to_nine.npz"].map(String::from)] } else { named.collect() }
}
