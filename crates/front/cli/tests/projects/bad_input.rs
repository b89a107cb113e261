//! Each mistake gets a message with its file and place.

use std::fs;

use crate::workshop::Run;
use crate::workspace::{Workspace, files};

#[test]
fn a_missing_source_is_named_with_the_line_that_asks_for_it() {
    let workspace = Workspace::new();
    workspace.rename("scale/src/scale.cl", "scale.cl");
    workspace
        .refuses("project build scale", &["scale/project.sdx:6:9: ", "kernel scale, src/scale.cl, does not exist"]);
    workspace.rename("native/src/square.c", "square.c");
    workspace.refuses("project build native", &["native/project.sdx:5:7: ", "src/square.c, does not exist"]);
    fs::remove_dir_all(workspace.path("vitis/app_kernels")).unwrap();
    workspace.kernway("project show vitis").succeeds();
    workspace.refuses("project build vitis", &["app_link.prj:6:9: ", "project app_kernels, which is missing"]);
}

#[test]
fn a_name_that_the_source_lacks_is_refused() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    workspace.edit("scale/project.sdx", "name=\"scale\"", "name=\"stretch\"");
    workspace.refuses("project build scale", &["scale/project.sdx:6:9: ", "stretch", "src/scale.cl"]);
    workspace.edit("native/project.sdx", "name=\"square\"", "name=\"cube\"");
    workspace.refuses("project build native", &["native/project.sdx:5:7: src/square.c has no function cube"]);
}

#[test]
fn a_configuration_with_no_containers_points_to_one_that_has_some() {
    let workspace = Workspace::new();
    let words = ["scale/project.sdx:19:3: configuration Release has no containers", "--config Debug"];
    workspace.refuses("project run scale --config Release", &words);
    workspace.refuses("project run scale --config Fast", &["no configuration \"Fast\"", "Debug, Release"]);
}

#[test]
fn two_main_functions_are_both_located() {
    let workspace = Workspace::new();
    workspace.write("native/src/test.c", "// A test.\nint main(void) { return 0; }\n");
    workspace.refuses("project build native", &["src/test.c:2: a second `main`", "src/main.c:6", "exclude one"]);
    workspace.write("native/src/test.c", "#ifndef OFF\nint main(void) { return 0; }\n#endif\n");
    workspace.refuses("project build native", &["test.c:2", "main.c:6", "exclude one"]);
    workspace.edit("native/src/test.c", "ifndef", "ifdef");
    workspace.kernway("project build native").succeeds();
}

#[test]
fn compiler_messages_point_at_the_users_file_and_line() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    workspace.edit("native/src/square.c", "values[new];", "nothing;");
    workspace.refuses("project run native", &["native/src/square.c:4:", "nothing"]);
    workspace.edit("vitis/app_kernels/src/negate.cpp", "in[i]", "nothing");
    workspace.refuses("project run vitis", &["app_kernels/src/negate.cpp:3:", "nothing"]);
}

#[test]
fn malformed_xml_is_located() {
    let workspace = Workspace::new();
    let xml = workspace.read("scale/project.sdx");
    let deep = xml.replace("<sdsBuildOptions", &"<a b='/>'>".repeat(100_000));
    for (broken, words) in [
        (xml.replacen("</kernels>", "</kernel>", 1), ["project.sdx:9:9: ", "malformed XML"]),
        (xml.split("<sdsBuildOptions").next().unwrap().to_owned(), ["project.sdx:10:", "malformed XML"]),
        (xml.replace("dmclkid=\"1\"", "dmclkid=\"fast\""), ["project.sdx:11:7: ", "dmclkid is \"fast\""]),
        (xml.replace("<kernels name=\"scale\"", "<kernels"), ["project.sdx:6:9: ", "lacks its \"name\""]),
        (deep, ["project.sdx:11:", "nested more than 100 deep"]),
        (String::new(), ["project.sdx:1:1: ", "OpenCLProject"]),
        (" ".repeat(9 << 20), ["project.sdx: ", "at most 8 MiB"]),
    ] {
        workspace.write("scale/project.sdx", broken);
        workspace.refuses("project show scale", &words);
    }
}

#[test]
fn xml_entities_are_refused_unread() {
    let workspace = Workspace::new();
    workspace.write("secret.txt", "swordfish");
    let doctype =
        format!("?>\n<!DOCTYPE p [<!ENTITY e SYSTEM \"file://{}\">]>", workspace.path("secret.txt").display());
    workspace.edit("scale/project.sdx", "?>", &doctype);
    workspace.edit("scale/project.sdx", "name=\"scaler\"", "name=\"&e;\"");
    workspace.refuses("project show scale", &["project.sdx:2:", "entities are not allowed"]);
}

#[test]
fn a_mistake_in_kernway_toml_is_located() {
    let workspace = Workspace::new();
    workspace.kernway("project new fresh").succeeds();
    let manifest = workspace.read("fresh/kernway.toml");
    for (from, to, words) in [
        ("version = 1", "version = 2", ["kernway.toml:1:1: ", "has version 2"]),
        ("source =", "sauce =", ["kernway.toml:23:1: ", "unknown field `sauce`"]),
        ("# defines = [\"NDEBUG\"]", "defines = 3", ["kernway.toml:12:11: ", "expected a sequence"]),
        ("name = \"add\"", "", ["kernway.toml:20:1: ", "lacks its `name`"]),
        ("src/add.cl", "src/sub.cl", ["kernway.toml:20:1: ", "src/sub.cl, does not exist"]),
    ] {
        workspace.write("fresh/kernway.toml", manifest.replace(from, to));
        workspace.refuses("project build fresh", &words);
    }
}

#[test]
fn options_are_arguments_and_never_a_shell_line() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    let mark = workspace.path("mark");
    workspace.edit("scale/.cproject", "-c ", &format!("'-DNOTE=$(touch {})' ", mark.display()));
    workspace.kernway("project build scale").succeeds();
    workspace.edit("scale/project.sdx", "-DOFFSET=7", &format!("-DOFFSET=7; touch {}", mark.display()));
    workspace.refuses("project build scale", &["project.sdx:6:9: \"touch\"", "no shell"]);
    assert!(!mark.exists());
}

#[test]
fn nothing_of_the_users_is_replaced() {
    let workspace = Workspace::new();
    workspace.edit("native/project.sdx", "name=\"Debug\"", "name=\"../src\"");
    workspace.edit("native/project.sdx", "name=\"squares\"", "name=\"../../squares\"");
    workspace.kernway("project import scale").succeeds();
    workspace.write("taken/Debug/scaler.exe", "the vendor's");
    let snapshot = || ["native", "scale", "taken"].map(|folder| files(&workspace.path(folder)));
    let before = snapshot();
    workspace.kernway("project build native").succeeds();
    workspace.refuses("project import scale/project.sdx", &["scale/kernway.toml exists"]);
    workspace.refuses("project new scale", &["not an empty folder"]);
    workspace.refuses("project build scale --build-dir taken", &["files that Kernway did not make"]);
    assert_eq!(snapshot(), before);
}

#[test]
fn a_folder_with_no_project_or_with_several_says_so() {
    let workspace = Workspace::new();
    workspace.refuses("project show makefile", &["holds no kernway.toml", "project env"]);
    workspace.rename("vitis", ".hidden");
    workspace.refuses("project show", &["several projects", "native/project.sdx", "scale/project.sdx"]);
    workspace.refuses("project show absent", &["cannot read absent"]);
}

#[test]
fn a_kernel_that_needs_ap_int_says_how_to_get_it() {
    let workspace = Workspace::new();
    workspace.write("wide.cpp", "\n#include <ap_int.h>\nvoid wide(ap_uint<512> *words) {}");
    let mut command = workspace.kernway("project env -- v++ -c -k wide wide.cpp");
    for variable in ["KERNWAY_HLS_INCLUDE", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX"] {
        command.env_remove(variable);
    }
    let output = command.env("PATH", "/usr/bin:/bin").output().unwrap();
    if output.status.success() {
        return crate::skip::skip("this machine has ap_int.h installed");
    }
    let said = String::from_utf8_lossy(&output.stderr);
    crate::workshop::assert_mentions(&said, &["wide.cpp:2", "pip install --no-deps hls4ml", "KERNWAY_HLS_INCLUDE"]);
}
