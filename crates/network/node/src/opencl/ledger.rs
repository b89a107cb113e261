//! The commands that the driver holds, and the reports of their ends.
//!
//! Ends are found by asking: waiting would take a thread for each queue and makes some drivers spin, and some call back
//! late. A callback only cuts short the pause between two looks.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use kernway_calls::*;
use kernway_link::Sender;
use kernway_wire::opencl::commands::{Completion, PEER_LOST};
use kernway_wire::opencl::{Id, Report};

use super::native::{Result, lock};
use super::printed::Printed;
use super::queue::{Event, Queue};
use super::service::spawn;

/// The pause between looks grows with the wait, which keeps a report's delay a small part of the command's time.
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
/// In a queue that is out of order, a look goes past at most so many commands that have not ended.
const MOST_PASSED_OVER: usize = 256;
/// A client names a failed command only until it has heard of the failure, and has half this many on their way at most.
const FAILURES_KEPT: usize = 1 << 17;

pub type Times = Option<[u64; 3]>;

pub struct Ledger {
    sender: Sender,
    flushes_each: bool,
    state: Mutex<State>,
    /// Wakes the thread that looks when no other does.
    ring: Box<dyn Fn() + Send + Sync>,
}

pub struct Pending {
    pub id: Id,
    /// None if the command only waits for its turn.
    pub event: Result<Option<Event>>,
    /// It is reported after these, so that the client has what they read.
    pub after: Vec<Id>,
    pub sequel: Sequel,
}

/// What follows a command's end. Any bytes are those that the driver uses until then.
pub enum Sequel {
    Report(Vec<u8>),
    ReportBytes(Vec<u8>),
    ReportPrinted,
    /// Reports in its own time.
    Begin(Box<dyn FnOnce() + Send>),
    /// For a piece of a command.
    Recycle(Box<dyn FnOnce() + Send>),
}

struct State {
    lanes: Vec<Lane>,
    book: Book,
}

struct Book {
    /// The commands that have not been reported.
    open: HashMap<Id, Option<Event>>,
    /// A command that waits for one of these may be on its way already.
    failed: Failures,
    printed: Printed,
}

/// The latest commands that failed.
#[derive(Default)]
struct Failures {
    ids: HashSet<Id>,
    oldest_first: VecDeque<Id>,
}

impl Failures {
    fn insert(&mut self, id: Id) {
        if self.ids.insert(id) {
            self.oldest_first.push_back(id);
        }
        if self.ids.len() > FAILURES_KEPT
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.ids.remove(&oldest);
        }
    }

    fn contains(&self, id: &Id) -> bool {
        self.ids.contains(id)
    }
}

/// A queue that holds commands.
struct Lane {
    queue: Arc<Queue>,
    pending: VecDeque<Pending>,
    is_flushed: bool,
    has_callback: bool,
}

impl Ledger {
    pub fn start(sender: Sender, flushes_each: bool) -> io::Result<&'static Ledger> {
        let book = Book { open: HashMap::new(), failed: Failures::default(), printed: Printed::capture()? };
        let (bell, rings) = mpsc::sync_channel(1);
        let ring = Box::new(move || _ = bell.try_send(()));
        let state = Mutex::new(State { lanes: Vec::new(), book });
        let ledger: &Ledger = Box::leak(Box::new(Ledger { sender, flushes_each, state, ring }));
        spawn("completions", move || {
            while rings.recv().is_ok() {
                let mut pause = FIRST_PAUSE;
                while ledger.sweep() {
                    let has_rung = rings.recv_timeout(pause).is_ok();
                    pause = if has_rung { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 5 / 4) };
                }
            }
        })?;
        Ok(ledger)
    }

    /// The native events of those commands that have not ended.
    pub fn events(&self, commands: &[Id]) -> Result<Vec<Event>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let book = &lock(&self.state).book;
        if commands.iter().any(|id| book.failed.contains(id)) {
            return Err(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
        }
        Ok(commands.iter().filter_map(|id| book.open.get(id)?.clone()).collect())
    }

    pub fn add(&self, queue: &Arc<Queue>, pending: Pending) {
        if self.flushes_each {
            queue.flush();
        }
        let State { lanes, book } = &mut *lock(&self.state);
        match (&pending.event, &pending.sequel) {
            (_, Sequel::Recycle(_)) => {}
            (Ok(event), _) => drop(book.open.insert(pending.id, event.clone())),
            (Err(_), _) => book.failed.insert(pending.id),
        }
        let index = lanes.iter().position(|lane| Arc::ptr_eq(&lane.queue, queue)).unwrap_or_else(|| {
            lanes.push(Lane { queue: queue.clone(), pending: VecDeque::new(), is_flushed: true, has_callback: false });
            lanes.len() - 1
        });
        let lane = &mut lanes[index];
        lane.pending.push_back(pending);
        (lane.is_flushed, lane.has_callback) = (self.flushes_each, false);
    }

    /// Reports a command that the driver does not hold.
    pub fn report(&self, id: Id, outcome: Result<Times>) {
        // The client tries a move whose link broke again, under the same name.
        if outcome.is_err_and(|code| code != PEER_LOST) {
            lock(&self.state).book.failed.insert(id);
        }
        let _ = self.sender.send(&completed(id, outcome, Vec::new()));
    }

    /// Starts what has been enqueued, reports what has ended, and says whether anything is left.
    pub fn sweep(&self) -> bool {
        let mut state = lock(&self.state);
        let State { lanes, book } = &mut *state;
        for lane in lanes.iter_mut().filter(|lane| !lane.is_flushed) {
            lane.queue.flush();
            lane.is_flushed = true;
        }
        let mut has_reported = false;
        // A command may be held up by one in a lane that comes later.
        while lanes.iter_mut().fold(false, |any, lane| lane.sweep(book, &self.sender) | any) {
            has_reported = true;
            lanes.retain(|lane| !lane.pending.is_empty());
        }
        let is_busy = !lanes.is_empty();
        drop(state);
        if has_reported {
            let _ = self.sender.flush();
        }
        is_busy
    }

    /// Leaves the sweeping to the ledger's own thread.
    pub fn hand_over(&'static self) {
        for lane in lock(&self.state).lanes.iter_mut().filter(|lane| !lane.has_callback) {
            lane.has_callback = true;
            if let Some(event) = lane.pending.iter().rev().find_map(|pending| pending.event.as_ref().ok()?.as_ref()) {
                event.on_end(&self.ring);
            }
        }
        (self.ring)();
    }
}

impl Lane {
    /// Says whether any command had ended.
    fn sweep(&mut self, book: &mut Book, sender: &Sender) -> bool {
        let most_passed_over = if self.queue.is_in_order { 0 } else { MOST_PASSED_OVER };
        let (mut ended, mut index) = (Vec::new(), 0);
        while let Some(pending) = self.pending.get(index).filter(|_| index <= most_passed_over) {
            let Some(outcome) = pending.outcome(book) else {
                index += 1;
                continue;
            };
            if !matches!(pending.sequel, Sequel::Recycle(_)) {
                book.open.remove(&pending.id);
            }
            if outcome.is_err() {
                book.failed.insert(pending.id);
            }
            ended.extend(self.pending.remove(index).map(|pending| (pending, outcome)));
        }
        if let Some((launch, _)) = ended.iter().rfind(|(pending, _)| matches!(pending.sequel, Sequel::ReportPrinted)) {
            // This returns at once, but a driver may keep what was printed until somebody waits.
            let _ = launch.event.as_ref().map(|event| event.as_ref().map(Event::wait));
            book.printed.take(|text| drop(sender.post(&Report::Printed(text.to_vec().into()))));
        }
        let has_ended = !ended.is_empty();
        for (Pending { id, event, sequel, .. }, outcome) in ended {
            let outcome = outcome.map(|()| event.ok().flatten().filter(|_| self.queue.profiles)?.times());
            match (sequel, outcome) {
                (Sequel::Recycle(then), _) | (Sequel::Begin(then), Ok(_)) => then(),
                (Sequel::ReportBytes(bytes), Ok(_)) => drop(sender.post(&completed(id, outcome, bytes))),
                (Sequel::Report(_unused), _) => drop(sender.post(&completed(id, outcome, Vec::new()))),
                _ => drop(sender.post(&completed(id, outcome, Vec::new()))),
            }
        }
        has_ended
    }
}

impl Pending {
    fn outcome(&self, book: &Book) -> Option<Result<()>> {
        if self.after.iter().any(|id| book.open.contains_key(id)) {
            return None;
        }
        let own = match &self.event {
            Ok(Some(event)) => event.outcome()?,
            Ok(None) => Ok(()),
            Err(code) => Err(*code),
        };
        let is_doomed = [self.id].iter().chain(&self.after).any(|id| book.failed.contains(id));
        Some(own.and(if is_doomed { Err(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST) } else { Ok(()) }))
    }
}

pub fn completed(id: Id, outcome: Result<Times>, bytes: Vec<u8>) -> Report {
    let (status, times) = (outcome.err().unwrap_or(CL_COMPLETE), outcome.ok().flatten());
    Report::Completed(Completion { id, status, times, bytes: bytes.into() })
}
