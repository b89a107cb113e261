//! The Python package, with the extension of this build. The cases are in `tests/python/package`.

#[path = "support/node.rs"]
mod node;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..")
}

/// Runs Python with the package laid out as a wheel would have it, and with folders of its own.
fn python(arguments: &[&str], variables: &[(&str, &std::ffi::OsStr)]) {
    let python = env::var_os("KERNWAY_TEST_PYTHON").expect("KERNWAY_TEST_PYTHON is not set; run `cargo xtask test`");
    let (folder, cases) = (TempDir::new().unwrap(), root().join("tests/python/package"));
    let library = Path::new(node::KERNWAY).with_file_name(format!("libkernway_python.{}", env::consts::DLL_EXTENSION));
    let (site, mut staging, mut command) = (folder.path().join("site"), Command::new(&python), Command::new(&python));
    staging.arg(cases.join("stage.py")).arg(&site).arg(library);
    command.args(arguments).current_dir(folder.path()).envs(variables.iter().copied()).env("MYPYPATH", &site);
    command.env("PYTHONPATH", env::join_paths([site, cases, root().join("tests/python")]).unwrap());
    node::isolate(&mut command, folder.path());
    for mut command in [staging, command] {
        let ended = command.output().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()));
    }
}

#[test]
fn arrays_pass_without_copies_and_bad_ones_are_refused() {
    python(&["-m", "unittest", "arrays"], &[]);
}

#[test]
fn a_session_behaves_as_onnxruntimes_does() {
    python(&["-m", "unittest", "stand_in"], &[]);
}

#[test]
fn models_and_expressions_compile_cache_pickle_profile_and_tune() {
    python(&["-m", "unittest", "compiling"], &[]);
}

#[test]
fn threads_signals_and_forks_work_here_and_through_a_node() {
    let node = node::Node::start();
    let key = node.key_file();
    python(&["-m", "unittest", "processes"], &[("TEST_NODE", node.address.as_ref()), ("TEST_KEY", key.as_ref())]);
}

#[test]
fn the_stub_and_the_manual_describe_the_package_and_its_examples_run() {
    python(&["-m", "unittest", "surface"], &[]);
}
