//! Nodes with other drivers than PoCL, which `programs/mock_driver.c` makes of it.

use std::fs;

use crate::node::{Node, NodeSetup};
use crate::workshop::{Run, Workshop, assert_mentions};

/// A node with two platforms, "Mock One" and "Mock Two", of one device each.
pub fn node_with_mock(workshop: &Workshop, version: &str) -> NodeSetup {
    workshop.compile("mock_driver", &["-shared", "-fPIC", "-ldl", &format!("-DVERSION={version}")]);
    fs::create_dir_all(workshop.path("vendors")).unwrap();
    fs::write(workshop.path("vendors/mock.icd"), workshop.path("mock_driver").as_os_str().as_encoded_bytes()).unwrap();
    Node::setup().env("OCL_ICD_VENDORS", workshop.path("vendors/")).env("POCL_DEVICES", "pthread pthread")
}

#[test]
fn two_vendors_opencl_1_1_drivers_share_a_context() {
    let Some(workshop) = Workshop::with("old_drivers") else { return };
    workshop.exec_on(&[node_with_mock(&workshop, "110").start()], "-- ./old_drivers").succeeds();
}

#[test]
fn a_node_offers_only_the_platform_that_it_is_told_to() {
    let Some(workshop) = Workshop::with("count") else { return };
    let count = |filter: &str| {
        let node = node_with_mock(&workshop, "300").arguments(&format!("--platform {filter}")).start();
        workshop.exec_on(&[node], "-- ./count").succeeds()
    };
    assert_eq!([count("mock").out, count("Two").out], ["Kernway: 2 devices\n", "Kernway: 1 devices\n"]);
    assert_mentions(&count("Three").err, &["--platform"]);
}

#[test]
fn il_and_sub_groups_work_where_the_driver_has_them() {
    let Some(workshop) = Workshop::with("new_drivers") else { return };
    workshop.exec_on(&[node_with_mock(&workshop, "300").start()], "-- ./new_drivers").succeeds();
}

#[test]
fn a_build_that_fails_only_for_our_own_option_is_made_without_it() {
    let Some(workshop) = Workshop::with("new_drivers") else { return };
    let node = node_with_mock(&workshop, "300").env("MOCK_FAILS_WITH_ARGUMENT_INFO", "1").start();
    workshop.exec_on(&[node], "-- ./new_drivers").succeeds();
}
