//! Reads a client's link on whichever thread waits for it, so that a reply costs no change of thread.
//!
//! A background thread reads while nobody waits. A node can therefore always send, and never deadlocks with us.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use crate::{Error, Incoming, Receiver, Result, Sender, Waker, lock, wait};

/// After so long with no waiter, the background thread takes over.
const QUIET_TIME: Duration = Duration::from_millis(1);

/// Runs on one thread at a time. It must not block on sending, nor wait on a [`Pump`].
pub trait Handler: Send + 'static {
    /// An error ends the link.
    fn receive(&mut self, incoming: Incoming<'_>) -> Result<()>;

    /// The last call. No waiter sees the error before it has returned.
    fn lost(&mut self, error: &Error);
}

/// Dropping it closes the link.
pub struct Pump(Arc<Shared>);

struct Shared {
    sender: Sender,
    waker: Waker,
    state: Mutex<State>,
    changed: Condvar,
    waiters_left: Condvar,
}

struct Reader {
    receiver: Receiver,
    handler: Box<dyn Handler>,
}

#[derive(Default)]
struct State {
    /// `None` while a thread is reading.
    reader: Option<Box<Reader>>,
    lost: Option<Error>,
    /// Counts all that may have met a waiter's condition.
    changes: u64,
    waits_begun: u64,
    waiters: usize,
    sleepers: usize,
    background: Background,
    is_hurried: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Background {
    #[default]
    Resting,
    Reading,
    /// Until the last waiter has left.
    Parked,
}

impl Pump {
    pub fn start(receiver: Receiver, handler: impl Handler) -> Result<Pump> {
        let (sender, waker) = (receiver.sender().clone(), receiver.waker());
        let reader = Some(Box::new(Reader { receiver, handler: Box::new(handler) }));
        let state = Mutex::new(State { reader, ..State::default() });
        let shared = Arc::new(Shared { sender, waker, state, changed: Condvar::new(), waiters_left: Condvar::new() });
        let pump = Pump(shared.clone());
        let started = thread::Builder::new().name("kernway-pump".into()).spawn(move || shared.read_in_background());
        started.map_err(|cause| pump.0.sender.link().end(format!("cannot start a thread: {cause}")))?;
        Ok(pump)
    }

    /// Handles what arrives until `is_done`, which runs under none of the pump's locks. Flush first.
    pub fn wait_until(&self, is_done: impl FnMut() -> bool) -> Result<()> {
        self.watch_until(None, is_done)
    }

    /// Like [`Pump::wait_until`], but also looks once in each `period`, for a condition that nothing announces.
    pub fn watch_until(&self, period: Option<Duration>, mut is_done: impl FnMut() -> bool) -> Result<()> {
        if is_done() {
            return Ok(());
        }
        let shared = &*self.0;
        let mut state = lock(&shared.state);
        state.waits_begun += 1;
        state.waiters += 1;
        if state.background == Background::Reading {
            state.background = Background::Resting;
            shared.waker.wake();
        }
        let result = loop {
            let (seen, lost) = (state.changes, state.lost.clone());
            drop(state);
            let is_done = is_done();
            state = lock(&shared.state);
            match lost {
                _ if is_done => break Ok(()),
                Some(error) => break Err(error),
                None if state.changes != seen => {}
                None if state.reader.is_some() => state = shared.read(state, period).0,
                None => {
                    state.sleepers += 1;
                    state = match period {
                        Some(period) => {
                            shared.changed.wait_timeout(state, period).unwrap_or_else(PoisonError::into_inner).0
                        }
                        None => wait(&shared.changed, state),
                    };
                    state.sleepers -= 1;
                }
            }
        };
        state.waiters -= 1;
        if state.waiters == 0 && state.background == Background::Parked {
            shared.waiters_left.notify_one();
        }
        result
    }

    /// Handles what has arrived, unless another thread is doing so.
    pub fn poll(&self) {
        let mut step = (lock(&self.0.state), true);
        while step.1 {
            step = self.0.read(step.0, Some(Duration::ZERO));
        }
    }

    /// Has the background thread read now, for a caller that is about to wait on another link.
    pub fn hurry(&self) {
        let mut state = lock(&self.0.state);
        if state.background != Background::Reading && state.waiters == 0 {
            state.is_hurried = true;
            self.0.waiters_left.notify_one();
        }
    }

    /// Has every waiter look at its condition again. A handler need not call it.
    pub fn wake(&self) {
        let mut state = lock(&self.0.state);
        self.0.announce(&mut state);
        if state.waiters > 0 && state.reader.is_none() {
            self.0.waker.wake();
        }
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.0.sender.close();
    }
}

impl Shared {
    /// Handles one frame, if the reader is free, and says whether there was one.
    fn read<'a>(&'a self, mut state: MutexGuard<'a, State>, wait: Option<Duration>) -> (MutexGuard<'a, State>, bool) {
        let Some(mut reader) = state.reader.take() else { return (state, false) };
        drop(state);
        let Reader { receiver, handler } = &mut *reader;
        let handle = || receiver.next(wait)?.map_or(Ok(false), |incoming| handler.receive(incoming).map(|()| true));
        // Were the reader lost in a panic, every other waiter would hang.
        let handled = catch_unwind(AssertUnwindSafe(handle))
            .unwrap_or_else(|_| Err(self.sender.link().end("an internal error; please report it".into())))
            .map_err(|error| receiver.breach(error));
        if let Err(error) = &handled {
            let _ = catch_unwind(AssertUnwindSafe(|| handler.lost(error)));
        }
        // A handler that is done with is dropped outside the lock.
        let reader = handled.is_ok().then_some(reader);
        let mut state = lock(&self.state);
        (state.reader, state.lost) = (reader, handled.as_ref().err().cloned());
        self.announce(&mut state);
        (state, handled.unwrap_or(false))
    }

    fn announce(&self, state: &mut State) {
        state.changes += 1;
        if state.sleepers > 0 {
            self.changed.notify_all();
        }
    }

    fn read_in_background(&self) {
        let mut state = lock(&self.state);
        while state.lost.is_none() {
            let seen = state.waits_begun;
            state.background = Background::Resting;
            state = self.waiters_left.wait_timeout(state, QUIET_TIME).unwrap_or_else(PoisonError::into_inner).0;
            let seen = if std::mem::take(&mut state.is_hurried) { state.waits_begun } else { seen };
            while state.waits_begun == seen && state.waiters == 0 && state.reader.is_some() {
                state.background = Background::Reading;
                state = self.read(state, None).0;
            }
            if state.waits_begun == seen && state.waiters > 0 {
                state.background = Background::Parked;
                state = wait(&self.waiters_left, state);
            }
        }
    }
}
