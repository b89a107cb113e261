//! The service that passes OpenCL calls to this machine's own driver.

use kernway_link::{Receiver, Sender};

use crate::Worker;

/// Serves one client until its link closes. The process ends when this returns.
pub fn serve(_sender: Sender, _receiver: Receiver, _worker: &Worker) -> crate::Outcome {
    Err("this node offers no OpenCL".into())
}
