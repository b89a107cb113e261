//! A node's device, as its client sees it: the executor's operations, each carried out in one round trip.
//!
//! It must not know the compiler or any driver. Inputs are checked on the node, by the code that checks them locally.

mod connection;
mod device;
mod inbox;
mod session;

pub use device::{RemoteDevice, list};
pub use kernway_wire::modules::{Failure, MAX_CALLS_IN_FLIGHT, Offer};
pub use session::{PendingRun, RemoteSession, RemoteTensor};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
