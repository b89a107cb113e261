//! `kernway enclave`, and `kernway-run`, the program that goes in its bundles.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::sandbox::{Kernway, Sandbox, assert_mentions};
use crate::skip::skip;

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

/// Runs a snippet with `enclave.py` in scope.
#[track_caller]
fn python(sandbox: &Sandbox, snippet: &str) {
    sandbox.python_with(include_str!("enclave.py"), snippet);
}

fn program(sandbox: &Sandbox, path: &str, arguments: &str) -> Kernway {
    let mut command = Command::new(sandbox.path(path));
    command.args(arguments.split_whitespace()).current_dir(sandbox.path(""));
    Kernway(command)
}

fn runner(sandbox: &Sandbox, arguments: &str) -> Kernway {
    program(sandbox, env!("CARGO_BIN_EXE_kernway-run"), arguments)
}

fn can_confine() -> bool {
    let can = Command::new("chroot").args(["/", "true"]).output().is_ok_and(|output| output.status.success());
    if !can {
        skip("only root may use chroot");
    }
    can
}

#[test]
fn a_bundles_program_runs_with_only_the_manifests_files_in_reach() {
    if !can_confine() {
        return;
    }
    let sandbox = Sandbox::with_digits_module();
    let printed = sandbox.kernway("enclave digits.kwm -o app --threads 3").succeeds();
    assert_mentions(&printed.out, &["256 MiB", "app/enclave.sh seal KEY"]);
    assert_mentions(&printed.err, &["sized for batch = 1", "--shape"]);
    sandbox.kernway("compile digits.onnx -o other.kwm --target x86-64").succeeds();
    let snippet = r#"
        manifest = manifest_of("app")
        assert manifest["sgx"]["max_threads"] == 6 and manifest["sys"]["disallow_subprocesses"]
        assert "insecure" not in str(manifest) and "allowed_files" not in manifest["sgx"]
        assert [m["path"] for m in manifest["fs"]["mounts"] if m.get("type") == "encrypted"] == ["/model", "/data"]
        ended = run_confined("app", "zero_to_nine.npz")
        assert ended.returncode == 0, ended.stderr
        assert_matches_onnxruntime("digits.onnx", "zero_to_nine.npz", "app.root/data/out/zero_to_nine.npz")

        np.savez("bad.npz", secret=floats(2))
        ended = run_confined("app", "bad.npz")
        assert ended.returncode == 1 and "1 of 2 runs failed" in ended.stderr and "secret" not in ended.stderr
        assert 'no input "secret"' in Path("app.root/data/out/bad.error").read_text()

        shutil.copy("other.kwm", "app/plain/model.kwm")
        assert "is another module" in run_confined("app").stderr
    "#;
    python(&sandbox, snippet);
}

#[test]
fn the_enclave_grows_with_the_plan_and_its_largest_run_fits() {
    if !can_confine() {
        return;
    }
    let sandbox = Sandbox::new();
    let snippet = r#"
        nodes = [node("MatMul", ["x", "up"], ["wide"]), node("Relu", ["wide"], ["h"]), node("MatMul", ["h", "down"], ["y"])]
        ports, weights = ("f4", ["rows", 8]), {"up": floats(8, 4096), "down": floats(4096, 8)}
        save_model("wide.onnx", nodes, {"x": ports}, {"y": ports}, weights)
        np.savez("x.npz", x=floats(16384, 8))
    "#;
    python(&sandbox, snippet);
    sandbox.kernway("compile wide.onnx -o wide.kwm --target x86-64").succeeds();
    sandbox.kernway("enclave wide.kwm -o small --threads 2").succeeds();
    assert_eq!(sandbox.kernway("enclave wide.kwm -o large --threads 2 --shape x=16384x8").succeeds().err, "");
    sandbox.kernway("enclave wide.kwm -o none --inputs x.npz --memory 256M").fails_saying(&["more than --memory"]);
    sandbox.kernway("enclave wide.kwm -o chosen --memory 3g").succeeds();
    let snippet = r#"
        assert [enclave_bytes(manifest_of(name)) >> 20 for name in ("small", "large", "chosen")] == [256, 1024, 4096]
        assert manifest_of("large")["sgx"]["cpu_features"]["avx"] == "unspecified"
        assert run_confined("large", "x.npz").returncode == 0
        weights = [numpy_helper.to_array(weight) for weight in onnx.load("wide.onnx").graph.initializer]
        expected = np.maximum(np.load("x.npz")["x"][-64:] @ weights[0], 0) @ weights[1]
        np.testing.assert_allclose(np.load("large.root/data/out/x.npz")["y"][-64:], expected, atol=1e-2)
        assert run_confined("small", "x.npz").returncode == 1
        assert "memory" in Path("small.root/data/out/x.error").read_text()
    "#;
    python(&sandbox, snippet);
}

#[test]
fn a_bundle_runs_under_gramine_direct_with_its_files_encrypted() {
    if Command::new("gramine-direct").arg("--version").output().is_err() {
        return skip("Gramine is not installed");
    }
    let sandbox = Sandbox::with_digits_module();
    sandbox.write("ca.crt", CERTIFICATE);
    sandbox.kernway("enclave digits.kwm -o app --threads 2 --key-server localhost:4433 --key-ca ca.crt").succeeds();
    let script = |arguments| program(&sandbox, "app/enclave.sh", arguments);
    script("seal app/key").fails_saying(&["outside the bundle"]);
    for step in ["seal key", "put key zero_to_nine.npz", "try key", "get key results"] {
        script(step).succeeds();
    }
    sandbox.assert_matches_onnxruntime("digits.onnx", "zero_to_nine.npz", "results/zero_to_nine.npz");
    assert!(!sandbox.path("app/plain").exists() && !sandbox.path("app/trial.manifest").exists());
    assert!(!sandbox.read("app/model/model.kwm").starts_with(&kernway_module::MAGIC));
    assert!(!sandbox.read("app/data/out/zero_to_nine.npz").starts_with(b"PK"));
    sandbox.write("wrong", [7; 16]);
    for step in ["try wrong", "put wrong zero_to_nine.npz", "get wrong nothing"] {
        script(step).fails_saying(&["not encrypted with wrong"]);
    }
    script("get key .").fails_saying(&["holds other files"]);
    script("get key app/results").fails_saying(&["outside the bundle"]);

    fs::create_dir(sandbox.path("bad")).unwrap();
    sandbox.python("np.savez('bad/zero_to_nine.npz', other=floats(1))");
    script("put key zero_to_nine.npz bad/zero_to_nine.npz").fails_saying(&["two inputs are named"]);
    script("put key bad/zero_to_nine.npz").succeeds();
    sandbox.write("app/data/out/damaged.npz", "");
    script("get key results").fails_saying(&["zero_to_nine.npz has no answer", "damaged.npz is damaged"]);
    assert!(!sandbox.path("results/zero_to_nine.npz").exists());
    script("try key").exits_with(1);
    script("get key results").fails_saying(&["zero_to_nine.error"]);
    assert!(sandbox.path("results/zero_to_nine.error").exists() && !sandbox.path("results/zero_to_nine.npz").exists());
}

#[test]
fn a_key_server_goes_in_the_manifest_and_without_one_signing_is_refused() {
    let sandbox = Sandbox::with_digits_module();
    sandbox.write("ca.crt", CERTIFICATE);
    sandbox.kernway("enclave digits.kwm -o app --key-server localhost:4433 --key-ca ca.crt").succeeds();
    let snippet = r#"
        manifest = manifest_of("app")
        variables, mounts = manifest["loader"]["env"], {m["path"]: m["uri"] for m in manifest["fs"]["mounts"]}
        assert (variables["SECRET_PROVISION_SERVERS"], manifest["sgx"]["remote_attestation"]) == ("localhost:4433", "dcap")
        trusted = {file["uri"]: file.get("sha256") for file in manifest["sgx"]["trusted_files"]}
        assert mounts[variables["LD_PRELOAD"]] in trusted
        authority = trusted[mounts[variables["SECRET_PROVISION_CA_CHAIN_PATH"]]]
        assert authority == hashlib.sha256(Path("ca.crt").read_bytes()).hexdigest()
    "#;
    python(&sandbox, snippet);
    program(&sandbox, "app/enclave.sh", "sign").fails_saying(&["not encrypted yet"]);
    sandbox.kernway("enclave digits.kwm -o app").succeeds();
    program(&sandbox, "app/enclave.sh", "sign").fails_saying(&["--key-server"]);
    program(&sandbox, "app/enclave.sh", "").exits_with(2);

    sandbox.write("key.pem", CERTIFICATE.replace("CERTIFICATE", "PRIVATE KEY"));
    sandbox.kernway("enclave digits.kwm -o app --key-server a:1 --key-ca key.pem").fails_saying(&["private key"]);
    sandbox.kernway("enclave digits.kwm -o app --key-server {{a}}:1 --key-ca ca.crt").exits_with(2);
}

#[test]
fn what_an_enclave_cannot_hold_is_refused_and_leaves_nothing() {
    let sandbox = Sandbox::with_digits_module();
    let refused = |arguments: &str, words: &[&str]| {
        sandbox.kernway(&format!("enclave {arguments} -o made/app")).fails_saying(words);
        assert!(sandbox.list("made").is_empty());
    };
    refused("digits.onnx --target aarch64", &["only for aarch64", "--target x86-64-v3"]);
    refused("digits.onnx --libs blas", &["without --libs"]);
    refused("digits.kwm --shape image=1", &["\"image\"", "\"images\""]);
    refused("digits.kwm --shape images=1x1x8x8", &["[batch, 1, 16, 16]"]);
    refused("digits.kwm --shape images=2000000000x1x16x16", &["1 TiB"]);
    refused("absent.kwm", &["absent.kwm"]);
}

#[test]
fn only_an_unused_bundle_of_a_known_format_is_replaced() {
    let sandbox = Sandbox::with_digits_module();
    let make = || sandbox.kernway("enclave digits.kwm -o app");
    let index = |format: u32| json!({ "format": format, "files": ["old"] }).to_string();
    fs::create_dir(sandbox.path("app")).unwrap();
    sandbox.write("app/old", "");
    make().fails_saying(&["neither empty nor a bundle"]);
    sandbox.write("app/bundle.json", index(2));
    make().fails_saying(&["newer format 2"]);
    sandbox.write("app/bundle.json", index(1));
    make().succeeds();
    assert!(!sandbox.path("app/old").exists());
    assert_eq!(serde_json::from_slice::<Value>(&sandbox.read("app/bundle.json")).unwrap()["format"], 1);
    sandbox.write("app/data/in/mine.npz", "");
    make().fails_saying(&["data/in/mine.npz"]);
}

#[test]
fn the_runner_takes_one_file_and_explains_bad_ones() {
    let sandbox = Sandbox::with_digits_module();
    runner(&sandbox, "digits.kwm zero_to_nine.npz out.npz").succeeds();
    sandbox.assert_matches_onnxruntime("digits.onnx", "zero_to_nine.npz", "out.npz");
    runner(&sandbox, "digits.onnx zero_to_nine.npz out.npz").fails_saying(&["not a Kernway module"]);
    runner(&sandbox, "digits.kwm digits.onnx out.npz").fails_saying(&["not a whole .npz file"]);
    runner(&sandbox, "digits.kwm out.npz out.npz").fails_saying(&["name another"]);
    runner(&sandbox, "digits.kwm cache out").fails_saying(&["no .npz file"]);
}

#[test]
fn doctor_checks_the_templates_through_a_runner() {
    let sandbox = Sandbox::new();
    let doctor = |target: &str, runner: &str| {
        let mut doctor = sandbox.kernway(&format!("doctor --target {target} --case softmax --runner"));
        doctor.0.arg(runner);
        doctor
    };
    let runner = shlex::try_quote(env!("CARGO_BIN_EXE_kernway-run")).unwrap();
    assert_mentions(&doctor("x86-64", &runner).succeeds().out, &["ok", "softmax"]);
    assert_mentions(&doctor("aarch64", &runner).exits_with(1).out, &["FAILED", "code for aarch64"]);
    assert_mentions(&doctor("x86-64", "true").exits_with(1).out, &["FAILED", "no outputs"]);
}
