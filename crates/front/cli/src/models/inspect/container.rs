use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use kernway_container::{Bank, Code, ComputeUnit, Container, Kernel, Language, StreamConnection, StreamEnd};
use serde_json::{Value, json};

use super::{Description, size};

/// The largest cards' containers are a few hundred megabytes.
const MAX_BYTES: u64 = 4 << 30;

/// The extension counts too, so that a container with a damaged start is still explained as one.
pub fn is_container(path: &Path) -> bool {
    let mut start = [0; kernway_container::MAGIC.len()];
    let extension = path.extension().unwrap_or_default();
    path.is_file()
        && (["xclbin", "awsxclbin"].iter().any(|known| extension.eq_ignore_ascii_case(known))
            || File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
                && start == kernway_container::MAGIC)
}

pub fn describe(path: &Path) -> Result<Description> {
    ensure!(path.metadata()?.len() <= MAX_BYTES, "a container holds at most {} GiB", MAX_BYTES >> 30);
    let container = Container::read(&fs::read(path)?)?;
    let summary = match container.emulation {
        Some(_) => "Kernway container for emulation; it is no bitstream, and its code matches its checksum",
        None if container.is_bitstream() => "the vendor's container, with a bitstream; rebuild it to emulate",
        None => "the vendor's container, for the vendor's emulator; rebuild it to emulate",
    };
    let mut description = Description::default();
    description.add("kind", "container", summary);
    description.json["emulation"] = container.emulation.is_some().into();
    description.json["bitstream"] = container.is_bitstream().into();
    for (label, text) in [
        ("platform", container.platform.as_str()),
        ("target", container.target.name()),
        ("uuid", &uuid(container.uuid)),
    ] {
        description.add(label, text, text);
    }
    description.add_list("kernel", container.kernels.iter().map(describe_kernel));
    description.add_list("compute_unit", container.compute_units().map(describe_unit));
    description.add_list("stream", container.streams.iter().map(describe_stream));
    description.add_list("bank", container.banks.iter().map(describe_bank));
    Ok(description)
}

fn uuid(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn describe_kernel(kernel: &Kernel) -> (Value, String) {
    let Kernel { name, language, arguments, work_group_size, free_running, .. } = kernel;
    let runs_on = match kernel.code {
        Code::Vendor => None,
        Code::Source(_) => Some("an OpenCL device"),
        Code::Library => Some("the CPU"),
    };
    let json = json!({
        "name": name, "language": language, "arguments": arguments, "work_group_size": work_group_size,
        "free_running": free_running, "runs_on": runs_on,
        "compute_units": Value::from_iter(kernel.compute_units.iter().map(|unit| unit.name.as_str())),
    });
    let language = match language {
        Language::OpenCl => "OpenCL C",
        Language::Hls => "HLS",
        Language::Rtl => "RTL",
    };
    let mut facts = vec![language.to_owned()];
    facts.extend(work_group_size.map(|[x, y, z]| format!("work-group {x}x{y}x{z}")));
    facts.extend(free_running.then(|| "free-running".to_owned()));
    facts.extend(runs_on.map(|place| format!("runs on {place}")));
    let arguments: Vec<_> = arguments.iter().map(|each| format!("{} {}", each.type_name, each.name)).collect();
    (json, format!("{name}({}): {}", arguments.join(", "), facts.join(", ")))
}

fn describe_unit((kernel, ComputeUnit { name, banks }): (&Kernel, &ComputeUnit)) -> (Value, String) {
    let placed: String = banks.iter().map(|(argument, banks)| format!(", {argument} in {}", banks.join(" "))).collect();
    (json!({ "name": name, "kernel": kernel.name, "banks": banks }), format!("{name}: {}{placed}", kernel.name))
}

fn describe_stream(StreamConnection { from, to, depth }: &StreamConnection) -> (Value, String) {
    let [from, to] = [from, to].map(|StreamEnd { compute_unit, argument }| format!("{compute_unit}.{argument}"));
    let deep = depth.map_or(String::new(), |depth| format!(", {depth} deep"));
    (json!({ "from": from, "to": to, "depth": depth }), format!("{from} to {to}{deep}"))
}

fn describe_bank(bank: &Bank) -> (Value, String) {
    (json!(bank), format!("{}: {}", bank.name, size(bank.bytes as usize)))
}
