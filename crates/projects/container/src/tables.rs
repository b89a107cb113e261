//! The three binary tables: memory banks, compute units, and which argument of which unit reaches which bank.

use crate::frame::{CONNECTIVITY, Frame, IP_LAYOUT, MEMORY_TOPOLOGY, field, put, put_text, text};
use crate::{Bank, ComputeUnit, Container, Error};

/// A count, then records from `start` on.
struct Table {
    kind: u32,
    name: &'static str,
    start: usize,
    record_bytes: usize,
}

const BANKS: Table = Table { kind: MEMORY_TOPOLOGY, name: "banks", start: 8, record_bytes: 40 };
const UNITS: Table = Table { kind: IP_LAYOUT, name: "compute units", start: 8, record_bytes: 80 };
const CONNECTIONS: Table = Table { kind: CONNECTIVITY, name: "connections", start: 4, record_bytes: 12 };

/// The largest cards have some hundreds of units, and some thousands of connections.
const MAX_RECORDS: usize = 1 << 15;

const MEMORY_DDR4: u8 = 1;
const MEMORY_STREAMING: u8 = 3;
const MEMORY_HBM: u8 = 6;
const MEMORY_STREAM_CONNECTION: u8 = 9;
const IP_KERNEL: u32 = 1;
const CONTROL_NONE: u32 = 2 << 8;

impl Table {
    fn read<'a>(&self, frame: &Frame<'a>) -> Result<Vec<&'a [u8]>, Error> {
        let Some(section) = frame.section(self.kind) else { return Ok(Vec::new()) };
        let count = section.first_chunk().map_or(0, |count| u32::from_le_bytes(*count)) as usize;
        let records = section.get(self.start..).unwrap_or_default().chunks_exact(self.record_bytes);
        if count > records.len().min(MAX_RECORDS) {
            return Err(Error::damaged(format!("its table of {} claims {count} entries", self.name)));
        }
        Ok(records.take(count).collect())
    }

    fn write<T>(&self, items: impl Iterator<Item = T>, fill: impl Fn(T, &mut [u8])) -> (u32, Vec<u8>) {
        let mut section = vec![0; self.start];
        let mut count = 0_u32;
        for item in items {
            let at = section.len();
            section.resize(at + self.record_bytes, 0);
            fill(item, &mut section[at..]);
            count += 1;
        }
        put(&mut section, 0, &count.to_le_bytes());
        (self.kind, section)
    }
}

/// Adds the banks, and their connections to the units that the XML named.
pub fn read(frame: &Frame, container: &mut Container) -> Result<(), Error> {
    let bank = |record: &&[u8]| {
        let is_memory = ![MEMORY_STREAMING, MEMORY_STREAM_CONNECTION].contains(&record[0]);
        let bytes = u64::from_le_bytes(field(record, 8)).saturating_mul(1024);
        (is_memory && record[1] != 0).then(|| Bank { name: text(&record[24..]), bytes })
    };
    let banks: Vec<_> = BANKS.read(frame)?.iter().map(bank).collect();
    let units = UNITS.read(frame)?;
    for record in CONNECTIONS.read(frame)? {
        let [argument, unit, bank] = [0, 4, 8].map(|at| u32::from_le_bytes(field(record, at)) as usize);
        if let (Some(unit), Some(Some(bank))) = (units.get(unit), banks.get(bank)) {
            connect(container, &text(&unit[16..]), argument, bank);
        }
    }
    container.banks = banks.into_iter().flatten().collect();
    Ok(())
}

fn connect(container: &mut Container, unit: &str, argument: usize, bank: &Bank) -> Option<()> {
    let (kernel, unit) = unit.split_once(':')?;
    let kernel = container.kernels.iter_mut().find(|candidate| candidate.name == kernel)?;
    let unit = kernel.compute_units.iter_mut().find(|candidate| candidate.name == unit)?;
    unit.banks.entry(kernel.arguments.get(argument)?.name.clone()).or_default().push(bank.name.clone());
    Some(())
}

pub fn write(container: &Container) -> [(u32, Vec<u8>); 3] {
    let placed = container.banks.iter().scan(0_u64, |next, bank| {
        let address = std::mem::replace(next, next.saturating_add(bank.bytes));
        Some((bank, address))
    });
    let banks = BANKS.write(placed, |(bank, address), record| {
        put(record, 0, &[if bank.name.starts_with("HBM") { MEMORY_HBM } else { MEMORY_DDR4 }, 1]);
        put(record, 8, &(bank.bytes / 1024).to_le_bytes());
        put(record, 16, &address.to_le_bytes());
        put_text(&mut record[24..], &bank.name);
    });
    let units = UNITS.write(container.compute_units().enumerate(), |(index, (kernel, unit)), record| {
        put(record, 0, &IP_KERNEL.to_le_bytes());
        put(record, 4, &if kernel.free_running { CONTROL_NONE } else { 0 }.to_le_bytes());
        put(record, 8, &ComputeUnit::base_address(index).to_le_bytes());
        put_text(&mut record[16..], &format!("{}:{}", kernel.name, unit.name));
    });
    let mut connections = Vec::new();
    for (unit_index, (kernel, unit)) in container.compute_units().enumerate() {
        for (argument_index, argument) in kernel.arguments.iter().enumerate() {
            let banks = unit.banks.get(&argument.name).into_iter().flatten();
            let banks = banks.filter_map(|name| container.bank_index(name));
            connections.extend(banks.map(|bank| [argument_index, unit_index, bank]));
        }
    }
    let connections = CONNECTIONS.write(connections.into_iter(), |indices, record| {
        put(record, 0, indices.map(|index| (index as u32).to_le_bytes()).as_flattened());
    });
    [banks, units, connections]
}
