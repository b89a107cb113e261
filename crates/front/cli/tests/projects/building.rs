//! `build`: what runs again, and where it writes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::workshop::{Run, assert_mentions};
use crate::workspace::{SCALED, Workspace};

#[test]
fn only_the_steps_that_a_change_reaches_run_again() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    let (kernel, container) = ("compile kernel scale in src/scale.cl", "link binary_container_1.xclbin");
    let (host, numbers, program) = ("compile src/host.cpp", "compile src/numbers.c", "link scaler.exe");
    assert_eq!(workspace.build("scale"), [host, numbers, program, kernel, container]);
    assert!(workspace.build("scale").is_empty());

    workspace.write("scale/src/host.cpp", workspace.read("scale/src/host.cpp"));
    assert!(workspace.build("scale").is_empty(), "a file that was only touched");
    workspace.edit("scale/config/factor.h", "3", "5");
    assert_eq!(workspace.build("scale"), [kernel, container]);
    workspace.edit("scale/project.sdx", "OFFSET=7", "OFFSET=1");
    assert_eq!(workspace.build("scale"), [kernel, container]);
    workspace.edit("common/launch.h", "\"%s:\"", "\"%s gave\"");
    assert_eq!(workspace.build("scale"), [host, program]);
    fs::remove_file(workspace.path("scale/kernway-build/Debug/scaler.exe")).unwrap();
    assert_eq!(workspace.build("scale"), [program]);
    assert_eq!(workspace.kernway("project run scale").succeeds().out, "zcu102 gave 6 11 16\n");
}

/// Each compile waits until the other has started, so the build ends only if they run at once.
#[test]
fn independent_steps_run_together_and_an_unchanged_project_calls_no_compiler() {
    let workspace = Workspace::new();
    let wrapper = "#!/bin/sh\necho call >> \"$CALLS\"\n\
                   timeout 60 sh -c 'until [ $(wc -l < \"$CALLS\") -ge 2 ]; do sleep 0.05; done' && exec gcc \"$@\"\n";
    workspace.write("compiler", wrapper);
    fs::set_permissions(workspace.path("compiler"), fs::Permissions::from_mode(0o755)).unwrap();
    for _ in 0..2 {
        let mut build = workspace.kernway("project build native --jobs 2");
        build.envs(["CC", "CXX"].map(|name| (name, workspace.path("compiler"))));
        build.env("CALLS", workspace.path("calls")).succeeds();
        assert_eq!(workspace.read("calls").lines().count(), 3, "two compiles and a link");
    }
}

#[test]
fn a_printed_plan_builds_nothing_and_its_commands_work() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    let plan = workspace.kernway("project build scale --dry-run --build-dir elsewhere").succeeds();
    assert_mentions(&plan.out, &["-D 'OFFSET=7'", "--nk scale:2:left.right"]);
    assert_mentions(&plan.err, &["Debug asks for hw", "--target hw"]);
    assert!(!workspace.path("elsewhere").exists() && !workspace.path("scale/kernway-build").exists());

    workspace.write("plan.sh", format!("mkdir -p elsewhere/Debug/objects/src\n{}", plan.out));
    workspace.kernway("project env -- sh -e plan.sh").succeeds();
    assert!(fs::read(workspace.path("elsewhere/Debug/binary_container_1.xclbin")).unwrap().starts_with(b"xclbin2\0"));
    assert!(workspace.path("elsewhere/Debug/scaler.exe").is_file());
}

#[test]
fn paths_written_on_windows_find_their_files() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    workspace.edit("scale/project.sdx", "src/scale.cl", r"d:\Work\scaler\SRC\Scale.CL");
    workspace.edit("scale/src/host.cpp", "numbers.h", "Numbers.H");
    workspace.edit("scale/src/scale.cl", "factor.h", "FACTOR.h");
    workspace.rename("scale/src/bench.cpp", "scale/src/Bench.cpp");
    workspace.rename("scale/src/host.cpp", "scale/src/HOST.CPP");
    workspace.rename("scale", "my project");
    assert_eq!(workspace.kernway("project run").arg("my project").succeeds().out, SCALED);
    assert!(!workspace.kernway("project build").arg("my project").succeeds().err.contains("compile"));
}

#[test]
fn another_program_beside_src_is_left_out() {
    let workspace = Workspace::new();
    workspace.write("scale/older/host.cpp", "int main() {}");
    workspace.write("scale/libs/helper.cpp", "void help() {}");
    workspace.write("scale/Debug/generated.cpp", "");
    let plan = workspace.kernway("project build scale --dry-run").succeeds().out;
    let compiled: Vec<_> = plan.lines().filter_map(|line| line.strip_prefix("# compile ")).collect();
    assert_eq!(compiled[..3], ["libs/helper.cpp", "src/host.cpp", "src/numbers.c"]);
    assert_eq!(compiled.len(), 4);
}

#[test]
fn a_rebuilt_archive_among_the_link_options_is_linked_again() {
    let workspace = Workspace::new();
    workspace.kernway("project import native").succeeds();
    workspace.edit("native/kernway.toml", "\n[host]\n", "\n[host]\nlink_options = ['-L../lib', '-lanswer']\n");
    workspace.write("native/src/main.c", "int answer(void);\nint main(void) { return answer(); }\n");
    for answer in [3, 4] {
        workspace.write("lib/answer.c", format!("int answer(void) {{ return {answer}; }}\n"));
        let archive = ["-c", "gcc -c answer.c && ar rc libanswer.a answer.o"];
        Command::new("sh").args(archive).current_dir(workspace.path("lib")).succeeds();
        workspace.kernway("project run native").exits_with(answer);
    }
}

#[test]
fn a_kernel_gets_only_the_flags_that_name_it() {
    let workspace = Workspace::new();
    let flags = "--xp prop:kernel.scale.kernel_flags=-DMINE --xp prop:kernel.other.kernel_flags=-DTHEIRS";
    workspace.edit("scale/project.sdx", "-DOFFSET=7", flags);
    let plan = workspace.kernway("project build scale --dry-run").succeeds().out;
    assert!(plan.contains("-D MINE") && !plan.contains("THEIRS"), "{plan}");
}

#[test]
fn importing_one_configuration_keeps_the_others_kernels_out_of_the_host() {
    let workspace = Workspace::new();
    let options = r#"<configBuildOptions xsi:type="openclProject:OpenCLOptions" target="hw""#;
    let container = r#"<binaryContainers name="b"><kernels name="fast" sourceFile="src/fast.cpp"/></binaryContainers>"#;
    let release = format!("{options}>{container}</configBuildOptions>");
    workspace.edit("scale/project.sdx", &format!("{options}/>"), &release);
    workspace.write("scale/src/fast.cpp", "void fast() {}");
    let plan = || workspace.kernway("project build scale --config Debug --dry-run").succeeds().out;
    let before = plan();
    workspace.kernway("project import scale --config Debug").succeeds();
    assert_eq!(plan(), before);
}

#[test]
fn one_misspelled_name_for_two_headers_is_refused() {
    let workspace = Workspace::new();
    for folder in ["a", "b"] {
        workspace.write(&format!("native/src/{folder}/config.h"), "");
        workspace.write(&format!("native/src/{folder}/part.c"), "#include \"Config.h\"\n");
    }
    workspace.refuses("project build native", &["b/part.c", "a/config.h", "b/config.h", "letter case"]);
}
