//! What a user is told about faulty sources.

use std::process::Command;

use kernway_toolchain::Toolchain;

use crate::workshop::{Workshop, assert_mentions};

#[test]
fn errors_point_at_the_users_file_and_line() {
    let workshop = Workshop::new();
    workshop.write("helper.h", "// a comment\n\nint helper(void) { return in_header; }\n");
    let opencl = "#include \"helper.h\"\nkernel void k(global int *a) {\n__attribute__((xcl_pipeline_loop\n))\n\
                  for (;;) a[0] = in_kernel;\n}";
    let piped = "pipe int p;\nkernel void k(global int *a) {\nread_pipe_block(p, a);\n\n*a = in_kernel; }";
    let cpp =
        "#include \"helper.h\"\n#include <hls_stream.h>\nvoid k(int *a) {\nhls::stream<int> s;\n*a = in_kernel; }";
    let error = |name, text| workshop.compile("k", &workshop.write(name, text)).unwrap_err();
    assert_mentions(error("k.cpp", cpp), &["k.cpp:5:", "in_kernel", "helper.h:3:", "in_header"]);
    assert_mentions(error("piped.cl", piped), &["piped.cl:5:", "in_kernel"]);
    assert_mentions(error("open.cpp", "void f() {\nvoid k(int *a) {}\n"), &["open.cpp:2:"]);
    assert_mentions(error("lost.cl", "\n#include \"lost.h\""), &["lost.cl:2:", "lost.h"]);
    assert_mentions(error("alone.cpp", "int elsewhere();\nvoid k(int *a) { *a = elsewhere(); }"), &["elsewhere"]);
    if workshop.has("OpenCL C checker") {
        assert_mentions(error("k.cl", opencl), &["k.cl:5:", "in_kernel", "helper.h:3:", "in_header"]);
    }
    assert!(!workshop.path("k.xo").exists());
}

#[test]
fn a_kernel_that_the_file_lacks_is_refused_with_those_that_it_has() {
    let workshop = Workshop::new();
    let opencl = workshop.write("k.cl", "void helper(void) {} kernel void add(int a) {} kernel void sub(int a) {}");
    assert_mentions(workshop.compile("helper", &opencl).unwrap_err(), &["k.cl has no kernel \"helper\"", "add, sub"]);
    let cpp = workshop.write("k.cpp", "#include <stdio.h>\nvoid mul(int); extern \"C\" { void add(int a) {} }");
    let message = workshop.compile("mul", &cpp).unwrap_err().to_string();
    assert!(message.ends_with("k.cpp has no kernel \"mul\"; it defines: add"), "{message}");
}

#[test]
fn sources_that_cannot_be_emulated_are_refused_by_name() {
    let workshop = Workshop::new();
    let error = |source: std::path::PathBuf| workshop.compile("k", &source).unwrap_err();
    assert_mentions(error(workshop.write("k.SV", "module k; endmodule")), &["k.SV is an RTL kernel"]);
    assert_mentions(error(workshop.path("absent.cl")), &["cannot read", "absent.cl"]);
    assert_mentions(error(workshop.write("k.py", "")), &["cannot tell the language", "k.py"]);
    let axis = workshop.write("k.cpp", "void k(int *in) {\n#pragma HLS INTERFACE axis port=in\n}");
    assert_mentions(error(axis), &["k.cpp:1", "argument in", "hls::stream"]);
}

#[test]
fn a_cut_or_scrambled_source_is_an_error_and_never_a_panic() {
    let workshop = Workshop::new();
    let whole = "typedef struct { int é; } t; pipe t p __attribute__((xcl_reqd_pipe_depth(16))); \"a\\\" ' ) ] } R\"x(";
    for (cut, _) in whole.char_indices().step_by(7) {
        for (name, text) in [("head.cl", &whole[..cut]), ("tail.cpp", &whole[cut..])] {
            assert!(workshop.compile("k", &workshop.write(name, text)).is_err());
        }
    }
}

#[test]
fn a_named_folder_without_the_headers_is_reported() {
    let workshop = Workshop::new();
    let toolchain = Toolchain { hls_include: Some(workshop.path("empty")) };
    assert_mentions(toolchain.include_folders().unwrap_err(), &["empty", "has no ap_int.h"]);
    assert!(toolchain.requirements().iter().any(|found| found.name == "ap_int.h" && found.found.is_err()));
}

#[test]
fn a_host_program_uses_the_same_headers_with_no_runtime() {
    let workshop = Workshop::new();
    let text = "#include <hls_print.h>\n#include <hls_stream.h>\n\
                int main() { hls::stream<int> s(\"mine\"); s << 4; hls::print(\"%d\", s.read()); return s.read(); }";
    let mut command = Command::new("g++");
    for folder in workshop.toolchain.include_folders().unwrap() {
        command.arg("-I").arg(folder);
    }
    command.args(["-std=c++11", "-Wall", "-Werror"]).arg(workshop.write("host.cpp", text));
    assert!(command.arg("-o").arg(workshop.path("host")).status().unwrap().success());
    let output = Command::new(workshop.path("host")).output().unwrap();
    assert_eq!((output.stdout.as_slice(), output.status.code()), (&b"HLS_PRINT: 4"[..], Some(1)));
    assert_mentions(String::from_utf8_lossy(&output.stderr), &["stream 'mine'", "empty"]);
}
