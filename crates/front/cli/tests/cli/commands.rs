//! Each subcommand on good input, and the conventions that they share.

use std::process::Stdio;

use serde_json::json;

use crate::sandbox::{Sandbox, assert_mentions};

#[test]
fn the_example_reads_zero_to_nine_and_matches_onnxruntime() {
    let sandbox = Sandbox::new();
    let printed = sandbox.kernway("run digits.onnx --inputs zero_to_nine.npz").succeeds();
    assert_mentions(&printed.out, &["digit: i64 [10]\n  0 1 2 3 4 5 6 7 8 9\n", "confidence: f32 [10]\n  0.9"]);
    assert_eq!(printed.err, "");

    let printed = sandbox.kernway("run digits.onnx --inputs zero_to_nine.npz --threads 3 --output out.npz").succeeds();
    assert_eq!(printed.out, "");
    sandbox.assert_matches_onnxruntime("digits.onnx", "zero_to_nine.npz", "out.npz");
}

#[test]
fn without_inputs_they_are_seeded_and_said_to_be() {
    let sandbox = Sandbox::new();
    let printed = sandbox.kernway("run digits.onnx").succeeds();
    assert_mentions(&printed.err, &["seeded", "\"images\" f32 [1, 1, 16, 16]"]);
    sandbox.kernway("compile digits.onnx -o digits.kwm").succeeds();
    assert_eq!(sandbox.kernway("run digits.kwm").succeeds().out, printed.out);
    assert_mentions(&sandbox.kernway("run digits.kwm --shape images=12x1x16x16").succeeds().out, &["i64 [12]", "..."]);
}

#[test]
fn seeded_integers_are_valid_indices_and_masks() {
    let sandbox = Sandbox::new();
    sandbox.python(
        "
        nodes = [node('Gather', ['one_row', 'ids'], ['found']), node('Mul', ['found', 'attention_mask'], ['y'])]
        port = ('i8', ['batch', 'length'])
        save_model('m.onnx', nodes, {'ids': port, 'attention_mask': port}, {'y': port}, {'one_row': np.array([7])})",
    );
    assert_mentions(&sandbox.kernway("run m.onnx").succeeds().out, &["y: i64 [1, 64]\n  7 7 7"]);
    assert_mentions(&sandbox.kernway("run m.onnx --shape ids=2x3").succeeds().out, &["y: i64 [2, 3]"]);
}

#[test]
fn every_stage_can_be_emitted() {
    let sandbox = Sandbox::new();
    let emit =
        |stage| sandbox.kernway(&format!("compile digits.onnx --target x86-64-v3 --emit {stage}")).succeeds().out;
    let texts = ["graph", "optimized", "packed", "plan", "kir", "llvm", "asm"].map(emit);
    assert!(texts.iter().all(|text| text.lines().count() > 3), "{texts:#?}");
    let [graph, _, packed, plan, kir, llvm, asm] = &texts;
    assert_mentions(graph, &["images", "confidence"]);
    assert_mentions(llvm, &["define ", "<8 x float>"]);
    assert_mentions(asm, &["vfmadd", "ymm"]);
    assert!(graph != packed && packed != plan && plan != kir && kir != llvm);

    assert_eq!(&sandbox.kernway("compile digits.onnx --emit graph -o digits.kwm").succeeds().out, graph);
    sandbox.kernway("inspect digits.kwm").succeeds();
}

#[test]
fn bench_prints_the_promised_figures() {
    let sandbox = Sandbox::new();
    sandbox.kernway("compile digits.onnx -o digits.kwm").succeeds();
    for (model, cache) in [("digits.onnx --no-cache", json!("off")), ("digits.kwm", json!(null))] {
        let options = "--inputs zero_to_nine.npz --threads 2 --device cpu --seconds 0 --json --output out.npz";
        let figures = sandbox.kernway(&format!("bench {model} {options}")).json();
        for name in ["median_ms", "p90_ms", "compile_s", "load_ms", "peak_rss_mb"] {
            assert!(figures[name].is_f64(), "{name} in {figures}");
        }
        assert_eq!((&figures["cache"], &figures["threads"], &figures["runs"]), (&cache, &json!(2), &json!(5)));
        sandbox.assert_matches_onnxruntime("digits.onnx", "zero_to_nine.npz", "out.npz");
    }
    assert_mentions(&sandbox.kernway("bench digits.kwm --seconds 0").succeeds().out, &["median", "peak memory"]);
}

#[test]
fn profile_names_each_steps_nodes_and_counts_its_arithmetic() {
    let sandbox = Sandbox::with_linear_model();
    let profile = sandbox.kernway("profile linear.onnx --inputs x.npz --seconds 0 --json").json();
    let flops = profile["steps"].as_array().unwrap().iter().map(|step| step["flops"].as_u64().unwrap());
    assert_eq!(flops.sum::<u64>(), 2 * 3 * 200 * 500);
    let table = sandbox.kernway("profile linear.onnx --inputs x.npz --seconds 0").succeeds().out;
    assert_mentions(&table, &["GFLOP/s", "product", "total"]);
}

#[test]
fn inspect_describes_a_model() {
    let sandbox = Sandbox::new();
    let model = sandbox.kernway("inspect digits.onnx --json").json();
    assert_eq!(model["kind"], "model");
    assert_eq!(model["inputs"], json!([{ "name": "images", "dtype": "f32", "shape": ["batch", 1, 16, 16] }]));
    assert_mentions(&sandbox.kernway("inspect digits.onnx").succeeds().out, &["digit: i64 [batch]"]);
}

#[test]
fn devices_lists_the_cpu_with_the_targets_it_runs() {
    let sandbox = Sandbox::new();
    let devices = sandbox.kernway("devices --json").env("KERNWAY_CPU_LEVEL", "x86-64").json();
    assert_eq!((&devices[0]["name"], &devices[0]["targets"]), (&json!("cpu"), &json!(["x86-64"])));
    assert!(sandbox.kernway("devices").succeeds().out.starts_with("cpu "));
}

#[test]
fn doctor_tries_a_model_and_names_what_is_wrong() {
    let sandbox = Sandbox::new();
    assert_mentions(&sandbox.kernway("doctor").succeeds().out, &["llvm", "threads", "modules", "right answer"]);
    let printed = sandbox.kernway("doctor").env("KERNWAY_LLVM", sandbox.path("absent.so")).exits_with(1);
    assert_mentions(&printed.out, &["FAILED", "absent.so"]);
}

#[test]
fn wrong_usage_exits_with_2_and_names_the_mistake() {
    let sandbox = Sandbox::new();
    for (arguments, mistake) in [
        ("", "Usage"),
        ("compile digits.onnx", "--output"),
        ("compile digits.onnx -o m.kwm --target riscv64", "\"riscv64\" is not supported"),
        ("compile digits.onnx -o m.kwm --precision f8", "\"f8\" is not supported"),
        ("compile digits.onnx -o m.kwm --shape images=1xax16", "\"a\" is not a size"),
        ("compile digits.onnx --emit sass", "\"sass\" is not supported"),
        ("run digits.onnx --device tpu:0", "\"tpu:0\" is not supported"),
        ("run digits.onnx --device cuda", "cuda:N"),
        ("compile digits.onnx -o m.kwm --target cuda:sm_70", "75 and up"),
        ("run digits.onnx --threads 0", "--threads"),
        ("bench digits.onnx --seconds nan", "--seconds"),
    ] {
        assert_mentions(&sandbox.kernway(arguments).exits_with(2).err, &[mistake]);
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let sandbox = Sandbox::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = sandbox.kernway("devices").0.stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn control_characters_in_names_never_reach_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox.python(
        r"
        x, y = 'in\x1b[2J', 'out\n\x9b31m'
        save_model('m.onnx', [node('Relu', [x], [y], name='\x07')], {x: ('f4', ['n\x1b'])}, {y: ('f4', None)})",
    );
    let commands =
        ["inspect", "inspect --json", "run", "run --shape a=1", "profile --seconds 0", "compile --emit plan"];
    for command in commands {
        let (_, printed) = sandbox.kernway(&format!("{command} m.onnx")).finish();
        let text = printed.out + &printed.err;
        assert!(!text.is_empty() && !text.contains(['\x1b', '\x07', '\u{9b}']), "{command}: {text:?}");
    }
    assert_eq!(sandbox.kernway("inspect m.onnx --json").json()["outputs"][0]["name"], "out\n\u{9b}31m");
}

#[test]
fn the_default_thread_count_follows_the_cpu_affinity() {
    let sandbox = Sandbox::new();
    let bench = sandbox.kernway("bench digits.onnx --seconds 0 --json");
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim();
    let first = allowed.split([',', '-']).next().unwrap();
    assert_eq!(bench.under("taskset", &["--cpu-list", first]).json()["threads"], 1);
}

#[test]
fn long_steps_show_progress_on_a_terminal_and_nowhere_else() {
    let sandbox = Sandbox::new();
    let compile = || sandbox.kernway("compile digits.onnx -o m.kwm --no-cache").env("TERM", "xterm");
    assert_eq!(compile().succeeds().err, "");
    let on_a_terminal = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) != 0)";
    let shown = compile().under(crate::sandbox::python(), &["-c", on_a_terminal]).succeeds().out;
    assert_mentions(&shown, &["compiling ", " kernels"]);
}
