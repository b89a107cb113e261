//! `run` and `new`.

use crate::node::Node;
use crate::workshop::{Run, assert_mentions};
use crate::workspace::{SCALED, Workspace, files};

#[test]
fn a_host_finds_its_container_and_data_and_changes_nothing_of_the_users() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    let before = files(&workspace.path("scale"));
    // The first run empties its copy of the data.
    for _ in 0..2 {
        let printed = workspace.kernway("project run").current_dir(workspace.path("scale")).succeeds();
        assert_eq!(printed.out, SCALED);
        assert_mentions(&printed.err, &["Debug/run: data/numbers.txt, result.txt", "its copy of data/numbers.txt;"]);
    }
    assert_eq!(files(&workspace.path("scale")), before);

    workspace.write("mine.txt", "10");
    assert_eq!(workspace.kernway("project run scale -- 42 mine.txt").exits_with(42).out, "zcu102: 37\n");
    workspace.kernway("project import scale").succeeds();
    workspace.write("scale/data/other.txt", "20");
    workspace.edit("scale/kernway.toml", "\n[host]\n", "\n[host]\narguments = ['5', 'data/other.txt']\n");
    assert_eq!(workspace.kernway("project run scale").exits_with(5).out, "zcu102: 67\n");
    // A copy does not outlive its original.
    workspace.rename("scale/data/other.txt", "gone.txt");
    workspace.kernway("project run scale").exits_with(70);
}

#[test]
fn paths_above_the_program_stay_inside_a_build_folder_that_the_user_names() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    workspace.edit("scale/src/host.cpp", "\"result.txt\"", "\"../../data/numbers.txt\"");
    let numbers = workspace.read("scale/data/numbers.txt");
    // The folder that Kernway is started in does not come before the project's include folders.
    workspace.write("scale/factor.h", "#error not this one\n");
    let mut run = workspace.kernway("project run --build-dir . --device cpu");
    assert_eq!(run.current_dir(workspace.path("scale")).succeeds().out, SCALED);
    assert_eq!(workspace.read("scale/data/numbers.txt"), numbers);
    workspace.refuses("project run scale --json", &["project build --json"]);
}

#[test]
fn kernels_run_on_the_node_that_is_named() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    let mut node = Node::start();
    let (address, key) = (node.address.clone(), node.key_file());
    let run = |choice: &str| {
        let mut command = workspace.kernway(&format!("project run scale {choice} --key-file"));
        command.arg(&key);
        command
    };
    let (by_node, by_device) = (format!("--nodes {address}"), format!("--device {address}/opencl:0"));
    assert_eq!(run(&by_node).succeeds().out, SCALED);
    assert_eq!(run(&by_device).succeeds().out, SCALED);
    node.kill();
    assert!(!run(&by_device).output().unwrap().status.success());
}

#[test]
fn a_vitis_host_is_given_its_container_and_runs_an_hls_kernel() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    assert_eq!(workspace.kernway("project run vitis").succeeds().out, "board_202110_1: 9 8 7\n");
}

#[test]
fn an_sdsoc_project_runs_natively_with_arms_unsigned_char() {
    let workspace = Workspace::new();
    assert_eq!(workspace.kernway("project run native").succeeds().out, "4 9 16, char 200\n");
    workspace.kernway("project env -- sdscc -std=c99 -Werror -fsyntax-only native/src/main.c").succeeds();
    workspace.edit("native/src/main.c", "#include \"sds_lib.h\"", "");
    assert_eq!(workspace.kernway("project run native").succeeds().out, "4 9 16, char 200\n");
}

#[test]
fn a_c_file_is_compiled_as_c_for_a_host_that_declares_it_so() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    workspace.edit("scale/src/host.cpp", "#include \"numbers.h\"", "extern \"C\" {\n#include \"numbers.h\"\n}");
    // The vendor's users leave inputs in its build folder, where their programs start.
    workspace.edit("scale/src/host.cpp", "../../data/numbers.txt", "left_behind.txt");
    workspace.write("scale/Debug/left_behind.txt", "1 2 3");
    assert_eq!(workspace.kernway("project run scale").succeeds().out, SCALED);
}

#[test]
fn c_files_that_expect_cpp_get_it_whatever_else_the_host_declares() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    workspace.write("scale/src/legacy.cpp", "extern \"C\" int legacy() { return 1; }\n");
    workspace.write("scale/src/twice.c", "#ifdef __cplusplus\n#endif\nvoid twice(int& x) { x *= 2; }\n");
    assert_eq!(workspace.kernway("project run scale").succeeds().out, SCALED);
}

#[test]
fn a_new_project_passes_its_own_check() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    workspace.kernway("project new fresh").succeeds();
    assert_eq!(workspace.model("fresh")["name"], "fresh");
    assert_eq!(workspace.kernway("project run fresh").succeeds().out, "TEST PASSED: 1024 sums are right\n");
}

#[test]
fn the_option_a_setting_or_an_ini_file_gives_a_trace() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    let is_traced = |arguments: &str| {
        assert_eq!(workspace.kernway(arguments).succeeds().out, SCALED);
        let folder = workspace.path("scale/kernway-build/Debug");
        let Ok(summary) = std::fs::read_to_string(folder.join("profile_summary.csv")) else { return false };
        assert_mentions(&summary, &["\nclEnqueueTask,1,", "\nscale,1,"]);
        for name in ["profile_summary.csv", "timeline_trace.json", "profile_report.html"] {
            std::fs::remove_file(folder.join(name)).unwrap();
        }
        true
    };
    assert!(!is_traced("project run scale"));
    assert!(is_traced("project run --trace scale"));
    workspace.write("scale/src/sdaccel.ini", "[Debug]\nprofile=false\n[Runtime]\nprofile=true\n");
    assert!(!is_traced("project run scale"));
    workspace.write("scale/xrt.ini", "\u{feff}[debug]\r\nopencl_trace = TRUE\r\n");
    assert!(is_traced("project run scale"));
    workspace.rename("scale/xrt.ini", "xrt.ini");
    workspace.edit("scale/project.sdx", "insertapm=\"false\"", "insertapm=\"true\"");
    assert!(is_traced("project run scale"));
}

#[test]
fn a_kernel_that_crashes_its_node_is_named_as_the_likely_cause() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    workspace.edit("scale/src/scale.cl", "out[i] =", "out[(long)i << 40] =");
    let printed = workspace.kernway("project run scale").output().unwrap().stderr;
    assert_mentions(&String::from_utf8_lossy(&printed), &["run kernel scale", "a crash of this kernel"]);
}
