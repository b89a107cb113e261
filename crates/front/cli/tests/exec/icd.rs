//! Registering the driver, always in a folder of the test's own.

use std::fs;

use crate::workshop::{Run, Workshop, assert_mentions, driver, nodes};

#[test]
fn an_installed_driver_serves_a_program_that_exec_did_not_start() {
    let Some(workshop) = Workshop::with("platforms") else { return };
    let nodes = nodes(1);
    let mut program = workshop.command(workshop.path("platforms"));
    program.env("OCL_ICD_VENDORS", workshop.path("vendors")).env("KERNWAY_NODES", &nodes[0].address);
    program.env("KERNWAY_KEY_FILE", nodes[0].key_file());

    for _ in 0..2 {
        assert_mentions(&workshop.kernway("icd install --vendors vendors").succeeds().out, &["kernway.icd"]);
    }
    assert_eq!(workshop.read("vendors/kernway.icd").trim(), driver().canonicalize().unwrap().to_str().unwrap());
    assert_eq!(program.succeeds().out, "Kernway: 1\n");

    fs::write(workshop.path("vendors/other.icd"), "libother.so\n").unwrap();
    assert_mentions(&workshop.kernway("icd uninstall --vendors vendors").succeeds().out, &["removed"]);
    assert_mentions(&workshop.kernway("icd uninstall --vendors vendors").succeeds().err, &["nothing"]);
    assert_eq!(workshop.read("vendors/other.icd"), "libother.so\n");
    assert_mentions(&program.exits_with(1).err, &["clGetPlatformIDs"]);
}

#[test]
fn a_folder_that_cannot_be_written_is_named_with_the_way_out() {
    let workshop = Workshop::new();
    fs::write(workshop.path("file"), "").unwrap();
    let printed = workshop.kernway("icd install --vendors file/vendors").exits_with(1);
    assert_mentions(&printed.err, &["file/vendors/kernway.icd", "--vendors"]);
}

#[test]
fn doctor_says_whether_the_driver_is_registered_and_which_package_brings_opencl() {
    let workshop = Workshop::new();
    fs::create_dir(workshop.path("vendors")).unwrap();
    let mut doctor = workshop.kernway("doctor");
    doctor.env("OCL_ICD_VENDORS", workshop.path("vendors"));
    assert_mentions(&doctor.succeeds().out, &["libkernway_opencl.so", "kernway icd install", "pocl-opencl-icd"]);
    workshop.kernway("icd install --vendors vendors").succeeds();
    assert_mentions(&doctor.succeeds().out, &["registered in"]);
}
