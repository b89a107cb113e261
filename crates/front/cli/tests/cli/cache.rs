//! The compile cache.

use std::fs;

use crate::sandbox::{Kernway, Sandbox, assert_mentions, flip_byte};

const ENTRIES: &str = "cache/kernway/modules";

fn bench(sandbox: &Sandbox, arguments: &str) -> Kernway {
    sandbox.kernway(&format!("bench {arguments} --seconds 0 --json"))
}

#[track_caller]
fn outcome(bench: Kernway) -> String {
    bench.json()["cache"].as_str().unwrap().to_owned()
}

#[test]
fn an_entry_serves_the_same_content_shapes_and_targets_only() {
    let sandbox = Sandbox::with_linear_model();
    sandbox.write("copy.onnx", sandbox.read("linear.onnx"));
    assert_eq!(outcome(bench(&sandbox, "linear.onnx --no-cache")), "off");
    assert!(sandbox.list(ENTRIES).is_empty());
    for (arguments, expected) in [
        ("linear.onnx", "miss"),
        ("linear.onnx --threads 1", "hit"),
        ("copy.onnx", "hit"),
        ("linear.onnx --shape x=3x200", "miss"),
        ("linear.onnx --inputs x.npz", "hit"),
        ("linear.onnx --target x86-64", "miss"),
    ] {
        assert_eq!(outcome(bench(&sandbox, arguments)), expected, "{arguments}");
    }
    let on_an_old_cpu = bench(&sandbox, "linear.onnx").env("KERNWAY_CPU_LEVEL", "x86-64").json();
    assert_eq!(on_an_old_cpu["target"], "x86-64");
    sandbox.python("save_linear(seed=1)");
    assert_eq!(outcome(bench(&sandbox, "linear.onnx")), "miss");
}

#[test]
fn changed_external_data_is_compiled_again() {
    let sandbox = Sandbox::new();
    sandbox.python("save_linear(external='weights.bin')");
    assert_eq!(outcome(bench(&sandbox, "linear.onnx --inputs x.npz")), "miss");
    assert_eq!(outcome(bench(&sandbox, "linear.onnx --inputs x.npz")), "hit");
    sandbox.python("floats(200, 500).tofile('weights.bin')");
    sandbox.kernway("run linear.onnx --inputs x.npz -o y.npz").succeeds();
    sandbox.assert_matches_onnxruntime("linear.onnx", "x.npz", "y.npz");
}

#[test]
fn a_damaged_entry_is_compiled_again_and_replaced() {
    let sandbox = Sandbox::with_linear_model();
    let run = || sandbox.kernway("run linear.onnx --inputs x.npz -o y.npz").succeeds().err;
    run();
    let (expected, entry) = (sandbox.read("y.npz"), &sandbox.list(ENTRIES)[0]);
    let damages: [&dyn Fn(); 3] =
        [&|| flip_byte(entry, |_| 400), &|| flip_byte(entry, |length| length - 50_000), &|| {
            fs::write(entry, "").unwrap()
        }];
    for damage in damages {
        damage();
        assert_mentions(&run(), &["damaged"]);
        assert_eq!(sandbox.read("y.npz"), expected);
        assert_eq!(run(), "");
    }
}

#[test]
fn an_unwritable_cache_is_only_a_warning() {
    let sandbox = Sandbox::new();
    // A file in the folder's place stops even root.
    sandbox.write("cache", "");
    assert_mentions(&sandbox.kernway("compile digits.onnx -o m.kwm").succeeds().err, &["warning", "XDG_CACHE_HOME"]);
    sandbox.kernway("run m.kwm").succeeds();
    assert_eq!(outcome(bench(&sandbox, "digits.onnx")), "off");
}

#[test]
fn the_least_recently_used_entry_is_evicted() {
    let sandbox = Sandbox::with_linear_model();
    // Room for two entries.
    let limited =
        |rows, limit| bench(&sandbox, &format!("linear.onnx --shape x={rows}x200")).env("KERNWAY_CACHE_MB", limit);
    let outcomes = [1, 2, 1, 3, 1, 2].map(|rows| outcome(limited(rows, "1")));
    assert_eq!(outcomes, ["miss", "miss", "hit", "miss", "hit", "miss"]);
    assert_eq!(sandbox.list(ENTRIES).len(), 2);
    assert_eq!(outcome(limited(4, "0")), "miss");
    assert!(sandbox.list(ENTRIES).is_empty());
}

#[test]
fn compiles_at_once_share_the_cache_and_even_the_output() {
    let sandbox = Sandbox::with_linear_model();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(sandbox.kernway("compile linear.onnx -o m.kwm").succeeds().err, ""));
        }
    });
    assert_eq!(sandbox.list(ENTRIES).len(), 1);
    assert_eq!(outcome(bench(&sandbox, "linear.onnx")), "hit");
    sandbox.kernway("inspect m.kwm").succeeds();
    sandbox.kernway("run m.kwm --inputs x.npz -o y.npz").succeeds();
    sandbox.assert_matches_onnxruntime("linear.onnx", "x.npz", "y.npz");
}
