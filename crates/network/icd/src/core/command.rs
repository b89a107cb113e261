//! What can be enqueued, and which bytes it uses.

use std::ops::Range;
use std::sync::Arc;

use kernway_wire::opencl::commands::{Grid, INLINE_BYTES};

use super::host::HostSpan;
use super::kernel::Launch;
use super::memory::{Memory, View};

/// A command that has been validated. Mapping and migration have their own methods on the queue.
#[derive(Clone)]
pub enum Command {
    /// With an empty wait list, these two wait for all that the queue holds.
    Marker,
    Barrier,
    Launch(Launch, Grid),
    Read {
        from: View,
        to: HostSpan,
    },
    Write {
        to: View,
        from: HostSpan,
    },
    /// Between buffers, rectangles or images, and between bytes and pixels.
    Copy {
        from: View,
        to: View,
    },
    /// For an image, the pattern is the colour as the program gave it.
    Fill {
        to: View,
        pattern: Vec<u8>,
    },
    /// Does nothing, after its wait list.
    Pass,
    /// A read into the object's own bytes on the host, unless those are current.
    Refresh {
        view: View,
        host: HostSpan,
    },
    Migrate(Vec<Arc<Memory>>),
    /// Makes the contents undefined.
    Discard(Vec<Arc<Memory>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Read,
    /// Reads, or writes only some of the bytes.
    Update,
    Overwrite,
    Discard,
}

pub(super) struct Access {
    pub root: Arc<Memory>,
    pub range: Range<usize>,
    pub kind: Use,
}

impl Command {
    pub(super) fn accesses(&self) -> Vec<Access> {
        let part = |view: &View, writes: bool| {
            let (root, range, is_exact) = view.bounds();
            let kind = match (writes, is_exact) {
                (false, _) => Use::Read,
                (true, false) => Use::Update,
                (true, true) => Use::Overwrite,
            };
            Access { root: root.clone(), range, kind }
        };
        let whole = |memory: &Arc<Memory>, kind| {
            let (root, range) = memory.root();
            Access { root: root.clone(), range, kind }
        };
        let mut accesses = match self {
            Command::Marker | Command::Barrier | Command::Pass => Vec::new(),
            Command::Launch(launch, _) => launch
                .memories()
                .map(|(memory, writes)| whole(memory, if writes { Use::Update } else { Use::Read }))
                .collect(),
            Command::Read { from: view, .. } | Command::Refresh { view, .. } => vec![part(view, false)],
            Command::Write { to, .. } | Command::Fill { to, .. } => vec![part(to, true)],
            Command::Copy { from, to } => vec![part(from, false), part(to, true)],
            Command::Migrate(memories) => memories.iter().map(|memory| whole(memory, Use::Read)).collect(),
            Command::Discard(memories) => memories.iter().map(|memory| whole(memory, Use::Discard)).collect(),
        };
        accesses.retain(|access| !access.range.is_empty());
        accesses
    }

    /// Where the command writes on the host.
    pub(super) fn destination(&self) -> Option<&HostSpan> {
        match self {
            Command::Read { to: host, .. } | Command::Refresh { host, .. } => Some(host),
            _ => None,
        }
    }

    pub(super) fn is_upload(&self) -> bool {
        matches!(self, Command::Write { from, .. } if from.packed_bytes() > INLINE_BYTES)
    }

    pub(super) fn is_download(&self) -> bool {
        self.destination().is_some_and(|host| host.packed_bytes() > INLINE_BYTES)
    }

    /// About how much memory the command takes, on either side, until it completes.
    pub(super) fn weight(&self) -> usize {
        const BOOKKEEPING: usize = 1 << 10;
        BOOKKEEPING
            + match self {
                Command::Read { to: host, .. } | Command::Refresh { host, .. } | Command::Write { from: host, .. } => {
                    host.packed_bytes().min(INLINE_BYTES)
                }
                Command::Launch(launch, _) => launch.arguments.len() * 64,
                _ => 0,
            }
    }
}
