//! The service that runs compiled modules.

use kernway_link::{Receiver, Sender};

use crate::Worker;

/// Serves one client until its link closes. The process ends when this returns.
pub fn serve(_sender: Sender, _receiver: Receiver, _worker: &Worker) -> crate::Outcome {
    Err("this node runs no modules".into())
}
