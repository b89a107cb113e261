//! Folders are layers, and a crate may use only the layers that ARCHITECTURE.md allows it.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// Each folder, with the folders that its crates may depend on.
const ALLOWED: &[(&str, &[&str])] = &[
    ("crates/base", &[]),
    ("crates/runtime", &["crates/base", "crates/runtime"]),
    ("crates/compiler", &["crates/base", "crates/runtime", "crates/compiler"]),
    ("crates/network", &["crates/base", "crates/runtime", "crates/network", "crates/projects/container"]),
    ("crates/projects", &["crates/base", "crates/projects"]),
    ("crates/front", &["crates"]),
    ("fuzz", &["crates"]),
    ("xtask", &[]),
];

#[test]
fn every_crate_depends_only_on_the_layers_allowed_to_it() {
    let arguments = ["metadata", "--format-version", "1", "--no-deps", "--offline"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let root = metadata["workspace_root"].as_str().unwrap();
    let relative = |path: &Value| Some(Path::new(path.as_str()?).strip_prefix(root).unwrap().to_owned());

    let mut arrows = 0;
    for package in metadata["packages"].as_array().unwrap() {
        let manifest = relative(&package["manifest_path"]).unwrap();
        let layer = ALLOWED.iter().find(|(folder, _)| manifest.starts_with(folder));
        let (_, allowed) = layer.unwrap_or_else(|| panic!("{} is in no layer", manifest.display()));
        // A test may look upwards, for instance to compile something to run.
        let shipped = package["dependencies"].as_array().unwrap().iter().filter(|used| used["kind"] != "dev");
        for used in shipped.filter_map(|used| relative(&used["path"])) {
            let permitted = allowed.iter().any(|folder| used.starts_with(folder));
            assert!(permitted, "{} may not depend on {}", package["name"], used.display());
            arrows += 1;
        }
    }
    assert!(arrows > 0, "cargo metadata showed no dependency between the workspace's crates");
}
