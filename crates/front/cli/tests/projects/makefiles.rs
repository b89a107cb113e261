//! `env`, and the stand-ins for the vendor's tools.

use crate::workshop::{Run, assert_mentions};
use crate::workspace::Workspace;

#[test]
fn an_untouched_makefile_builds_and_runs_on_the_board_that_it_names() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    let printed = workspace.kernway("project env -- make -s -C makefile check").succeeds();
    assert_eq!(printed.out, "xilinx_test_board: 16 32 48\n");
    assert_mentions(&printed.err, &["the target is hw", "no bitstream"]);
    assert!(!printed.err.contains("not known"), "{}", printed.err);

    let run = |arguments: &str| workspace.kernway(arguments).current_dir(workspace.path("makefile")).succeeds().out;
    assert_eq!(run("project env -- ./host shift.xclbin"), printed.out, "emconfig.json names the board");
    workspace.write("makefile/xrt.ini", "[Debug]\nopencl_trace=true\n");
    assert_eq!(run("project env -- make -s check DEVICE=/opt/other/other.xpfm"), "other: 16 32 48\n");
    assert_mentions(&workspace.read("makefile/kernway-build/profile_summary.csv"), &["\nshift,1,"]);
}

#[test]
fn an_sdsoc_command_line_builds_a_native_program() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    let accelerate = "-sds-pf zed -sds-hw square square.c -clkid 2 -sds-end -dmclkid 2 -mno-boot-files";
    workspace.kernway(&format!("project env -- sdscc {accelerate} native/src/main.c native/src/square.c")).succeeds();
    assert_eq!(workspace.command(workspace.path("a.out")).succeeds().out, "4 9 16, char 200\n");
}

#[test]
fn a_stand_in_names_the_argument_or_line_that_is_wrong() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    workspace.edit("makefile/link.cfg", "shift:2", "shift:many");
    workspace.write("loop.cfg", "config=loop.cfg");
    let source = "makefile/src/shift.cl";
    for (arguments, words) in [
        ("v++ -l --config makefile/link.cfg", &["makefile/link.cfg:5: nk \"shift:many", "KERNEL:COUNT"][..]),
        ("v++ -l --config loop.cfg", &["does one name itself"]),
        ("xocc -c absent.cl", &["absent.cl does not exist"]),
        ("xocc -c -t fpga", &["\"fpga\"", "sw_emu"]),
        ("xocc -c -k", &["-k needs a value"]),
        (&format!("xocc -c {source} -o ./{source}"), &["also an input"]),
        ("emconfigutil --od .", &["--platform"]),
        ("vivado -mode batch", &["RTL"]),
    ] {
        workspace.refuses(&format!("project env -- {arguments}"), words);
    }
    let printed = workspace.kernway(&format!("project env -- xocc -c -DBITS=1 --novelty 3 {source}")).succeeds();
    assert_mentions(&printed.err, &["--novelty is not known"]);
}

#[test]
fn a_launch_runs_the_required_work_group_in_the_dimensions_that_it_leaves_out() {
    let Some(workspace) = Workspace::with_opencl() else { return };
    let source = "makefile/src/shift.cl";
    workspace.edit(source, "kernel", "kernel __attribute__((reqd_work_group_size(1, 3, 1)))");
    workspace.edit(source, "for (int i = 0; i < count; i++)", "int i = get_local_id(1);");
    let printed = workspace.kernway("project env -- make -s -C makefile check").succeeds();
    assert_eq!(printed.out, "xilinx_test_board: 16 32 48\n");
}
