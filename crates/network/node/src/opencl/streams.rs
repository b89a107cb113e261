//! Large transfers. They go straight between the socket and a mapping where the device shares the host's memory.
//! Elsewhere they go in pieces through buffers that are used again, so the bus and the socket work at the same time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use kernway_calls::*;
use kernway_link::{Chunk, Sender};
use kernway_wire::Error::Malformed;
use kernway_wire::opencl::Id;
use kernway_wire::opencl::commands::INLINE_BYTES;

use super::enqueue::Mapping;
use super::ledger::{Pending, Sequel, Times};
use super::memory::Region;
use super::native::{Result, lock};
use super::queue::{Event, Queue};
use super::service::Service;

const PIECE_BYTES: usize = 2 << 20;
const MOST_SPARES: usize = 8;
/// A device that is busy with other work may not map for a long time, and the link must be read meanwhile.
const MAPPING_TIME: Duration = Duration::from_millis(2);

/// Buffers whose pages are there already.
#[derive(Default)]
pub struct Spares(Mutex<Vec<Vec<u8>>>);

impl Spares {
    fn take(&self, size: usize) -> Vec<u8> {
        let mut bytes = lock(&self.0).pop().unwrap_or_default();
        bytes.resize(size, 0);
        bytes
    }

    fn keep(&self, bytes: Vec<u8>) {
        let mut spares = lock(&self.0);
        if spares.len() < MOST_SPARES && bytes.capacity() <= 2 * PIECE_BYTES {
            spares.push(bytes);
        }
    }
}

/// Sends a region as the stream `id`. It blocks, so it is for threads that do nothing else.
pub fn give(service: &Service, sender: &Sender, id: Id, queue: &Queue, region: &Region) -> Result<Times> {
    let send = |start: usize, bytes: &[u8]| sender.stream(id, start as u64, bytes).map_err(|_| CL_OUT_OF_RESOURCES);
    let times = |event: &Event| queue.profiles.then(|| event.times()).flatten();
    if let Some(mut mapping) = (region.size() > INLINE_BYTES).then(|| queue.map(region, false)).flatten() {
        let sent = mapping.event.wait().and_then(|()| send(0, mapping.bytes().ok_or(CL_MAP_FAILURE)?));
        let times = times(&mapping.event);
        return queue.unmap(mapping)?.wait().and(sent).map(|()| times);
    }
    let read = |start| {
        let piece = region.piece(start, PIECE_BYTES);
        queue.read(&piece, service.spares.take(piece.size()), &[]).inspect(|_| queue.flush())
    };
    let (mut start, mut next, mut first_times) = (0, Some(read(0)), None);
    let mut sent = Ok(());
    while let Some((event, bytes)) = next.take().transpose()? {
        sent = event.wait().and(sent);
        let end = start + bytes.len();
        next = (sent.is_ok() && end < region.size()).then(|| read(end));
        first_times = first_times.or_else(|| times(&event));
        sent = sent.and_then(|()| send(start, &bytes));
        service.spares.keep(bytes);
        start = end;
    }
    sent.map(|()| first_times)
}

/// The streams that one link is expected to bring.
#[derive(Default)]
pub struct Intakes(Mutex<HashMap<Id, Intake>>);

struct Intake {
    size: usize,
    received: usize,
    /// After a failure the rest of the stream is dropped.
    target: Result<Target>,
}

struct Target {
    queue: Arc<Queue>,
    region: Region,
    mapping: Option<Mapping>,
    /// The piece being gathered, and where it starts.
    piece: Vec<u8>,
    start: usize,
    /// The last native command, which the next waits for.
    last: Option<Event>,
}

impl Intakes {
    pub fn expect(&self, id: Id, size: usize, queue: Result<Arc<Queue>>, region: Result<Region>) {
        let target =
            |queue| Ok(Target { queue, region: region?, mapping: None, piece: Vec::new(), start: 0, last: None });
        lock(&self.0).insert(id, Intake { size, received: 0, target: queue.and_then(target) });
    }

    /// The chunks of a stream come in order.
    pub fn take(&self, service: &'static Service, chunk: Chunk<'_>) -> kernway_link::Result<()> {
        let (id, len) = (chunk.stream, chunk.len);
        let mut intake = lock(&self.0).remove(&id).ok_or(Malformed("a stream that was not announced"))?;
        let is_next = chunk.offset == intake.received as u64 && len <= intake.size - intake.received;
        let taken = match &mut intake.target {
            _ if !is_next => Err(Malformed("a chunk out of its place").into()),
            Ok(target) => target.take(service, id, chunk),
            Err(_) => chunk.read_into(&mut vec![0; len]).map(Ok),
        };
        match taken {
            Ok(Ok(())) => intake.received += len,
            Ok(Err(code)) => (intake.received, intake.target) = (intake.received + len, Err(code)),
            Err(_) => {}
        }
        match intake.target {
            _ if intake.received < intake.size => drop(lock(&self.0).insert(id, intake)),
            Ok(target) => target.finish(service, id),
            Err(code) => service.ledger.report(id, Err(code)),
        }
        taken.map(drop)
    }

    /// Fails one stream that has not come whole, or all of them.
    pub fn abandon(&self, service: &Service, only: Option<Id>, code: cl_int) {
        let abandoned: Vec<_> = lock(&self.0).extract_if(|&id, _| only.is_none_or(|only| only == id)).collect();
        for (id, intake) in abandoned {
            // Nothing of this attempt may land after the client has tried another way.
            if let Ok(Target { queue, mapping, last, .. }) = intake.target {
                let _ = mapping.and_then(|mapping| queue.unmap(mapping).ok()).or(last).map(|event| event.wait());
            }
            service.ledger.report(id, Err(code));
        }
    }
}

impl Target {
    /// The outer error is the link's, the inner the driver's.
    fn take(&mut self, service: &'static Service, id: Id, chunk: Chunk<'_>) -> kernway_link::Result<Result<()>> {
        let (offset, len) = (chunk.offset as usize, chunk.len);
        if offset == 0 && self.region.size() > INLINE_BYTES {
            self.try_mapping();
        }
        if let Some(bytes) = self.mapping.as_mut().and_then(Mapping::bytes) {
            return chunk.read_into_stream(bytes).map(Ok);
        }
        let mut written = Ok(());
        if offset + len > self.start + self.piece.len() {
            if offset > self.start {
                written = self.write_piece(service, id, offset);
            }
            self.piece = service.spares.take(self.region.piece(offset, PIECE_BYTES.max(len)).size());
        }
        chunk.read_into(&mut self.piece[offset - self.start..][..len])?;
        Ok(written)
    }

    fn try_mapping(&mut self) {
        let Some(mut mapping) = self.queue.map(&self.region, true) else { return };
        self.queue.flush();
        let began = Instant::now();
        while mapping.event.outcome().is_none() && began.elapsed() < MAPPING_TIME {
            std::thread::yield_now();
        }
        if mapping.bytes().is_some() {
            self.mapping = Some(mapping);
        } else {
            self.last = self.queue.unmap(mapping).ok();
        }
    }

    /// Writes what has been gathered, which ends at `end`.
    fn write(&mut self, end: usize) -> Result<(Event, Vec<u8>)> {
        let (start, mut bytes) = (std::mem::replace(&mut self.start, end), std::mem::take(&mut self.piece));
        bytes.truncate(end - start);
        self.queue.write(&self.region.piece(start, end - start), bytes, self.last.as_slice())
    }

    fn write_piece(&mut self, service: &'static Service, id: Id, end: usize) -> Result<()> {
        let (event, bytes) = self.write(end)?;
        self.last = Some(event.clone());
        let sequel = Sequel::Recycle(Box::new(|| service.spares.keep(bytes)));
        service.ledger.add(&self.queue, Pending { id, event: Ok(Some(event)), after: Vec::new(), sequel });
        service.ledger.sweep();
        Ok(())
    }

    fn finish(mut self, service: &Service, id: Id) {
        let (event, bytes) = match self.mapping.take() {
            Some(mapping) => (self.queue.unmap(mapping), Vec::new()),
            None => self
                .write(self.region.size())
                .map_or_else(|code| (Err(code), Vec::new()), |(event, bytes)| (Ok(event), bytes)),
        };
        let pending = Pending { id, event: event.map(Some), after: Vec::new(), sequel: Sequel::Report(bytes) };
        service.ledger.add(&self.queue, pending);
    }
}
