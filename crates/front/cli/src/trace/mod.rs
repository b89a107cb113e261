//! What is made of a traced program's records: a timeline, a summary, the vendor's CSV and a report.

use std::path::PathBuf;

/// The files to write. Their folders must exist.
#[derive(Clone, Default)]
pub struct TraceOutputs {
    /// JSON that Perfetto opens.
    pub timeline: Option<PathBuf>,
    /// The vendor-style profile summary, as CSV.
    pub profile_summary: Option<PathBuf>,
    /// One self-contained HTML page.
    pub report: Option<PathBuf>,
}
