//! Matches what a node sends to the calls that wait for it.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Mutex};

use kernway_base::Tensor;
use kernway_link::{Handler, Incoming};
use kernway_wire::modules::{Answer, Inflow, MAX_CALLS_IN_FLIGHT, Reply};

use crate::{Result, lock};

/// An answer, with the tensors that followed it.
pub(crate) type Response = (Answer, Vec<Tensor>);

/// The calls of one connection.
#[derive(Default)]
pub(crate) struct Calls {
    next_number: u64,
    in_flight: usize,
    /// A call whose caller has gone has no entry.
    slots: HashMap<u64, Slot>,
}

enum Slot {
    Waiting { spare: Vec<Tensor> },
    Answered(Result<Response>),
}

impl Calls {
    /// The new call's number, and whether others are in flight. `None` if too many are.
    pub fn begin(&mut self, spare: &mut Vec<Tensor>) -> Option<(u64, bool)> {
        (self.in_flight < MAX_CALLS_IN_FLIGHT).then(|| {
            self.in_flight += 1;
            self.next_number += 1;
            self.slots.insert(self.next_number, Slot::Waiting { spare: mem::take(spare) });
            (self.next_number, self.in_flight > 1)
        })
    }

    pub fn is_answered(&self, number: u64) -> bool {
        matches!(self.slots.get(&number), Some(Slot::Answered(_)))
    }

    /// Forgets the call, and gives its answer if that has come.
    pub fn remove(&mut self, number: u64) -> Option<Result<Response>> {
        match self.slots.remove(&number)? {
            Slot::Answered(result) => Some(result),
            Slot::Waiting { .. } => None,
        }
    }

    pub fn end(&mut self, number: u64, result: Result<Response>) {
        self.in_flight = self.in_flight.saturating_sub(1);
        if let Some(slot) = self.slots.get_mut(&number) {
            *slot = Slot::Answered(result);
        }
    }

    fn take_spare(&mut self, number: u64) -> Vec<Tensor> {
        match self.slots.get_mut(&number) {
            Some(Slot::Waiting { spare }) => mem::take(spare),
            _ => Vec::new(),
        }
    }
}

pub(crate) struct Inbox {
    calls: Arc<Mutex<Calls>>,
    /// Kept outside the lock, which must not be held while the socket is read.
    arriving: HashMap<u64, (Answer, Inflow)>,
}

impl Inbox {
    pub fn new(calls: Arc<Mutex<Calls>>) -> Inbox {
        Inbox { calls, arriving: HashMap::new() }
    }

    fn make_room(&self, number: u64, answer: Answer) -> Result<(Answer, Inflow)> {
        let types = if let Answer::Tensors(types) = &answer { &types[..] } else { &[] };
        let spare = lock(&self.calls).take_spare(number);
        let inflow = Inflow::new(types.iter(), spare)?;
        Ok((answer, inflow))
    }
}

impl Handler for Inbox {
    fn receive(&mut self, incoming: Incoming<'_>) -> kernway_link::Result<()> {
        let (number, progress) = match incoming {
            Incoming::Message(bytes) => {
                let Reply { number, result } = kernway_wire::decode(bytes)?;
                (number, result.and_then(|answer| self.make_room(number, answer)))
            }
            Incoming::Chunk(chunk) => {
                // Tensors that there was no room for are passed over.
                let Some((answer, mut inflow)) = self.arriving.remove(&chunk.stream) else { return Ok(()) };
                let (number, place) = (chunk.stream, inflow.next_bytes(chunk.len));
                chunk.read_into(place.ok_or(kernway_wire::Error::Malformed("a chunk past its tensor's end"))?)?;
                (number, Ok((answer, inflow)))
            }
        };
        match progress {
            Ok(partial) if !partial.1.is_full() => drop(self.arriving.insert(number, partial)),
            ended => lock(&self.calls).end(number, ended.map(|(answer, inflow)| (answer, inflow.into_tensors()))),
        }
        Ok(())
    }

    /// Each waiter gets the error from the pump.
    fn lost(&mut self, _: &kernway_link::Error) {}
}
