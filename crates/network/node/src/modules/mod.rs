//! The service that runs compiled modules.
//!
//! A lone call is carried out on the thread that read it, which saves a hand-over. Overlapped calls go to a second
//! thread in order, so that the next one's inputs arrive while this one runs.

mod arrival;
mod cache;
mod holdings;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread;

use kernway_device::ErrorClass;
use kernway_link::{Incoming, Receiver, Sender};
use kernway_wire::modules::{Failure, MAX_CALLS_IN_FLIGHT, Reply, ToNode};

use self::arrival::Call;
use self::holdings::{Holdings, Response};
use crate::{Outcome, Worker};

/// Serves one client until its link closes. The process ends when this returns.
pub fn serve(sender: Sender, mut receiver: Receiver, worker: &Worker) -> Outcome {
    let holdings = Arc::new(Holdings::new(worker));
    let (queue, queued) = mpsc::sync_channel(MAX_CALLS_IN_FLIGHT);
    let (their_holdings, their_sender) = (holdings.clone(), sender.clone());
    let runner = move || queued.into_iter().try_for_each(|call| answer(call, &their_holdings, &their_sender));
    thread::Builder::new().name("runner".into()).spawn(runner)?;

    let mut arriving: HashMap<u64, Call> = HashMap::new();
    loop {
        // The end of the link is how every client leaves.
        let Ok(incoming) = receiver.next(None).inspect_err(|end| tracing::debug!("{end}")) else { return Ok(()) };
        let (number, progress) = match incoming {
            None => continue,
            Some(Incoming::Message(bytes)) => match kernway_wire::decode(bytes)? {
                ToNode::Call { number, overlapped, request } => {
                    (number, Call::begin(number, overlapped, request, &holdings))
                }
                ToNode::Release(handle) => {
                    holdings.release(handle);
                    continue;
                }
            },
            Some(Incoming::Chunk(chunk)) => {
                // The rest of a call that has been refused is passed over.
                let Some(mut call) = arriving.remove(&chunk.stream) else { continue };
                let number = chunk.stream;
                match call.next_bytes(chunk.len) {
                    Ok(place) => (number, chunk.read_into(place).map(|()| Ok(call))?),
                    Err(failure) => (number, Err(failure)),
                }
            }
        };
        match progress {
            Err(failure) => reply(number, Err(failure), &sender)?,
            Ok(call) if !call.is_complete() => drop(arriving.insert(number, call)),
            Ok(call) if call.overlapped => queue.send(call).map_err(|_| "the link closed during a reply")?,
            Ok(call) => answer(call, &holdings, &sender)?,
        }
    }
}

fn answer(call: Call, holdings: &Holdings, sender: &Sender) -> Outcome {
    let (number, (request, cargo)) = (call.number, call.into_parts());
    let result = catch_unwind(AssertUnwindSafe(|| holdings.carry_out(request, cargo)));
    let panicked = || Failure::new(ErrorClass::Internal, "the node's worker panicked; see its log, and report this");
    reply(number, result.unwrap_or_else(|_| Err(panicked())), sender)
}

fn reply(number: u64, result: Result<Response, Failure>, sender: &Sender) -> Outcome {
    let Response { answer, tensors, source } = match result {
        Ok(response) => response,
        Err(failure) => return Ok(sender.send(&Reply { number, result: Err(failure) })?),
    };
    sender.post(&Reply { number, result: Ok(answer) })?;
    for (offset, bytes) in kernway_wire::modules::end_to_end(tensors.iter().map(|tensor| tensor.bytes())) {
        sender.stream(number, offset, bytes)?;
    }
    sender.flush()?;
    if let Some(session) = source {
        session.spare_outputs.put(tensors);
    }
    Ok(())
}
