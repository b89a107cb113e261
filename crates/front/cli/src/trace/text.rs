//! The short summary for a terminal, and the words and units that all outputs share.

use indicatif::DecimalBytes;
use kernway_base::TraceKind;

use super::summary::{Summary, Totals, by_time};
use crate::terminal;

const KERNELS_SHOWN: usize = 8;
const CALLS_SHOWN: usize = 5;
pub const DIRECTIONS: [TraceKind; 4] = [TraceKind::Write, TraceKind::Read, TraceKind::Copy, TraceKind::Move];

pub fn summary(summary: &Summary) -> String {
    let (calls, kernels) = (Totals::sum(summary.calls.values()), Totals::sum(summary.kernels.values()));
    if calls.count == 0 {
        return "trace: the program made no OpenCL call\n".to_owned();
    }
    let mut rows = vec![["count", "time", "bytes", ""].map(String::from)];
    let mut add = |what: String, totals: &Totals| {
        let errors = if totals.errors > 0 { format!(" ({} failed or unfinished)", totals.errors) } else { "".into() };
        let bytes = if totals.bytes > 0 { bytes(totals.bytes) } else { "".into() };
        rows.push([totals.count.to_string(), time(totals.total_ns), bytes, what + &errors]);
    };
    for (name, totals) in by_time(&summary.kernels).into_iter().take(KERNELS_SHOWN) {
        add(format!("kernel {name}"), totals);
    }
    for kind in DIRECTIONS.into_iter().filter(|kind| summary.transfers_of(*kind).count > 0) {
        add(meaning(kind).to_lowercase(), &summary.transfers_of(kind));
    }
    for (name, totals) in by_time(&summary.calls).into_iter().take(CALLS_SHOWN) {
        add(name.clone(), totals);
    }
    let counts = [
        counted(calls.count, "call"),
        counted(kernels.count, "kernel run"),
        counted(Totals::sum(summary.transfers.values()).count, "transfer"),
    ];
    let (devices, span) = (counted(summary.devices.len() as u64, "device"), summary.since_origin(summary.end_ns));
    let note =
        if kernels.bytes > 0 { "A kernel's bytes are the sizes of the buffers that it was given.\n" } else { "" };
    format!("trace: {} on {devices} in {}\n{}{note}", counts.join(", "), time(span), terminal::table(&rows, 3))
}

pub fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// One word, for programs to match.
pub fn category(kind: TraceKind) -> String {
    format!("{kind:?}").to_lowercase()
}

pub fn meaning(kind: TraceKind) -> &'static str {
    match kind {
        TraceKind::Call => "API call",
        TraceKind::Kernel => "Kernel",
        TraceKind::Write => "Host to device",
        TraceKind::Read => "Device to host",
        TraceKind::Copy => "Between buffers",
        TraceKind::Move => "Between nodes",
        TraceKind::Other => "Other",
    }
}

pub fn time(ns: u64) -> String {
    match ns as f64 {
        ns if ns < 1e6 => format!("{:.1} µs", ns / 1e3),
        ns if ns < 1e9 => format!("{:.2} ms", ns / 1e6),
        ns => format!("{:.2} s", ns / 1e9),
    }
}

pub fn bytes(bytes: u64) -> String {
    DecimalBytes(bytes).to_string()
}
