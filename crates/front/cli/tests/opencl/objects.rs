//! Devices, programs and kernels, and the errors of all calls.

use std::collections::BTreeMap;
use std::fs;

use crate::loading::preloaded;
use crate::node::Node;
use crate::prints_the_same;
use crate::skip::skip;
use crate::workshop::{Run, Workshop, assert_mentions, nodes};

#[test]
fn a_device_answers_as_it_does_natively_but_for_what_cannot_cross_a_link() {
    let Some(workshop) = Workshop::with("device_info") else { return };
    let answers = |text: String| -> BTreeMap<_, _> {
        text.lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    };
    let native = answers(workshop.command("./device_info").succeeds().out);
    let remote = answers(workshop.kernway("exec -- ./device_info").succeeds().out);
    // Free memory, execution capabilities, extensions (twice), the platform, unified memory, and SVM.
    let may_differ = ["101f", "1010", "1029", "1030", "1060", "extensions", "1031", "1035", "1053"];
    assert!(native.len() > 90);
    for (name, value) in native.iter().filter(|(name, _)| !may_differ.contains(&name.as_str())) {
        assert_eq!(remote.get(name), Some(value), "parameter 0x{name}");
    }
    assert_eq!([&remote["1029"], &remote["1053"]], ["0100000000000000", "0000000000000000"]);
    assert_mentions(&remote["extensions"], &["cl_khr_fp64", "cl_khr_global_int32_base_atomics"]);
}

#[test]
fn bad_arguments_get_the_native_error_codes() {
    let Some(workshop) = Workshop::with("bad_arguments") else { return };
    prints_the_same(&workshop, "bad_arguments", 1);
}

#[test]
fn null_released_mistyped_and_garbage_handles_get_their_error_codes() {
    let Some(workshop) = Workshop::with("bad_handles") else { return };
    // A loader reads through a handle, so only a program that calls us directly survives garbage.
    preloaded(&workshop, "./bad_handles", &nodes(1)[0]).succeeds();
}

#[test]
fn programs_come_from_source_binaries_and_separate_compilation() {
    let Some(workshop) = Workshop::with("programs") else { return };
    prints_the_same(&workshop, "programs", 1);
}

#[test]
fn a_program_is_built_for_several_nodes_at_once() {
    let Some(workshop) = Workshop::with("programs") else { return };
    // As on two machines, neither driver unpacks a binary into the cache that the other is reading.
    let first = Node::start();
    let second =
        Node::setup().with_key_of(&first).env("POCL_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/pocl2"));
    let remote = workshop.exec_on(&[first, second.start()], "-- ./programs").succeeds();
    assert_eq!(remote.out, workshop.command("./programs").succeeds().out);
}

#[test]
fn arguments_keep_their_kinds_and_kernels_describe_themselves() {
    let Some(workshop) = Workshop::with("kernels") else { return };
    prints_the_same(&workshop, "kernels", 1);
}

#[test]
fn a_kernel_that_casts_const_away_is_seen_by_the_next_node() {
    let Some(workshop) = Workshop::with("kernels") else { return };
    prints_the_same(&workshop, "kernels", 2);
}

#[test]
fn a_command_buffer_replays_what_was_recorded() {
    let Some(workshop) = Workshop::with("command_buffers") else { return };
    if workshop.kernway("exec -- ./command_buffers").succeeds().out.is_empty() {
        skip("this needs version 0.9.0 of cl_khr_command_buffer");
    }
}

#[test]
fn a_sub_device_runs_kernels() {
    let Some(workshop) = Workshop::with("sub_devices") else { return };
    prints_the_same(&workshop, "sub_devices", 1);
}

#[test]
fn headers_on_the_client_are_found_and_logs_show_the_users_paths() {
    let Some(workshop) = Workshop::with("headers") else { return };
    for (path, text) in [
        ("here.h", "#define VALUE 1"),
        ("inc/here.h", "#define VALUE 0"),
        ("inc/outer.h", "\u{feff}/* #include \"nothing.h\" */\r\n  #  include \"deep/inner.h\"\r\n"),
        ("inc/deep/inner.h", "#pragma once\n#include \"../../up.h\"\n#include \"../deep/inner.h\""),
        ("up.h", "#define VALUE 2"),
        ("inc/named.h", "#define VALUE 3"),
        ("inc/pasted_4.h", "#define VALUE 4"),
        ("two words/spaced.h", "#define VALUE 5"),
        ("first/twice.h", "#define VALUE 6"),
        ("inc/twice.h", "#define VALUE 0"),
        ("inc/broken.h", "\nnonsense here;"),
    ] {
        fs::create_dir_all(workshop.path(path).parent().unwrap()).unwrap();
        fs::write(workshop.path(path), text).unwrap();
    }
    let nodes = nodes(1);
    let copies = || fs::read_dir(nodes[0].folder().join("cache/kernway/node/headers")).unwrap().count();
    let printed = workshop.exec_on(&nodes, "-- ./headers").succeeds().out;
    assert_mentions(&printed, &["1 2 3 3 4 5 6 2 3 7 \n", " inc/broken.h:2:"]);
    assert!(!printed.contains(nodes[0].folder().to_str().unwrap()), "{printed}");

    // Equal builds get equal paths, which the driver's cache goes by.
    let before = copies();
    workshop.exec_on(&nodes, "-- ./headers").succeeds();
    assert_eq!(copies(), before);
}
