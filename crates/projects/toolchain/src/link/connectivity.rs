//! Compute units, and their connections to memory banks and to each other.

use std::collections::HashSet;

use kernway_container::{ArgumentKind, Bank, ComputeUnit, StreamEnd};

use super::{Design, place};
use crate::object::Interface;
use crate::{BankConnection, ComputeUnits, Port, StreamConnection};

/// The vendor's runtime stops at 128.
const MOST_UNITS: usize = 1024;
const MOST_BANKS: usize = 256;

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.map(String::as_str).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

impl Design {
    pub(super) fn make_compute_units(&mut self, requests: &[ComputeUnits]) -> Result<(), String> {
        if let Some(request) = requests.iter().find(|request| self.container.kernel(&request.kernel).is_none()) {
            let kernels = listed(self.container.kernels.iter().map(|kernel| &kernel.name));
            return Err(format!(
                "compute units are asked for kernel {}, but its kernels are: {kernels}",
                request.kernel
            ));
        }
        let mut taken = HashSet::new();
        for kernel in &mut self.container.kernels {
            let request = requests.iter().rfind(|request| request.kernel == kernel.name);
            let (count, names) = request.map_or((1, &[][..]), |request| (request.count, &request.names));
            if !(1..=MOST_UNITS).contains(&count) {
                return Err(format!("kernel {} has {count} compute units; it can have 1 to {MOST_UNITS}", kernel.name));
            }
            for index in 0..count {
                let name = names.get(index).cloned().unwrap_or_else(|| format!("{}_{}", kernel.name, index + 1));
                if !taken.insert(name.clone()) {
                    return Err(format!("two compute units are named {name}"));
                }
                kernel.compute_units.push(ComputeUnit { name, ..ComputeUnit::default() });
            }
        }
        Ok(())
    }

    pub(super) fn connect_banks(&mut self, connections: &[BankConnection]) -> Result<(), String> {
        for BankConnection { port, bank } in connections {
            let names =
                bank_names(bank).ok_or_else(|| format!("\"{bank}\" is not a bank such as DDR[0] or HBM[0:3]"))?;
            // Banks change no result, so a port that only the vendor's compiler would have made is no error.
            let (kernel, unit) = match self.find_unit(&port.unit) {
                Ok(found) => found,
                Err(fault) => {
                    self.warn(&format!("{}.{} is not connected to {bank}: {fault}", port.unit, port.name));
                    continue;
                }
            };
            let arguments = self.memory_arguments(kernel, &port.name);
            if arguments.is_empty() {
                self.warn(&format!("{} has no memory port {}, so it is not connected to {bank}", port.unit, port.name));
            }
            for name in &names {
                place(&mut self.container.banks, Bank::named(name), PartialEq::eq);
                for argument in &arguments {
                    let banks = &mut self.container.kernels[kernel].compute_units[unit].banks;
                    place(banks.entry(argument.clone()).or_default(), name.clone(), PartialEq::eq);
                }
            }
        }
        if self.container.banks.is_empty() {
            self.container.banks.push(Bank::named("DDR[0]"));
        }
        Ok(())
    }

    pub(super) fn connect_streams(&mut self, connections: &[StreamConnection]) -> Result<(), String> {
        let mut connected = HashSet::new();
        for connection in connections {
            let ((from, sent), (to, received)) =
                (self.find_stream(&connection.from)?, self.find_stream(&connection.to)?);
            let ends = [&from, &to].map(|end| format!("{}.{}", end.compute_unit, end.argument));
            if sent.1 != received.1 {
                return Err(format!(
                    "{} carries {} bytes at a time, but {} takes {}",
                    ends[0], sent.1, ends[1], received.1
                ));
            }
            if sent.0 != sent.1 && received.0 != received.1 && sent.0 != received.0 {
                return Err(format!("the side channels of {} and {} differ in width", ends[0], ends[1]));
            }
            if let Some(end) = ends.into_iter().find(|end| !connected.insert(end.clone())) {
                return Err(format!("stream {end} is connected twice"));
            }
            let depth = connection.depth.filter(|&depth| depth > 0).map(|depth| depth as usize);
            self.container.streams.push(kernway_container::StreamConnection { from, to, depth });
        }
        let ends = self.container.kernels.iter().flat_map(|kernel| {
            let streams = kernel.arguments.iter().filter(|argument| argument.kind == ArgumentKind::Stream);
            streams.flat_map(|stream| kernel.compute_units.iter().map(|unit| format!("{}.{}", unit.name, stream.name)))
        });
        for end in ends.filter(|end| !connected.contains(end)).collect::<Vec<_>>() {
            self.warn(&format!("stream {end} is not connected; join it to another with stream_connect or --sc"));
        }
        Ok(())
    }

    /// The indices of a compute unit's kernel, and of it within the kernel.
    fn find_unit(&self, name: &str) -> Result<(usize, usize), String> {
        let kernels = &self.container.kernels;
        let within =
            |index: usize| Some((index, kernels[index].compute_units.iter().position(|unit| unit.name == name)?));
        (0..kernels.len()).find_map(within).ok_or_else(|| {
            let units = listed(kernels.iter().flat_map(|kernel| &kernel.compute_units).map(|unit| &unit.name));
            format!("there is no compute unit {name}; there are: {units}")
        })
    }

    fn memory_arguments(&self, kernel: usize, port: &str) -> Vec<String> {
        let bundle = port.to_ascii_lowercase();
        let is_bundle = |name: &String| bundle.strip_prefix("m_axi_") == Some(&name.to_ascii_lowercase());
        let all = self.container.kernels[kernel].arguments.iter().zip(&self.origins[kernel].ports);
        let found = all.filter(|(argument, interface)| {
            matches!(interface, Interface::Memory(bundles) if argument.name == port || bundles.iter().any(is_bundle))
        });
        found.map(|(argument, _)| argument.name.clone()).collect()
    }

    /// The end of a stream, and the bytes of its elements with and without their side channels.
    fn find_stream(&self, port: &Port) -> Result<(StreamEnd, (usize, usize)), String> {
        let (kernel, _) = self.find_unit(&port.unit)?;
        let all = self.container.kernels[kernel].arguments.iter().zip(&self.origins[kernel].ports);
        let streams = all.filter_map(|(argument, interface)| match interface {
            Interface::Stream { bytes, payload_bytes } => Some((&argument.name, (*bytes, *payload_bytes))),
            _ => None,
        });
        // Synthesis adds `_r` to a name that is a keyword of Verilog or VHDL, and users may know the port by that.
        let named = |wanted: &str| streams.clone().find(|(name, _)| *name == wanted);
        let (name, sizes) = named(&port.name).or_else(|| named(port.name.strip_suffix("_r")?)).ok_or_else(|| {
            let names = listed(streams.clone().map(|(name, _)| name));
            format!("{} has no stream {}; its streams are: {names}", port.unit, port.name)
        })?;
        Ok((StreamEnd { compute_unit: port.unit.clone(), argument: name.clone() }, sizes))
    }
}

/// `HBM[0:2]` names three banks. What follows the bracket, such as `.RAMA`, only tunes the circuit.
fn bank_names(text: &str) -> Option<Vec<String>> {
    let Some((kind, rest)) = text.split_once('[') else { return (!text.is_empty()).then(|| vec![text.to_owned()]) };
    let indices = rest.split_once(']')?.0;
    let (first, last) = indices.split_once(':').unwrap_or((indices, indices));
    let (first, last): (usize, usize) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (first <= last && last < MOST_BANKS).then(|| (first..=last).map(|index| format!("{kind}[{index}]")).collect())
}
