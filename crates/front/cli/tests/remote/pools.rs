//! `--device any/KIND`, and `Pool`.

use kernway::{Device, DeviceKind, Pool};

use crate::node::{Node, wait_until};
use crate::sandbox::{Sandbox, assert_mentions};
use crate::{DIGITS, client, cpu_of, dead_address, load, local_devices, reach};

#[test]
fn the_command_compiles_for_and_runs_on_the_least_busy_node_that_is_up() {
    let first = Node::start();
    let second = Node::setup().with_key_of(&first).env("KERNWAY_CPU_LEVEL", "x86-64").start();
    let (sandbox, (_socket, dead)) = (Sandbox::new(), dead_address());
    let nodes = format!("{dead},{},{}", first.address, second.address);
    for (busy, idle) in [(&first, &second), (&second, &first)] {
        let in_use = cpu_of(busy);
        in_use.info().unwrap();
        wait_until("the other is idle", || reach(idle, &idle.address).devices().unwrap()[0].load == Some(0));
        let arguments = format!("bench digits.onnx --nodes {nodes} --device any/cpu --seconds 0 --json");
        let printed = client(&sandbox, &first, &arguments).succeeds();
        let (figures, chosen): (serde_json::Value, _) = (printed.out.parse().unwrap(), cpu_of(idle).info().unwrap());
        assert_eq!(figures["device"], chosen.device.to_string());
        assert_eq!(figures["target"], chosen.targets[0].to_string());
        assert_mentions(&printed.err, &["warning: ", &dead, &format!("any/cpu is {}", chosen.device)]);
    }
}

#[test]
fn choices_that_are_held_spread_over_the_nodes() {
    let nodes = [Node::start(), Node::start(), Node::start()];
    let pool = Pool::new(nodes.iter().map(|node| reach(node, &node.address)));
    let chosen = [(); 3].map(|()| pool.choose(DeviceKind::Cpu, |error| panic!("{error}")).unwrap());
    assert!(nodes.iter().all(|node| chosen.contains(&cpu_of(node))), "{chosen:?}");
    assert_eq!(load(&DIGITS, &chosen[0]).target(), DIGITS.targets()[0]);
}

#[test]
fn a_node_without_the_kind_of_device_is_not_chosen() {
    if !local_devices().contains(&Device::OpenCl(0)) {
        return;
    }
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("no-drivers")).unwrap();
    let without = Node::setup().env("OCL_ICD_VENDORS", sandbox.path("no-drivers")).env("OCL_ICD_FILENAMES", "").start();
    let with = Node::setup().with_key_of(&without).start();
    let run = |nodes: &str| client(&sandbox, &without, &format!("run digits.onnx --device any/opencl --nodes {nodes}"));
    let printed = run(&format!("NODE,{}", with.address)).succeeds();
    assert_mentions(&printed.err, &[&format!("any/opencl is {}/opencl:", with.address)]);
    run("NODE").fails_saying(&["no node offers", "opencl", &without.address]);
}

#[test]
fn a_pool_with_no_node_to_give_says_why() {
    let (node, sandbox, (_socket, dead)) = (Node::start(), Sandbox::new(), dead_address());
    let run = || client(&sandbox, &node, "run digits.onnx --device any/cpu");
    run().fails_saying(&["--nodes", "KERNWAY_NODES"]);
    run().env("KERNWAY_NODES", &dead).fails_saying(&["none of the nodes could be used", &dead]);
    run().env("KERNWAY_NODES", &node.address).succeeds();
}
