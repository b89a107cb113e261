//! The thread that calls the program back. No lock is held there, so a callback may make any call.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, Once};
use std::time::Duration;

use super::{lock, spawn};

type Callback = Box<dyn FnOnce() + Send>;

static WAITING: Mutex<VecDeque<(Callback, Expected)>> = Mutex::new(VecDeque::new());
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);
static POSTED: Condvar = Condvar::new();
static IDLE: Condvar = Condvar::new();

thread_local!(static IS_CALLBACK_THREAD: Cell<bool> = const { Cell::new(false) });

/// Runs `callback` after all those posted before it.
pub fn run(callback: impl FnOnce() + Send + 'static) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| spawn("callbacks", serve));
    lock(&WAITING).push_back((Box::new(callback), Expected::new()));
    POSTED.notify_one();
}

/// Stands for a callback that is about to be posted or has not ended, so that [`settle`] waits for it.
pub(super) struct Expected(());

impl Expected {
    pub fn new() -> Expected {
        UNFINISHED.fetch_add(1, Ordering::SeqCst);
        Expected(())
    }
}

impl Drop for Expected {
    fn drop(&mut self) {
        if UNFINISHED.fetch_sub(1, Ordering::SeqCst) == 1 {
            let _ordered_with_settle = lock(&WAITING);
            IDLE.notify_all();
        }
    }
}

/// Gives posted callbacks a moment to end. Many programs count on that when a blocking call returns, though OpenCL does
/// not promise it. The wait is bounded because a callback may need a lock that the caller holds.
pub fn settle() {
    const FULL_PATIENCE_US: u64 = 20_000;
    static PATIENCE_US: AtomicU64 = AtomicU64::new(FULL_PATIENCE_US);
    let busy = || UNFINISHED.load(Ordering::SeqCst) > 0;
    if busy() && !IS_CALLBACK_THREAD.get() {
        let patience = PATIENCE_US.load(Ordering::Relaxed);
        let waited = IDLE.wait_timeout_while(lock(&WAITING), Duration::from_micros(patience), |_| busy());
        // A program whose callbacks are always slow or blocked soon stops paying for this.
        let was_in_vain = waited.is_ok_and(|(_, wait)| wait.timed_out());
        PATIENCE_US.store(if was_in_vain { (patience / 2).max(100) } else { FULL_PATIENCE_US }, Ordering::Relaxed);
    }
}

fn serve() {
    IS_CALLBACK_THREAD.set(true);
    while let Ok(mut waiting) = POSTED.wait_while(lock(&WAITING), |waiting| waiting.is_empty()) {
        let callback = waiting.pop_front();
        drop(waiting);
        if let Some((callback, _expected)) = callback {
            drop(catch_unwind(AssertUnwindSafe(callback)));
        }
    }
}
