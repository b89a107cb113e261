//! Compute units, banks and streams, and the files that a link is given.

use std::fs;

use kernway_toolchain::{BankConnection, ComputeUnits, Link};

use crate::workshop::{Workshop, assert_mentions, port, stream};

fn bank(spelled: &str, bank: &str) -> BankConnection {
    BankConnection { port: port(spelled), bank: bank.to_owned() }
}

#[test]
fn units_take_their_names_and_banks_by_argument_or_by_bundle() {
    let workshop = Workshop::new();
    let source = "void add(int *a, int *b, int *c) {\n#pragma HLS INTERFACE m_axi port=b offset=slave bundle=Wide\n}";
    let mut job = workshop.compile_all("add.cpp", source, &["add"]);
    job.compute_units.push(ComputeUnits { kernel: "add".to_owned(), count: 2, names: vec!["left".to_owned()] });
    job.banks = vec![bank("left.m_axi_gmem", "bank1"), bank("left.M_AXI_WIDE", "HBM[2:3]"), bank("add_2.c", "DDR[0]")];
    let container = workshop.link(&job);
    let units = container.kernels[0].compute_units.iter();
    let found: Vec<_> = units.map(|unit| format!("{} {:?}", unit.name, unit.banks).replace('"', "")).collect();
    assert_eq!(found, ["left {a: [bank1], b: [HBM[2], HBM[3]], c: [bank1]}", "add_2 {c: [DDR[0]]}"]);
    assert_eq!(workshop.link(&job), container, "equal links differ");

    job.banks = vec![bank("left.d", "DDR[1]")];
    assert_mentions(workshop.toolchain.link(&job).unwrap().messages, &["left has no memory port d"]);
}

#[test]
fn wrong_connections_are_refused_with_what_is_there() {
    let workshop = Workshop::new();
    let source = "#include <hls_stream.h>\nvoid k(hls::stream<int> &a, hls::stream<int> &b, hls::stream<long> &c) {}";
    let job = workshop.compile_all("k.cpp", source, &["k"]);
    let error = |job: Link| workshop.toolchain.link(&job).unwrap_err();
    let joining = |streams| error(Link { streams, ..job.clone() });
    assert_mentions(joining(vec![stream("k_2.a", "k_1.b")]), &["no compute unit k_2", "k_1"]);
    assert_mentions(joining(vec![stream("k_1.z", "k_1.b")]), &["no stream z", "a, b, c"]);
    assert_mentions(joining(vec![stream("k_1.a", "k_1.c")]), &["k_1.a carries 4 bytes", "k_1.c takes 8"]);
    assert_mentions(joining(vec![stream("k_1.a", "k_1.b"); 2]), &["k_1.a is connected twice"]);
    let units = |kernel: &str, count| vec![ComputeUnits { kernel: kernel.to_owned(), count, names: Vec::new() }];
    assert_mentions(error(Link { compute_units: units("other", 1), ..job.clone() }), &["other", "kernels are: k"]);
    assert_mentions(error(Link { compute_units: units("k", 1 << 40), ..job.clone() }), &["1 to 1024"]);
    assert!(!job.output.exists());
    assert_mentions(workshop.toolchain.link(&job).unwrap().messages, &["k_1.c is not connected"]);
}

#[test]
fn a_stored_object_of_version_1_links_and_other_files_are_refused() {
    let (workshop, stored) = (Workshop::new(), include_str!("fixtures/version_1.xo"));
    let job = workshop.link_job(&["k"]);
    workshop.write("k.xo", stored);
    let container = workshop.link(&job);
    assert_eq!(
        (container.platform.as_str(), container.kernels[0].compute_units[0].name.as_str()),
        ("a_board", "one_1")
    );

    for (text, fault) in [
        ("PK\x03\x04", "RTL"),
        ("", "not a compiled kernel"),
        (&stored[..stored.len() / 2], "damaged"),
        (&stored.replacen('1', "2", 1), "another version"),
    ] {
        fs::write(&job.objects[0], text).unwrap();
        assert_mentions(workshop.toolchain.link(&job).unwrap_err(), &["k.xo", fault]);
    }
}
