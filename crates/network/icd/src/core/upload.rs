//! The thread that streams large writes to a node, so that neither the program nor the graph waits for the socket.

use std::sync::{Arc, OnceLock, mpsc};

use kernway_wire::frame::MAX_CHUNK_BYTES;
use kernway_wire::opencl::Id;

use super::host::HostSpan;
use super::node::Node;
use super::{graph, spawn};

#[derive(Default)]
pub(super) struct Uploader(OnceLock<mpsc::Sender<(Arc<Node>, Id, HostSpan)>>);

/// Streams `from` for the command `id`, which has been posted.
pub(super) fn start(node: &Arc<Node>, id: Id, from: HostSpan) {
    let jobs = node.uploader.0.get_or_init(|| {
        let (jobs, waiting) = mpsc::channel::<(Arc<Node>, Id, HostSpan)>();
        spawn("upload", move || {
            for (node, id, from) in waiting {
                let is_sent = stream(&node, id, &from).is_ok();
                graph::uploaded(id, is_sent);
            }
        });
        jobs
    });
    let _ = jobs.send((node.clone(), id, from));
}

fn stream(node: &Node, id: Id, from: &HostSpan) -> kernway_link::Result<()> {
    if let Some(bytes) = from.as_slice() {
        node.sender.stream(id, 0, bytes)?;
    } else {
        for start in (0..from.packed_bytes()).step_by(MAX_CHUNK_BYTES) {
            node.sender.stream(id, start as u64, &from.gather(start..start + MAX_CHUNK_BYTES))?;
        }
    }
    node.sender.flush()
}
