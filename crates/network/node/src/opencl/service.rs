//! One client's objects, and what each of its requests does with them.

use std::sync::{Arc, mpsc};
use std::{io, thread};

use kernway_calls::*;
use kernway_link::Sender;
use kernway_wire::opencl::commands::{Action, Command, INLINE_BYTES, Span};
use kernway_wire::opencl::{Id, Report, Request};

use super::ledger::{Ledger, Pending, Sequel};
use super::memory::{Memory, Region};
use super::native::Result;
use super::objects::Objects;
use super::peers::Peers;
use super::queue::{Event, Queue};
use super::streams::{self, Intakes, Spares};
use super::table::Table;
use crate::{Counter, Worker};

/// It lasts as long as the worker.
pub struct Service {
    pub worker: Worker,
    pub sender: Sender,
    pub ledger: &'static Ledger,
    pub uploads: Intakes,
    pub spares: Spares,
    objects: Objects,
    queues: Table<Queue>,
    memories: Table<Memory>,
    peers: Peers,
    downloads: mpsc::Sender<Job>,
}

type Job = Box<dyn FnOnce() + Send>;

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // Compilers recurse deeply, and some drivers compile on whichever thread calls them.
    const STACK_BYTES: usize = 16 << 20;
    thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(work).map(drop)
}

impl Service {
    pub fn start(cl: &'static Native, sender: Sender, worker: Worker) -> io::Result<&'static Service> {
        let (settings, errors) = (worker.settings(), sender.clone());
        let on_error = move |context, message| {
            let _ = errors.post(&Report::ContextError { context, message });
            errors.flush_soon();
        };
        let (downloads, jobs) = mpsc::channel::<Job>();
        spawn("downloads", move || jobs.into_iter().for_each(|job| job()))?;
        Ok(Box::leak(Box::new(Service {
            ledger: Ledger::start(sender.clone(), settings.force_flush)?,
            objects: Objects::new(cl, settings.platform.clone(), settings.cache_folder.clone(), on_error),
            uploads: Intakes::default(),
            spares: Spares::default(),
            queues: Table::new(CL_INVALID_COMMAND_QUEUE),
            memories: Table::new(CL_INVALID_MEM_OBJECT),
            peers: Peers::default(),
            downloads,
            sender,
            worker,
        })))
    }

    pub fn handle(&'static self, request: Request) {
        let objects = &self.objects;
        match request {
            Request::Notice(notice) => objects.notice(notice),
            Request::Question { id, question } => {
                let answer = move |answer| self.sender.send(&Report::Answer { id, answer });
                // An answer past the link's limit cannot be sent, but its failure can.
                let work = move || drop(answer(objects.answer(question)).or_else(|_| answer(Err(CL_OUT_OF_RESOURCES))));
                if spawn("question", work).is_err() {
                    let _ = answer(Err(CL_OUT_OF_RESOURCES));
                }
            }
            Request::CreateQueue { id, context, device, out_of_order, profiling } => {
                let make = || Queue::new(objects.context(context)?, &*objects.device(device)?, out_of_order, profiling);
                self.queues.add_outcome(id, make());
            }
            Request::ReleaseQueue(id) => self.queues.remove(id),
            Request::CreateMemory { id, context, flags, shape } => {
                let make = || Memory::new(objects.context(context)?, flags, shape, &self.worker, |id| self.memory(id));
                self.memories.add_outcome(id, make());
            }
            Request::ReleaseMemory(id) => self.memories.remove(id),
            Request::Command(command) => self.command(command),
            Request::ExpectPeer { ticket } => Peers::expect(self, ticket),
            Request::ConnectPeer { id, address, ticket } => self.peers.connect(self, id, address, ticket),
        }
    }

    pub fn queue(&self, id: Id) -> Result<Arc<Queue>> {
        self.queues.get(id)
    }

    fn memory(&self, id: Id) -> Result<Arc<Memory>> {
        self.memories.get(id)
    }

    pub fn region(&self, span: Span) -> Result<Region> {
        Region::new(self.memory(span.memory)?, span.part)
    }

    fn command(&'static self, Command { id, queue, after, action }: Command) {
        self.worker.count(Counter::Commands, 1);
        let queue = self.queue(queue);
        match action {
            Action::Upload(span) => self.uploads.expect(id, span.part.packed_bytes(), queue, self.region(span)),
            Action::Fetch { span, peer, pull } => self.peers.fetch(self, id, peer, pull, queue, self.region(span)),
            action => {
                let queue = match queue {
                    Ok(queue) => queue,
                    Err(code) => return self.ledger.report(id, Err(code)),
                };
                let mut sequel = Sequel::Report(Vec::new());
                let waits = self.ledger.events(&after);
                let event = waits.and_then(|waits| self.enqueue(id, &queue, action, &waits, &mut sequel));
                self.ledger.add(&queue, Pending { id, event, after, sequel });
            }
        }
    }

    fn enqueue(
        &'static self,
        id: Id,
        queue: &Arc<Queue>,
        action: Action,
        waits: &[Event],
        sequel: &mut Sequel,
    ) -> Result<Option<Event>> {
        let event = match action {
            Action::Marker => queue.marker(waits),
            Action::Launch { kernel, arguments, grid } => {
                *sequel = Sequel::ReportPrinted;
                let memory = |id| Ok(self.memory(id)?.raw.0);
                let kernel = self.objects.kernel(kernel)?;
                kernel.launch(&arguments, &self.objects, memory, |kernel| queue.launch(kernel, &grid, waits))?
            }
            Action::Copy { from, to } => queue.copy(&self.region(from)?, &self.region(to)?, waits),
            Action::Fill { span, pattern } => {
                let (event, bytes) = queue.fill(&self.region(span)?, &pattern, waits)?;
                *sequel = Sequel::Report(bytes);
                Ok(event)
            }
            Action::Migrate { memories } => {
                queue.migrate(&memories.into_iter().map(|id| self.memory(id)).collect::<Result<Vec<_>>>()?, waits)
            }
            Action::Write { span, bytes } => {
                let (event, bytes) = queue.write(&self.region(span)?, bytes.into_vec(), waits)?;
                *sequel = Sequel::Report(bytes);
                Ok(event)
            }
            Action::Read(span) if span.part.packed_bytes() <= INLINE_BYTES => {
                let (event, bytes) = queue.read(&self.region(span)?, Vec::new(), waits)?;
                *sequel = Sequel::ReportBytes(bytes);
                Ok(event)
            }
            Action::Download(span) => {
                let (queue, region) = (queue.clone(), self.region(span)?);
                let job = move || self.ledger.report(id, streams::give(self, &self.sender, id, &queue, &region));
                *sequel = Sequel::Begin(Box::new(move || drop(self.downloads.send(Box::new(job)))));
                return Ok(None);
            }
            Action::Read(_) | Action::Upload(_) | Action::Fetch { .. } => Err(CL_INVALID_VALUE),
        };
        event.map(Some)
    }
}
