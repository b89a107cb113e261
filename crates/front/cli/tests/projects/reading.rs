//! `show` and `import`.

use std::fs;

use serde_json::json;

use crate::workshop::{Run, assert_mentions};
use crate::workspace::Workspace;

#[test]
fn show_gives_the_files_settings_and_not_those_of_its_last_build() {
    let workspace = Workspace::new();
    let shown = workspace.model("scale");
    assert_eq!([&shown["name"], &shown["platform"]], ["scaler", "zcu102"]);
    let [debug, release] = &shown["configurations"].as_array().unwrap()[..] else { panic!("{shown}") };
    assert_eq!([&debug["name"], &debug["target"], &debug["optimization"]], ["Debug", "hw", "quick"]);
    assert_eq!([&debug["sd_card"], &debug["data_motion_clock"]], [&json!(true), &json!(1)]);
    assert_eq!(debug["containers"].as_array().unwrap().len(), 1);
    let kernel = &debug["containers"][0]["kernels"][0];
    assert_eq!([&kernel["name"], &kernel["source"]], ["scale", "src/scale.cl"]);
    assert_eq!(release["containers"], json!([]));

    assert_eq!(debug["kernel_options"], json!(["-I", "config"]));
    assert_eq!(debug["host"]["include_folders"], json!(["../common"]));
    assert_eq!(debug["host"]["defines"], json!(["KERNEL=\"scale:{right}\""]));
}

#[test]
fn show_says_what_each_setting_does_and_needs_no_sources() {
    let workspace = Workspace::new();
    fs::remove_dir_all(workspace.path("native/src")).unwrap();
    let shown = workspace.kernway("project show native/project.sdx").succeeds().out;
    let line = |start: &str| shown.lines().find(|line| line.trim().starts_with(start)).unwrap_or_default();
    assert_mentions(line("accelerator square"), &["ordinary function"]);
    assert_mentions(line("data_motion_clock = 2"), &["-dmclkid"]);
    assert_mentions(line("other"), &["genEmulationModel", "No effect"]);
}

#[test]
fn a_vitis_system_opens_from_its_workspace_or_any_of_its_members() {
    let workspace = Workspace::new();
    for path in ["vitis", "vitis/app_system", "vitis/app", "vitis/app_link/app_link.prj"] {
        let shown = workspace.model(&format!("{path} --config emulation-sw"));
        let container = &shown["configurations"][0]["containers"][0];
        assert_eq!([&container["name"], &container["kernels"][0]["source"]], ["negation", "src/negate.cpp"], "{path}");
    }
    assert_eq!(
        workspace.model("vitis/app_kernels")["configurations"][0]["containers"][0]["kernels"][0]["name"],
        "negate"
    );
}

#[test]
fn files_as_windows_and_editors_save_them_read_identically() {
    let workspace = Workspace::new();
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let clean = workspace.model("scale");
    let check = |file: &str| {
        let text = workspace.read(file);
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let variants = [
            marked.clone().into_bytes(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
            utf16(&text, u16::to_le_bytes),
            format!("\n\n{}\n", text.replace('\n', "\n\n")).into_bytes(),
        ];
        for (number, variant) in variants.iter().enumerate() {
            workspace.write(file, variant);
            assert_eq!(workspace.model("scale"), clean, "{file}, variant {number}");
        }
    };
    check("scale/project.sdx");
    check("scale/.cproject");
    workspace.rename("scale/project.sdx", "scale/PROJECT.SDX");
    assert_eq!(workspace.model("scale"), clean);
    workspace.kernway("project import scale").succeeds();
    check("scale/kernway.toml");
}

#[test]
fn a_file_saved_from_a_web_page_is_read_with_a_warning() {
    let workspace = Workspace::new();
    let (clean, xml) = (workspace.model("scale"), workspace.read("scale/project.sdx"));
    assert_eq!(workspace.kernway("project show scale").succeeds().err, "");
    let escaped = xml.replace('<', "&lt;").replace('>', "&gt;");
    for page in
        [format!("Raw | Blame <3\n{xml}© 2019 & on"), format!("<!DOCTYPE html><body><pre>{escaped}</pre></body>")]
    {
        workspace.write("scale/project.sdx", page);
        assert_eq!(workspace.model("scale"), clean);
        assert_mentions(&workspace.kernway("project show scale").succeeds().err, &["warning: ", "text around its XML"]);
    }
}

#[test]
fn an_imported_project_has_the_same_model_and_the_same_plan() {
    let workspace = Workspace::new();
    for path in ["scale", "native", "vitis/app_system"] {
        let plan = || workspace.kernway(&format!("project build --dry-run {path}")).succeeds().out;
        let before = (workspace.model(path), plan());
        workspace.kernway(&format!("project import {path}")).succeeds();
        assert_eq!(workspace.json(&format!("project show {path}"))["file"], format!("{path}/kernway.toml"));
        assert_eq!((workspace.model(path), plan()), before);
    }
    assert_mentions(&workspace.read("scale/kernway.toml"), &["version = 1\n", "# The -dmclkid of hardware builds.\n"]);
}

#[test]
fn the_launch_configuration_gives_the_hosts_arguments() {
    let workspace = Workspace::new();
    workspace.write(
        "scale/_sdx/launch/scaler-Default.launch",
        r#"<launchConfiguration><stringAttribute key="org.eclipse.cdt.launch.PROGRAM_ARGUMENTS"
           value="&quot;a b&quot; ${project_loc:scaler}/data/numbers.txt"/></launchConfiguration>"#,
    );
    assert_eq!(workspace.model("scale")["configurations"][0]["host"]["arguments"], json!(["a b", "data/numbers.txt"]));
}
