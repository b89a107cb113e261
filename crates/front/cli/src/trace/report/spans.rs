//! The data that the page's script draws.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::path::Path;

use kernway_base::{TraceEvent, TraceKind};
use serde_json::{Value, json};

use crate::trace::lanes::Lanes;
use crate::trace::summary::{Summary, duration_ns};
use crate::trace::text::{category, meaning};

/// A page of about 4 MB, which still draws smoothly.
const MAX_SPANS: usize = 50_000;

pub struct Spans {
    pub json: Value,
    pub left_out: u64,
}

pub fn gather(records: &Path, summary: &Summary) -> io::Result<Spans> {
    let keep_longest = |events: &mut Vec<(usize, TraceEvent)>| {
        events.sort_by_key(|(_, event)| Reverse(duration_ns(event)));
        events.truncate(MAX_SPANS);
    };
    let (mut events, mut count) = (Vec::new(), 0);
    let processes = kernway_tracer::read(records, |process, event| {
        count += 1;
        events.push((process.index, event));
        if events.len() == 2 * MAX_SPANS {
            keep_longest(&mut events);
        }
        Ok(())
    })?;
    keep_longest(&mut events);
    events.sort_by_key(|(_, event)| event.start_ns);

    // What spans have in common is written once, as a style.
    let (mut lanes, mut styles, mut style_numbers) = (Lanes::default(), Vec::new(), HashMap::new());
    let mut spans_by_row: HashMap<usize, Vec<Value>> = HashMap::new();
    for (process, event) in &events {
        let style = *style_numbers.entry((event.kind, &event.name, event.bytes, &event.details)).or_insert_with(|| {
            styles.push(json!({
                "name": event.name, "kind": category(event.kind), "meaning": meaning(event.kind),
                "bytes": event.bytes, "details": event.details,
            }));
            styles.len() - 1
        });
        let mut span = vec![summary.since_origin(event.start_ns), duration_ns(event), style as u64];
        if event.kind != TraceKind::Call {
            span.extend([event.queued_ns, event.submitted_ns].map(|ns| event.start_ns.saturating_sub(ns)));
        }
        spans_by_row.entry(lanes.place(&processes[*process], event)).or_default().push(span.into());
    }
    let rows = lanes.order().into_iter().map(|index| {
        let row = &lanes.rows[index];
        let name = if row.depth == 0 { &row.track } else { "" };
        json!({ "group": row.group, "name": name, "spans": spans_by_row[&index] })
    });
    let groups: Vec<_> = lanes.groups.iter().map(|group| &group.name).collect();
    let json = json!({ "groups": groups, "rows": rows.collect::<Vec<_>>(), "styles": styles });
    Ok(Spans { json, left_out: count - events.len() as u64 })
}
