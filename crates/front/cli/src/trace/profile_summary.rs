//! The profile summary, with the tables and columns of SDx's, so that scripts which read that one read this.
//!
//! What only a monitor in the hardware could know is `N/A`.

use std::io::{self, Write};
use std::time::SystemTime;

use kernway_base::{TraceEvent, TraceKind};
use kernway_tracer::detail;

use super::detail_of;
use super::summary::{Summary, Totals, UNKNOWN, by_time, duration_ns};

const TIMES: &str = "Total Time (ms),Minimum Time (ms),Average Time (ms),Maximum Time (ms)";

/// Tells an earlier output, which may be replaced, from a file of the user's.
pub const MARK: &str = "Profile Summary";

pub fn write(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    write_heading(summary, out)?;
    let named = |(name, totals): (&String, &Totals)| [vec![text(name)], count_and_times(totals)].concat();
    let calls = by_time(&summary.calls).into_iter().map(named);
    write_table(out, "OpenCL API Calls", &format!("API Name,Number Of Calls,{TIMES}"), calls)?;
    let kernels = summary.kernels.iter().map(named);
    write_table(out, "Kernel Execution", &format!("Kernel,Number Of Enqueues,{TIMES}"), kernels)?;
    write_compute_units(summary, out)?;
    write_host_transfers(summary, out)?;
    write_kernel_transfers(summary, out)?;
    write_longest(summary, out)
}

fn write_heading(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let devices: Vec<_> = summary.devices.keys().map(String::as_str).collect();
    let lines = [
        MARK.to_owned(),
        format!("Msec since Epoch: {}", now.as_millis()),
        format!("Profiled application: {}", summary.programs()),
        format!("Target devices: {}", devices.join("; ")),
        format!("Tool version: Kernway {}", env!("CARGO_PKG_VERSION")),
        "Note: a kernel's data transfer is the size of the buffers that it was given".to_owned(),
    ];
    lines.iter().try_for_each(|line| writeln!(out, "{}", text(line)))?;
    writeln!(out)
}

fn write_compute_units(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let columns = format!("Device,Compute Unit,Kernel,Global Work Size,Local Work Size,Number Of Calls,{TIMES}");
    let rows = summary.launches.iter().map(|(launch, totals)| {
        let names = [&launch.device, &launch.compute_unit, &launch.kernel, &launch.global_size, &launch.local_size];
        [names.map(|name| text(name)).to_vec(), count_and_times(totals)].concat()
    });
    write_table(out, "Compute Unit Utilization", &columns, rows)
}

fn write_host_transfers(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let columns = "Context:Number of Devices,Transfer Type,Number Of Transfers,Transfer Rate (MB/s),\
                   Average Bandwidth Utilization (%),Average Size (KB),Total Time (ms),Average Time (ms)";
    let rows = summary.host_transfers.iter().map(|((context, kind), totals)| {
        vec![
            text(context),
            format!("{kind:?}").to_uppercase(),
            totals.count.to_string(),
            rate(totals.bytes, totals.total_ns),
            UNKNOWN.into(),
            scaled(totals.bytes, 1000 * totals.count),
            ms(totals.total_ns),
            ms(totals.mean_ns()),
        ]
    });
    write_table(out, "Data Transfer: Host and Global Memory", columns, rows)
}

fn write_kernel_transfers(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let columns = "Device,Kernel Name,Number of Transfers,Average Bytes per Transfer,Transfer Efficiency (%),\
                   Total Data Transfer (MB),Total Write (MB),Total Read (MB),Transfer Rate (MB/s),\
                   Average Bandwidth Utilization (%)";
    let rows = summary.device_kernels.iter().map(|((device, kernel), totals)| {
        vec![
            text(device),
            text(kernel),
            totals.count.to_string(),
            scaled(totals.bytes, totals.count),
            UNKNOWN.into(),
            scaled(totals.bytes, 1_000_000),
            scaled(totals.writable_bytes, 1_000_000),
            scaled(totals.readable_bytes, 1_000_000),
            rate(totals.bytes, totals.total_ns),
            UNKNOWN.into(),
        ]
    });
    write_table(out, "Top Data Transfer: Kernels and Global Memory", columns, rows)
}

fn write_longest(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let longest = |kind| summary.longest.get(&kind).into_iter().flatten();
    let details = |event: &TraceEvent, names: &[&str]| -> Vec<_> {
        names.iter().map(|name| text(detail_of(event, name).unwrap_or(UNKNOWN))).collect()
    };
    let times = |event: &TraceEvent| vec![ms(summary.since_origin(event.start_ns)), ms(duration_ns(event))];

    let columns = "Kernel Instance Address,Kernel,Context ID,Command Queue ID,Device,Start Time (ms),Duration (ms),\
                   Global Work Size,Local Work Size";
    let rows = longest(TraceKind::Kernel).map(|event| {
        let (instance, queue) = (details(event, &[detail::KERNEL]), details(event, &[detail::CONTEXT, detail::QUEUE]));
        let sizes = details(event, &[detail::GLOBAL_SIZE, detail::LOCAL_SIZE]);
        [instance, vec![text(&event.name)], queue, vec![text(&event.place)], times(event), sizes].concat()
    });
    write_table(out, "Top Kernel Execution", columns, rows)?;

    for (kind, title, doing) in
        [(TraceKind::Write, "Top Buffer Writes", "Writing"), (TraceKind::Read, "Top Buffer Reads", "Reading")]
    {
        let columns = "Buffer Address,Context ID,Command Queue ID,Start Time (ms),Duration (ms),Buffer Size (KB)";
        let rows = longest(kind).map(|event| {
            let size = vec![scaled(event.bytes, 1000), rate(event.bytes, duration_ns(event))];
            [details(event, &[detail::BUFFER, detail::CONTEXT, detail::QUEUE]), times(event), size].concat()
        });
        write_table(out, title, &format!("{columns},{doing} Rate(MB/s)"), rows)?;
    }
    Ok(())
}

/// Each of the vendor's rows ends in a comma.
fn write_table(
    out: &mut dyn Write,
    title: &str,
    columns: &str,
    rows: impl Iterator<Item = Vec<String>>,
) -> io::Result<()> {
    writeln!(out, "{title}\n{columns},")?;
    for row in rows {
        writeln!(out, "{},", row.join(","))?;
    }
    writeln!(out, "\n")
}

/// A cell that a spreadsheet shows as it is, and never takes for a formula.
fn text(text: &str) -> String {
    let text = crate::terminal::escaped(text);
    let text = if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text };
    if text.contains([',', ';', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

fn count_and_times(totals: &Totals) -> Vec<String> {
    let times = [totals.total_ns, totals.min_ns, totals.mean_ns(), totals.max_ns].map(ms);
    [totals.count.to_string()].into_iter().chain(times).collect()
}

fn scaled(amount: u64, unit: u64) -> String {
    (amount as f64 / unit as f64).to_string()
}

fn ms(ns: u64) -> String {
    scaled(ns, 1_000_000)
}

/// In MB/s.
fn rate(bytes: u64, ns: u64) -> String {
    if ns == 0 { UNKNOWN.into() } else { format!("{:.3}", bytes as f64 * 1e3 / ns as f64) }
}
