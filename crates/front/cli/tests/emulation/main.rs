//! The emulated board, through two host programs and a container of our own. The hosts hold most of the checks.

#[path = "../support/node.rs"]
mod node;
#[path = "../../../../../tests/skip.rs"]
mod skip;
#[path = "../support/workshop.rs"]
#[allow(dead_code, reason = "these tests use a part")]
mod workshop;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use kernway_container::{Code, Container, Target};
use node::{KERNWAY, Node, isolate};
use serde_json::{Value, json};
use workshop::{Run, Workshop, assert_mentions};

/// The folder in which the fixtures were built, once for all the tests.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("emulation");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    for entry in fs::read_dir("tests/emulation/fixtures").unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.join(entry.file_name())).unwrap();
    }
    // The folder of ap_int.h comes with an hls_stream.h that cannot join kernels, and must never be taken.
    let decoys = folder.join("ap_types");
    fs::create_dir(&decoys).unwrap();
    for header in ["ap_int.h", "ap_fixed.h", "hls_stream.h"] {
        fs::write(decoys.join(header), "#error this is not Kernway's header\n").unwrap();
    }
    kernway_in(&folder, "project env -- make").env("KERNWAY_HLS_INCLUDE", decoys).succeeds();

    let ours = Container::read(&fs::read(folder.join("mixed.xclbin")).unwrap()).unwrap();
    let mut vendors = Container { emulation: None, target: Target::Hardware, ..ours };
    vendors.kernels.iter_mut().for_each(|kernel| kernel.code = Code::Vendor);
    fs::write(folder.join("vendor.xclbin"), vendors.write().unwrap()).unwrap();
    folder
});

fn kernway_in(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(KERNWAY);
    isolate(command.args(arguments.split_whitespace()).current_dir(folder), folder);
    command
}

/// `None`, and a skip, on a machine with no OpenCL.
fn kernway(arguments: &str) -> Option<Command> {
    Workshop::with_opencl().map(|_| kernway_in(&BUILT, arguments))
}

fn host(options: &str, case: &str) -> Option<Command> {
    let program = if case.starts_with("xrt") { "xrt_host" } else { "opencl_host" };
    let board = if case.contains("embedded") { "zcu102" } else { "test_board" };
    kernway(&format!("project env --platform {board} {options} -- ./{program} {case}"))
}

/// A test for each case of the hosts, with the words that its standard error must hold.
macro_rules! cases {
    ($($case:ident $(says $($words:literal),+)?;)*) => {
        $(#[test]
        fn $case() {
            let Some(mut host) = host("", stringify!($case)) else { return };
            let printed = host.succeeds();
            assert_eq!(printed.out, "passed\n");
            assert_mentions(&printed.err, &[$($($words),+)?]);
        })*
    };
}

cases! {
    the_board_is_a_xilinx_accelerator;
    only_migration_moves_a_resident_buffer;
    a_mapped_pointer_outlasts_migrations_and_launches;
    an_embedded_board_needs_no_migration_for_mapped_memory;
    any_mix_of_kernels_and_transfers_keeps_a_buffer_whole;
    both_kinds_of_kernel_write_one_buffer_at_once;
    rectangles_move_their_rows_alone;
    the_extension_pointer_names_a_bank_or_host_memory;
    compute_units_are_chosen_by_name_or_sub_device;
    a_required_work_group_size_is_the_default says "reverse_groups", "it requires [4, 1, 1]";
    kernels_joined_by_streams_run_together;
    a_deadlock_fails_the_launch_and_what_follows says "deadlock", "consume_1.in";
    events_order_an_out_of_order_queue;
    mistakes_get_their_codes says "no kernel \"subtract\"", "it has: left, right", "not a kernel container",
        "argument amount of kernel add", "argument data is not set";
    the_vendors_container_is_refused says "only the vendor's code", "rebuild it";
    xrt_runs_both_kinds_of_kernel;
    xrt_buffers_sync_in_part_and_copy;
    xrt_needs_no_sync_on_an_embedded_board;
    xrt_waits_with_a_limit_and_queues_tasks;
    xrt_describes_the_board_and_the_container;
    xrt_throws_on_mistakes;
}

#[test]
fn opencl_kernels_run_on_the_node_that_is_named() {
    let node = Node::start();
    let options = format!("--device {}/opencl:0", node.address);
    let Some(mut host) = host(&options, "any_mix_of_kernels_and_transfers_keeps_a_buffer_whole") else { return };
    host.env("KERNWAY_KEY_FILE", node.key_file()).succeeds();
    drop(node);
    assert!(!host.output().unwrap().status.success());
}

#[test]
fn emconfigutil_sets_the_number_of_cards() {
    let Some(mut host) = host("", "xrt_cards_have_streams_of_their_own") else { return };
    host.env("EMCONFIG_PATH", "two_cards").succeeds();
}

#[test]
fn a_trace_names_the_compute_unit_that_ran() {
    let Some(mut host) = host("--trace units.json", "compute_units_are_chosen_by_name_or_sub_device") else { return };
    host.succeeds();
    let trace: Value = serde_json::from_slice(&fs::read(BUILT.join("units.json")).unwrap()).unwrap();
    let launches = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == "add");
    assert_eq!(Vec::from_iter(launches.filter_map(|event| event["args"]["compute unit"].as_str())), ["right"]);
}

#[test]
fn inspect_describes_our_containers_and_the_vendors() {
    for (file, emulation, target) in [("mixed.xclbin", true, "sw_emu"), ("vendor.xclbin", false, "hw")] {
        let Some(mut inspect) = kernway(&format!("inspect {file}")) else { return };
        assert_mentions(&inspect.succeeds().out, &["add(int", "free-running", "right: add, data in DDR[1]"]);
        let facts: Value = serde_json::from_str(&inspect.arg("--json").succeeds().out).unwrap();
        let summary = ["kind", "platform", "target", "emulation", "bitstream"].map(|key| facts[key].clone());
        assert_eq!(json!(summary), json!(["container", "test_board", target, emulation, !emulation]));
        let add = facts["kernels"].as_array().unwrap().iter().find(|kernel| kernel["name"] == "add").unwrap();
        assert_eq!(add["compute_units"], json!(["left", "right"]));
        assert_eq!(add["arguments"][2], json!({ "name": "amount", "type_name": "float", "kind": "scalar", "size": 4 }));
        assert_eq!(facts["streams"][0]["to"], "relay_1.in");
    }
}

#[test]
fn inspect_names_a_damaged_container() {
    let workshop = Workshop::new();
    fs::write(workshop.path("cut.xclbin"), &Container::default().write().unwrap()[..500]).unwrap();
    assert_mentions(&workshop.kernway("inspect cut.xclbin").exits_with(1).err, &["cut.xclbin", "damaged"]);
}
