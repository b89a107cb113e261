//! What a program finds under `exec`, and what its caller sees.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

use rustix::process::Signal;

use crate::node::{KERNWAY, children_of, is_running, signal, wait_until};
use crate::workshop::{Run, Workshop, assert_mentions, driver, nodes};

/// Starts a shell script under `exec`, and gives the first line that it prints.
fn start_script(workshop: &Workshop, script: &str) -> (Child, String) {
    let mut command = workshop.kernway("exec -- sh -c");
    let mut exec = command.arg(script).env("TMPDIR", workshop.path("")).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(exec.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (exec, line.trim().to_owned())
}

#[test]
fn with_no_nodes_named_a_program_sees_only_our_platform_on_a_private_node() {
    let Some(workshop) = Workshop::with("platforms") else { return };
    let printed = workshop.kernway("exec -- ./platforms").succeeds();
    assert_eq!((printed.out.as_str(), printed.err.as_str()), ("Kernway: 1\n", ""));
    assert!(!workshop.path("config").exists(), "the private node touched the user's keys");
}

#[test]
fn the_flag_comes_before_the_variable_and_that_before_dcl_nodes() {
    let Some(workshop) = Workshop::with("platforms") else { return };
    let nodes = nodes(3);
    let first = |count| nodes[..count].iter().map(|node| node.address.clone() + "\n").collect::<String>();
    fs::write(workshop.path("dcl.nodes"), first(3)).unwrap();
    let mut exec = workshop.kernway("exec ./platforms");
    assert_eq!(exec.env("KERNWAY_KEY_FILE", nodes[0].key_file()).succeeds().out, "Kernway: 3\n");
    assert_eq!(exec.env("KERNWAY_NODES", first(2)).succeeds().out, "Kernway: 2\n");
    assert_eq!(
        workshop.exec_on(&nodes[..1], "./platforms").env("KERNWAY_NODES", first(2)).succeeds().out,
        "Kernway: 1\n"
    );
}

#[test]
fn a_program_runs_where_the_loader_ignores_variables_and_when_linked_with_xilinxs_library() {
    let Some(workshop) = Workshop::with_opencl() else { return };
    let nodes = nodes(1);
    let functions = "GetPlatformIDs GetPlatformInfo GetDeviceIDs CreateContext CreateCommandQueue CreateBuffer \
                     EnqueueWriteBuffer EnqueueReadBuffer";
    let stubs: String = functions.split(' ').map(|name| format!("int cl{name}(void) {{ return -1; }}\n")).collect();
    fs::write(workshop.path("stubs.c"), stubs).unwrap();
    for library in ["libOpenCL.so.1", "libxilinxopencl.so"] {
        workshop.command("cc").args(["-shared", "-fPIC", "stubs.c", "-o", library]).succeeds();
        workshop.compile("platforms", &["-L.", &format!("-l:{library}")]);
        let mut exec = workshop.exec_on(&nodes, "./platforms");
        assert_eq!(exec.env("LD_LIBRARY_PATH", workshop.path("")).succeeds().out, "Kernway: 1\n");
        fs::remove_file(workshop.path(library)).unwrap();
    }
}

#[test]
fn arguments_and_the_exit_status_pass_through() {
    let workshop = Workshop::new();
    let script = ["echo \"$0|$1\"; exit 42", "--trace", "a b"];
    assert_eq!(workshop.kernway("exec sh -c").args(script).exits_with(42).out, "--trace|a b\n");
    assert_mentions(&workshop.kernway("exec sh -c").arg("kill -KILL $$").exits_with(137).err, &["SIGKILL"]);
    let interrupted = workshop.kernway("exec sh -c").arg("kill -INT $$; exit 7").status().unwrap();
    // A test that was started in the background ignores the interrupt, and so must the program.
    assert!(interrupted.signal() == Some(2) || interrupted.code() == Some(7), "{interrupted}");
    assert_mentions(&workshop.kernway("exec ./absent").exits_with(1).err, &["cannot run ./absent"]);
    workshop.kernway("exec").exits_with(2);
}

#[test]
fn a_signal_reaches_the_program_and_nothing_is_left_behind() {
    let workshop = Workshop::new();
    let script = "trap 'exit 9' TERM; echo $KERNWAY_NODES $KERNWAY_KEY_FILE; while :; do sleep 0.1; done";
    let (mut exec, line) = start_script(&workshop, script);
    let (node, key_file) = line.split_once(' ').unwrap();
    assert!(fs::exists(key_file).unwrap());
    signal(exec.id(), Signal::TERM);
    assert_eq!(exec.wait().unwrap().code(), Some(9));
    assert!(node.starts_with("127.0.0.1:") && !fs::exists(key_file).unwrap());
}

#[test]
fn the_program_and_its_private_node_die_when_exec_is_killed() {
    let workshop = Workshop::new();
    let (mut exec, node) = start_script(&workshop, "echo $KERNWAY_NODES; exec sleep 600");
    TcpStream::connect(node).unwrap();
    let children = children_of(exec.id());
    assert_eq!(children.len(), 2);
    let workers: Vec<_> = children.iter().flat_map(|child| children_of(*child)).collect();
    exec.kill().unwrap();
    exec.wait().unwrap();
    wait_until("all of them end", || !children.iter().chain(&workers).any(|process| is_running(*process)));
}

#[test]
fn the_driver_is_found_in_lib_and_a_missing_one_comes_with_advice() {
    let workshop = Workshop::new();
    for folder in ["bin", "lib"] {
        fs::create_dir(workshop.path(folder)).unwrap();
    }
    // Not `fs::copy`: another test's child could inherit the open file, which then cannot be run.
    workshop.command("cp").args([KERNWAY, "bin"]).succeeds();
    let mut exec = workshop.command(workshop.path("bin/kernway"));
    exec.args(["exec", "true"]);
    assert_mentions(&exec.exits_with(1).err, &["libkernway_opencl.so", "cargo build --release"]);
    std::os::unix::fs::symlink(driver(), workshop.path("lib/libkernway_opencl.so")).unwrap();
    exec.succeeds();
    assert_mentions(&exec.env("KERNWAY_OPENCL_DRIVER", "absent.so").exits_with(1).err, &["absent.so"]);
}

#[test]
fn the_stencil_example_is_right_over_eight_nodes_in_namespaces() {
    let Some(workshop) = Workshop::with_opencl() else { return };
    if let Err(reason) = crate::network::Network::new(1) {
        return crate::skip::skip(&reason);
    }
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../examples/stencil/run.sh");
    let printed = workshop.command(script).args(["--trace", "t.json"]).env("KERNWAY", KERNWAY).succeeds();
    assert_eq!(printed.out, "40 steps on 8 devices: 0 of 65536 cells differ from the host's\n");
    assert_mentions(&printed.err, &["320 kernel runs", "on 8 devices", "between nodes"]);
    assert!(!workshop.read("t.json").contains("through the client"));
}
