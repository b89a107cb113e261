//! The service that passes OpenCL calls to this machine's own driver.
//!
//! One thread reads the client's messages and enqueues them. Whatever may block runs elsewhere: questions, downloads,
//! links to other nodes, and the wait for commands that do not end at once.

mod colour;
mod context;
mod device;
mod enqueue;
mod headers;
mod kernel;
mod ledger;
mod memory;
mod native;
mod objects;
mod peers;
mod printed;
mod program;
mod queue;
mod service;
mod streams;
mod table;

use std::time::{Duration, Instant};

use kernway_calls::Native;
use kernway_link::{Incoming, Receiver, Sender};

use crate::Worker;
use crate::system::OPENCL_LIBRARY as LOADER;
use service::Service;

/// Short commands end sooner than another thread would wake, so this one watches them for a while.
const WATCH_TIME: Duration = Duration::from_micros(150);
/// While messages keep coming, commands are started and reported after every so many.
const MESSAGES_IN_A_ROW: u32 = 256;

/// Logs a warning if `filter` leaves no platform. It loads the drivers, so only a worker may call it.
pub fn check_platform_filter(filter: &str) {
    if let Ok(cl) = Native::open(LOADER.as_ref()) {
        device::Devices::find(Box::leak(Box::new(cl)), Some(filter));
    }
}

/// Serves one client until its link closes. The process ends when this returns.
pub fn serve(sender: Sender, mut receiver: Receiver, worker: &Worker) -> crate::Outcome {
    let cl = Native::open(LOADER.as_ref())
        .map_err(|_| format!("it has no {LOADER}; install ocl-icd-libopencl1 and an OpenCL driver there"))?;
    let service = Service::start(Box::leak(Box::new(cl)), sender, worker.clone())?;
    let (mut wait, mut in_a_row, mut idle_since) = (None, 0, None);
    while let Ok(incoming) = receiver.next(wait) {
        wait = Some(Duration::ZERO);
        match incoming {
            Some(Incoming::Message(bytes)) => service.handle(kernway_wire::decode(bytes)?),
            Some(Incoming::Chunk(chunk)) => service.uploads.take(service, chunk)?,
            None => {
                in_a_row = 0;
                if !service.ledger.sweep() {
                    wait = None;
                } else if idle_since.get_or_insert_with(Instant::now).elapsed() < WATCH_TIME {
                    std::thread::yield_now();
                } else {
                    service.ledger.hand_over();
                    wait = None;
                }
                continue;
            }
        }
        (in_a_row, idle_since) = ((in_a_row + 1) % MESSAGES_IN_A_ROW, None);
        if in_a_row == 0 {
            service.ledger.sweep();
        }
    }
    Ok(())
}
