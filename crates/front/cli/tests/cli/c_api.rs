//! The small runtime, laid out as it is installed, and used from C.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::sandbox::{Sandbox, assert_mentions};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../..");

static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c-runtime");
    // Cargo leaves a dependency's libraries beside the test.
    let built = env::current_exe().unwrap().with_file_name("");
    output_of(Command::new(format!("{ROOT}/crates/front/capi/install.sh")).arg(built).arg(&prefix));
    prefix
});

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?} ended with {}\n{out}{err}", output.status);
    out
}

/// Runs a line of shell in the sandbox, where `pkg-config` and the loader find the runtime.
#[track_caller]
fn shell(sandbox: &Sandbox, line: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", line]).current_dir(sandbox.path("")).env("ROOT", ROOT).env("LIB", PREFIX.join("lib"));
    output_of(shell.env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig")).env("LD_LIBRARY_PATH", PREFIX.join("lib")))
}

/// Runs a snippet with `c_api.py` in scope.
#[track_caller]
fn python(sandbox: &Sandbox, snippet: &str) {
    let library = PREFIX.join("lib/libkernway_runtime.so");
    sandbox.python_with(&format!("LIBRARY = {library:?}\n{}", include_str!("c_api.py")), snippet);
}

#[test]
fn the_example_reads_its_digits_as_c_and_cpp_and_with_either_library() {
    let sandbox = Sandbox::with_digits_module();
    let example = r#"-Wall -Wextra -Werror -pedantic "$ROOT/examples/c/digits.c""#;
    for build in [
        format!("cc -std=c99 {example} $(pkg-config --cflags --libs kernway)"),
        format!("c++ -x c++ {example} $(pkg-config --cflags --libs kernway)"),
        format!("cc -static {example} $(pkg-config --static --cflags --libs kernway)"),
    ] {
        assert_eq!(shell(&sandbox, &format!("{build} -o digits; ./digits digits.kwm")), "1\n7\n", "{build}");
    }
    assert_eq!(shell(&sandbox, "pkg-config --modversion kernway").trim(), env!("CARGO_PKG_VERSION"));
}

#[test]
fn both_libraries_export_the_headers_functions_and_nothing_else() {
    let header = fs::read_to_string(PREFIX.join("include/kernway.h")).unwrap();
    let code = header.lines().filter(|line| !line.starts_with(['/', ' ']));
    let mut declared: Vec<_> = code.filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next()).collect();
    declared.sort_unstable();
    assert!(declared.contains(&"kernway_run"), "{declared:?}");
    for list in [r#"--dynamic "$LIB/libkernway_runtime.so""#, r#"--extern-only "$LIB/libkernway_runtime.a""#] {
        let names = shell(&Sandbox::new(), &format!("nm --defined-only --format=just-symbols {list} | LC_ALL=C sort"));
        assert_eq!(names.split_whitespace().collect::<Vec<_>>(), declared, "{list}");
    }
}

#[test]
fn the_runtime_cannot_open_a_library_a_socket_or_a_process() {
    let runner = format!("--dynamic {:?}", env!("CARGO_BIN_EXE_kernway-run"));
    for file in [r#"--dynamic "$LIB/libkernway_runtime.so""#, r#""$LIB/libkernway_runtime.a""#, &runner] {
        let names = shell(&Sandbox::new(), &format!("nm --undefined-only --format=just-symbols {file}"));
        let names: Vec<_> = names.lines().filter_map(|name| name.split('@').next()).collect();
        assert!(names.contains(&"mprotect"), "{names:?}");
        for forbidden in ["dlopen", "socket", "connect", "getaddrinfo", "fork", "execvp", "posix_spawnp", "ioctl"] {
            assert!(!names.contains(&forbidden), "{file} calls {forbidden}");
        }
    }
}

#[test]
fn wrong_arguments_give_a_status_and_a_cause_and_a_session_survives_fork() {
    let sandbox = Sandbox::with_digits_module();
    sandbox.kernway("compile digits.onnx -o arm.kwm --target aarch64").succeeds();
    sandbox.kernway("compile digits.onnx -o blas.kwm --libs blas").succeeds();
    sandbox.write("misuse.c", include_str!("c_api.c"));
    let build = "cc -Wall -Werror -pthread misuse.c $(pkg-config --cflags --libs kernway) -o misuse";
    assert_mentions(&shell(&sandbox, &format!("{build}; ./misuse")), &["all went as expected"]);
}

#[test]
fn free_dimensions_are_described_and_any_batch_matches_onnxruntime() {
    let snippet = r#"
        session = Session("digits.kwm", from_memory=True)
        port, theirs = lib.kernway_input(session.handle, 0)[0], reference("digits.onnx").get_inputs()[0]
        assert (port.name.decode(), port.dtype, port.kind) == (theirs.name, onnx.TensorProto.FLOAT, 0)
        assert port.shape[0] == FREE and port.dimensions[1] is None
        assert [port.dimensions[0].decode(), *port.shape[1 : port.rank]] == theirs.shape
        for batch in 3, 1, 3, 0, 17:
            session.assert_matches("digits.onnx", images=floats(batch, 1, 16, 16))
    "#;
    python(&Sandbox::with_digits_module(), snippet);
}

#[test]
fn a_script_with_sequences_and_sizes_from_data_matches_onnxruntime() {
    let sandbox = Sandbox::new();
    let graph = r#"<ir_version: 9, opset_import: ["" : 18]>
        model (seq(float[n]) parts, bool turn) => (int64[1, found] places, seq(float[m]) longer) {
            all = ConcatFromSequence<axis = 0>(parts)
            signed = If(turn) <
                then_branch = a () => (float[k] y) { y = Neg(all) }, else_branch = b () => (float[k] z) { z = Identity(all) }>
            positive = Relu(signed)
            places = NonZero(positive)
            longer = SequenceInsert(parts, signed)
        }"#;
    sandbox.python(&format!("onnx.save(onnx.parser.parse_model({graph:?}), 'script.onnx')"));
    sandbox.kernway("compile script.onnx -o script.kwm").succeeds();
    let snippet = r#"
        session = Session("script.kwm")
        assert [lib.kernway_output(session.handle, index)[0].kind for index in (0, 1)] == [0, 2]
        for turn, lengths in (True, [5, 2]), (False, [4, 9, 1]), (True, [5, 2]):
            session.assert_matches("script.onnx", parts=[floats(n) for n in lengths], turn=np.array(turn))
    "#;
    python(&sandbox, snippet);
}

#[test]
fn a_kept_cache_continues_a_conversation_as_onnxruntime_does() {
    let sandbox = Sandbox::new();
    sandbox.write("decoders.py", include_str!("../../../../../tests/python/decoders.py"));
    sandbox.python("import decoders, pathlib; decoders.write('written_out', pathlib.Path())");
    sandbox.kernway("compile written_out.onnx -o decoder.kwm --keep-cache").succeeds();
    let snippet = r#"
        import json
        session, other, cache = Session("decoder.kwm"), Session("decoder.kwm"), c_void_p()
        assert lib.kernway_cache_new(session.handle, c_size_t(2), byref(cache)) == 0
        for step in json.load(open("written_out.json"))["steps"]:
            if step["keep"] is not None:
                assert lib.kernway_cache_truncate(cache, c_size_t(step["keep"])) == 0
            ids, past = np.array(step["ids"]), lib.kernway_cache_positions(cache)
            (batch, new), mask = ids.shape, np.ones((len(ids), past + ids.shape[1]), np.int64)
            positions = np.tile(np.arange(past, past + new), (batch, 1))
            inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
            [logits] = session.run(inputs, cache).values()
            np.testing.assert_allclose(logits.ravel(), step["logits"], atol=1e-4)
        assert lib.kernway_run_cached(other.handle, cache, None, c_size_t(0), other.outputs) == 1
        assert b"another session" in lib.kernway_last_error()
        lib.kernway_cache_free(cache)
    "#;
    python(&sandbox, snippet);
}
