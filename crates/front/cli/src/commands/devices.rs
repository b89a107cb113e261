//! `devices`: what this machine and its nodes have.

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;
use kernway::{DeviceInfo, DeviceKind, Limits};
use serde_json::{Value, json};

use crate::device_args::{NetworkArgs, warn_of_node};
use crate::terminal;

pub fn devices(network: &NetworkArgs, json: bool) -> Result<()> {
    let answers = network.pool()?.devices(DeviceKind::ALL);
    let answers: Vec<_> = answers.into_iter().filter_map(|answer| answer.map_err(warn_of_node).ok()).collect();
    ensure!(network.nodes.nodes.is_empty() || !answers.is_empty(), "none of the nodes could be used");
    // A missing driver is no error here: `doctor` explains it.
    let local = DeviceKind::ALL.iter().flat_map(|kind| kind.devices());
    let all = local.chain(answers).flatten();
    if json {
        return terminal::print_json(&all.map(|info| as_json(network, &info)).collect());
    }
    let rows: Vec<_> = all.map(|info| [network.name_of(&info.device), summary(&info)]).collect();
    terminal::print(terminal::table(&rows, 0))
}

pub fn summary(DeviceInfo { description, targets, memory_bytes, limits, load, .. }: &DeviceInfo) -> String {
    let target = targets.first().map_or("too old for Kernway's code".into(), ToString::to_string);
    let sizes = match *limits {
        Limits::Cpu { threads, l1_bytes, l2_bytes, .. } => {
            format!("{threads} threads, {} KiB L1 and {} KiB L2 a core, ", l1_bytes >> 10, l2_bytes >> 10)
        }
        Limits::Gpu { processors, shared_bytes, .. } => {
            format!("{processors} processors, {} KiB of shared memory a block, ", shared_bytes >> 10)
        }
        _ => String::new(),
    };
    let load = load.map_or(String::new(), |load| format!(", load {load}"));
    format!("{description}: {target}, {sizes}{} of memory{load}", DecimalBytes(*memory_bytes))
}

fn as_json(network: &NetworkArgs, info: &DeviceInfo) -> Value {
    let DeviceInfo { device, description, targets, memory_bytes, limits, load, .. } = info;
    let mut object = match *limits {
        Limits::Cpu { threads, l1_bytes, l2_bytes, .. } => {
            json!({ "threads": threads, "l1_bytes": l1_bytes, "l2_bytes": l2_bytes })
        }
        Limits::Gpu { processors, block_threads, shared_bytes, .. } => {
            json!({ "processors": processors, "block_threads": block_threads, "shared_bytes": shared_bytes })
        }
        _ => json!({}),
    };
    object["name"] = network.name_of(device).into();
    object["description"] = description.as_str().into();
    object["targets"] = targets.iter().map(ToString::to_string).collect();
    object["memory_bytes"] = (*memory_bytes).into();
    if let kernway::Device::Remote(remote) = device {
        object["node"] = remote.node().to_string().into();
        object["load"] = (*load).into();
    }
    object
}
