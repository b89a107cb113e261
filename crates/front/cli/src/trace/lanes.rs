//! Giving each span a row on which it overlaps no other. An out-of-order queue needs several.

use std::collections::HashMap;

use kernway_base::TraceEvent;
use kernway_tracer::Process;

/// Rows, in groups: one group for each process, and one for each device that it used.
#[derive(Default)]
pub struct Lanes {
    pub groups: Vec<Group>,
    pub rows: Vec<Row>,
    groups_by_place: HashMap<(usize, String), usize>,
    rows_by_track: HashMap<(usize, String), Vec<usize>>,
}

pub struct Group {
    pub name: String,
    process: usize,
    is_device: bool,
}

pub struct Row {
    pub group: usize,
    pub track: String,
    /// Counts the rows of one track.
    pub depth: usize,
    free_from_ns: u64,
}

impl Lanes {
    /// The index of the span's row. Spans that come roughly in order need the fewest rows.
    pub fn place(&mut self, process: &Process, event: &TraceEvent) -> usize {
        let group = *self.groups_by_place.entry((process.index, event.place.clone())).or_insert_with(|| {
            let (host, is_device) = (format!("{} (process {})", process.program, process.id), !event.place.is_empty());
            let name = if is_device { event.place.clone() } else { host };
            self.groups.push(Group { name, process: process.index, is_device });
            self.groups.len() - 1
        });
        let rows = self.rows_by_track.entry((group, event.track.clone())).or_default();
        let row =
            rows.iter().copied().find(|row| self.rows[*row].free_from_ns <= event.start_ns).unwrap_or_else(|| {
                self.rows.push(Row { group, track: event.track.clone(), depth: rows.len(), free_from_ns: 0 });
                rows.push(self.rows.len() - 1);
                self.rows.len() - 1
            });
        self.rows[row].free_from_ns = event.end_ns;
        row
    }

    /// The rows' indices from top to bottom: each process, and then its devices.
    pub fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.rows.len()).collect();
        order.sort_by_key(|row| {
            let Row { group, track, depth, .. } = &self.rows[*row];
            let group = &self.groups[*group];
            (group.process, group.is_device, &group.name, track.len(), track, depth)
        });
        order
    }
}
