//! The node's cache of modules. Uploads are measured by a relay.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::thread;

use kernway::{Compiler, Compression, Device, ErrorKind, LoadOptions, Module, Tensor};

use crate::node::{Node, signal, wait_until};
use crate::relay::Relay;
use crate::sandbox::{Sandbox, assert_mentions, flip_byte};
use crate::{client, cpu_of, load, load_here, model, reach};

/// Of each of the [`LINEAR`] modules.
const WEIGHT_BYTES: usize = 400_000;

static LINEAR: LazyLock<[Module; 3]> =
    LazyLock::new(|| ["0", "1", "2"].map(|seed| Compiler::new().compile_bytes(model(seed)).unwrap()));
/// Its weights, of 12 MB, take several writes to store.
static LARGE: LazyLock<Module> = LazyLock::new(|| Compiler::new().compile_bytes(model("large")).unwrap());

fn through(relay: &Relay, node: &Node) -> Device {
    reach(node, &relay.address).compression(Compression::Off).device(&Device::Cpu)
}

/// Loads it over a new connection, checks a run, and says whether the weights were sent.
#[track_caller]
fn is_uploaded(module: &Module, node: &Node) -> bool {
    let relay = Relay::to(&node.address);
    let inputs = [("x", Tensor::new(&[1, 200], &[0.5f32; 200]).unwrap())];
    let outputs = load(module, &through(&relay, node)).run(&inputs).unwrap();
    assert_eq!(outputs["y"], load_here(module).run(&inputs).unwrap()["y"]);
    let sent = relay.to_node.passed();
    assert!(!(4000..WEIGHT_BYTES).contains(&sent), "{sent} bytes");
    sent >= WEIGHT_BYTES
}

fn cached_files(node: &Node) -> Vec<PathBuf> {
    let files = fs::read_dir(node.folder().join("cache/kernway/node")).into_iter().flatten();
    files.map(|file| file.unwrap().path()).collect()
}

#[test]
fn a_module_is_uploaded_once_in_memory_or_from_its_file_even_across_a_restart() {
    let (mut node, module, sandbox) = (Node::start(), LARGE.clone(), Sandbox::new());
    assert_eq!([is_uploaded(&module, &node), is_uploaded(&module, &node)], [true, false]);
    node.restart();
    module.save(sandbox.path("m.kwm")).unwrap();
    assert!(!is_uploaded(&Module::open(sandbox.path("m.kwm")).unwrap(), &node));
    assert!(fs::read(&cached_files(&node)[0]).unwrap() == sandbox.read("m.kwm"));
}

#[test]
fn the_command_uploads_nothing_on_its_second_connection() {
    let (node, sandbox) = (Node::start(), Sandbox::new());
    sandbox.write("linear.onnx", model("0"));
    let sent = |options| {
        let relay = Relay::to(&node.address);
        let arguments = format!("run linear.onnx --device {}/cpu {options}", relay.address);
        client(&sandbox, &node, &arguments).succeeds();
        relay.to_node.passed()
    };
    assert!(sent("--compression off") > WEIGHT_BYTES);
    assert!(sent("") < 4000);
    assert!(sent("--no-cache") < 4000);
}

#[test]
fn the_least_recently_used_module_goes_when_the_cache_is_full() {
    let (node, [a, b, c]) = (Node::setup().arguments("--max-cache 1M").start(), LINEAR.clone());
    let uploads = [&a, &b, &a, &c, &a, &c, &b].map(|module| is_uploaded(module, &node));
    assert_eq!(uploads, [true, true, false, true, false, false, true]);

    // One that is larger than the cache runs, and pushes nothing out.
    assert!(is_uploaded(&LARGE, &node));
    assert_eq!((cached_files(&node).len(), is_uploaded(&b, &node), is_uploaded(&c, &node)), (2, false, false));
}

#[test]
fn clients_that_upload_and_evict_at_once_all_get_right_answers() {
    let (node, modules) = (Node::setup().arguments("--max-cache 1M").start(), &*LINEAR);
    thread::scope(|scope| {
        for first in 0..6 {
            let (node, turns) = (&node, modules.iter().cycle().skip(first).take(4));
            scope.spawn(move || turns.for_each(|module| _ = is_uploaded(module, node)));
        }
    });
    let files = cached_files(&node);
    assert!((1..=2).contains(&files.len()), "{files:?}");
    files.iter().for_each(|file| Module::open(file).unwrap().verify().unwrap());
}

#[test]
fn a_cut_upload_leaves_no_entry_even_if_its_worker_is_killed() {
    let module = LARGE.clone();
    for kills_worker in [false, true] {
        let node = Node::start();
        let relay = Relay::to(&node.address);
        relay.to_node.hold_after(7 << 20);
        thread::scope(|scope| {
            let loading = scope.spawn(|| module.load_with(&LoadOptions::new().device(through(&relay, &node))));
            let is_begun = |file: &PathBuf| fs::metadata(file).is_ok_and(|metadata| metadata.len() > 0);
            wait_until("a part is written", || cached_files(&node).iter().any(is_begun));
            let killed = if kills_worker { node.workers() } else { Vec::new() };
            killed.iter().for_each(|&worker| signal(worker, rustix::process::Signal::KILL));
            wait_until("the workers die", || node.workers().iter().all(|worker| !killed.contains(worker)));
            relay.to_node.cut();
            assert_eq!(loading.join().unwrap().unwrap_err().kind(), ErrorKind::Unavailable);
        });
        wait_until("the part is removed", || kills_worker || cached_files(&node).is_empty());
        assert_eq!([is_uploaded(&module, &node), is_uploaded(&module, &node)], [true, false]);
        assert_eq!(cached_files(&node).len(), 1);
    }
}

#[test]
fn damaged_weights_are_neither_stored_nor_run() {
    let (node, module, sandbox) = (Node::start(), LINEAR[0].clone(), Sandbox::new());
    module.save(sandbox.path("m.kwm")).unwrap();
    flip_byte(&sandbox.path("m.kwm"), |length| length - 1000);
    let damaged = Module::open(sandbox.path("m.kwm")).unwrap();
    let error = damaged.load_with(&LoadOptions::new().device(cpu_of(&node))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidModule);
    assert_mentions(&error.to_string(), &["weights do not match"]);
    assert_eq!(cached_files(&node), [] as [PathBuf; 0]);

    assert!(is_uploaded(&module, &node));
    flip_byte(&cached_files(&node)[0], |length| length - 1000);
    assert_eq!([is_uploaded(&module, &node), is_uploaded(&module, &node)], [true, false]);
}
