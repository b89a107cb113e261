//! Counts, times and bytes, added up over all processes.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use kernway_base::{TraceEvent, TraceKind};
use kernway_tracer::{Process, detail};

use super::detail_of;

const LONGEST_KEPT: usize = 10;
/// The vendor's word for what is not known.
pub const UNKNOWN: &str = "N/A";

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub count: u64,
    /// Those that failed or never ended.
    pub errors: u64,
    pub total_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
    pub bytes: u64,
    pub readable_bytes: u64,
    pub writable_bytes: u64,
}

impl Totals {
    fn of(event: &TraceEvent) -> Totals {
        let (ns, bytes) = (duration_ns(event), event.bytes);
        let part = |name| detail_of(event, name).and_then(|part| part.parse().ok()).unwrap_or(0).min(bytes);
        let (readable_bytes, writable_bytes) = (part(detail::READABLE_BYTES), part(detail::WRITABLE_BYTES));
        let errors = detail_of(event, detail::ERROR).is_some().into();
        Totals { count: 1, errors, total_ns: ns, min_ns: ns, max_ns: ns, bytes, readable_bytes, writable_bytes }
    }

    fn add(&mut self, other: &Totals) {
        self.min_ns = if self.count == 0 { other.min_ns } else { self.min_ns.min(other.min_ns) };
        self.max_ns = self.max_ns.max(other.max_ns);
        self.count += other.count;
        self.errors += other.errors;
        self.total_ns += other.total_ns;
        self.bytes += other.bytes;
        self.readable_bytes += other.readable_bytes;
        self.writable_bytes += other.writable_bytes;
    }

    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Totals>) -> Totals {
        let mut sum = Totals::default();
        parts.into_iter().for_each(|part| sum.add(part));
        sum
    }

    pub fn mean_ns(&self) -> u64 {
        self.total_ns / self.count.max(1)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Launch {
    pub device: String,
    pub compute_unit: String,
    pub kernel: String,
    pub global_size: String,
    pub local_size: String,
}

#[derive(Default)]
pub struct Summary {
    pub processes: Vec<Process>,
    /// The first and the last moment recorded.
    pub origin_ns: u64,
    pub end_ns: u64,
    pub calls: BTreeMap<String, Totals>,
    pub kernels: BTreeMap<String, Totals>,
    pub launches: BTreeMap<Launch, Totals>,
    /// By device and kernel.
    pub device_kernels: BTreeMap<(String, String), Totals>,
    /// All else that has bytes, by kind and name.
    pub transfers: BTreeMap<(TraceKind, String), Totals>,
    /// Reads and writes, by `context:devices`.
    pub host_transfers: BTreeMap<(String, TraceKind), Totals>,
    /// The commands of each device.
    pub devices: BTreeMap<String, Totals>,
    /// The longest kernels, reads and writes, longest first.
    pub longest: BTreeMap<TraceKind, Vec<TraceEvent>>,
}

impl Summary {
    pub fn of(records: &Path) -> io::Result<Summary> {
        let mut summary = Summary { origin_ns: u64::MAX, ..Summary::default() };
        let processes = kernway_tracer::read(records, |_, event| {
            summary.add(event);
            Ok(())
        })?;
        Ok(Summary { processes, origin_ns: summary.origin_ns.min(summary.end_ns), ..summary })
    }

    fn add(&mut self, event: TraceEvent) {
        self.origin_ns = self.origin_ns.min(event.start_ns).min(event.queued_ns);
        self.end_ns = self.end_ns.max(event.end_ns);
        let totals = Totals::of(&event);
        if event.kind == TraceKind::Call {
            return self.calls.entry(event.name).or_default().add(&totals);
        }
        let known = |name| detail_of(&event, name).unwrap_or(UNKNOWN).to_owned();
        if detail_of(&event, detail::QUEUE).is_some() {
            self.devices.entry(event.place.clone()).or_default().add(&totals);
        }
        if event.kind == TraceKind::Kernel {
            let launch = Launch {
                device: event.place.clone(),
                compute_unit: known(detail::COMPUTE_UNIT),
                kernel: event.name.clone(),
                global_size: known(detail::GLOBAL_SIZE),
                local_size: known(detail::LOCAL_SIZE),
            };
            self.launches.entry(launch).or_default().add(&totals);
            self.kernels.entry(event.name.clone()).or_default().add(&totals);
            self.device_kernels.entry((event.place.clone(), event.name.clone())).or_default().add(&totals);
        } else if event.kind != TraceKind::Other || event.bytes > 0 {
            self.transfers.entry((event.kind, event.name.clone())).or_default().add(&totals);
        }
        if matches!(event.kind, TraceKind::Read | TraceKind::Write) {
            let context = format!("context{}:{}", known(detail::CONTEXT), known(detail::DEVICES));
            self.host_transfers.entry((context, event.kind)).or_default().add(&totals);
        }
        let longest = self.longest.entry(event.kind).or_default();
        longest.insert(longest.partition_point(|longer| duration_ns(longer) >= totals.total_ns), event);
        longest.truncate(LONGEST_KEPT);
    }

    pub fn transfers_of(&self, kind: TraceKind) -> Totals {
        Totals::sum(self.transfers.iter().filter(|((of, _), _)| *of == kind).map(|(_, totals)| totals))
    }

    pub fn since_origin(&self, ns: u64) -> u64 {
        ns.saturating_sub(self.origin_ns)
    }

    /// Their names, each once.
    pub fn programs(&self) -> String {
        let mut names: Vec<_> = self.processes.iter().map(|process| process.program.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        names.join(", ")
    }
}

pub fn duration_ns(event: &TraceEvent) -> u64 {
    event.end_ns.saturating_sub(event.start_ns)
}

/// The entries, with the one that took longest first.
pub fn by_time<K>(totals: &BTreeMap<K, Totals>) -> Vec<(&K, &Totals)> {
    let mut entries: Vec<_> = totals.iter().collect();
    entries.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.total_ns));
    entries
}
