//! The threads that run a model's steps.
//!
//! No thread is in charge, and there is no barrier. Whoever completes a step's last task opens the next step by filling
//! every worker's share. A worker runs its own share from the front, then takes single tasks from the back of the
//! others'. Nobody ever waits for a worker that holds no task, so one that is asleep or descheduled costs only its help.
#![allow(unsafe_code)]

mod share;
#[cfg(test)]
mod tests;

use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{hint, io, mem, process, ptr};

use share::Share;

/// A longer wait than a task takes suggests that the thread waited for needs this core.
const YIELD_AFTER: Duration = Duration::from_micros(100);
/// Between runs a worker gives way much sooner: whoever gets the results may be another process on these cores.
const IDLE_YIELD_AFTER: Duration = Duration::from_micros(5);
/// Long enough to span a caller's work between two runs, since waking a thread takes tens of microseconds.
const SLEEP_AFTER: Duration = Duration::from_micros(500);
const SPINS_BETWEEN_CLOCK_READS: u32 = 64;

/// Steps that run one after another, each made of independent tasks. A panic in a shared job aborts the process.
pub(super) trait Job: Sync {
    fn steps(&self) -> usize;
    fn tasks(&self, step: usize) -> u32;
    /// No two of a job's calls with the same `worker` overlap.
    fn run_task(&self, step: usize, task: u32, worker: usize);
    /// Called after all of the step's tasks, and before any of the next step's.
    fn step_ended(&self, step: usize);
}

pub(super) struct Pool {
    shared: Arc<Shared>,
    /// Workers 1 and up.
    threads: Vec<JoinHandle<()>>,
    /// Held by the caller that is worker 0.
    turn: Mutex<()>,
    /// The one that has the workers: `fork` copies no thread but its caller.
    process: u32,
    /// Takes this pool's place in a forked process.
    successor: OnceLock<Box<Pool>>,
}

struct Shared {
    board: Padded<Board>,
    /// How many of the open step's tasks have not been reported as done.
    unfinished: Padded<AtomicU32>,
    shares: Box<[Padded<Share>]>,
}

/// What waiting workers watch, and then need first.
#[derive(Default)]
struct Board {
    /// Changes whenever there is something new to look at.
    news: AtomicU64,
    /// Points to a `&dyn Job` on the caller's stack, or is null between runs.
    job: AtomicPtr<()>,
    step: AtomicUsize,
    stopping: AtomicBool,
}

/// Two cache lines, because processors fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

impl<T> Deref for Padded<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl Pool {
    /// `threads` counts the caller.
    pub fn new(threads: usize) -> io::Result<Pool> {
        let shares = (0..threads).map(|_| Padded::default()).collect();
        let shared = Arc::new(Shared { board: Padded::default(), unfinished: Padded::default(), shares });
        let mut pool = Pool {
            shared,
            threads: Vec::new(),
            turn: Mutex::new(()),
            process: process::id(),
            successor: OnceLock::new(),
        };
        for worker in 1..threads {
            let shared = pool.shared.clone();
            pool.threads
                .push(thread::Builder::new().name(format!("kernway-{worker}")).spawn(move || shared.serve(worker))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.shares.len()
    }

    /// Runs `job` to its end. If the pool is busy or would not help, the caller does it alone.
    pub fn run(&self, job: &dyn Job) {
        if !self.threads.is_empty()
            && (0..job.steps()).any(|step| job.tasks(step) > 1)
            && let Some(pool) = self.of_this_process()
            && let Ok(_turn) = pool.turn.try_lock()
        {
            pool.run_together(job);
        } else {
            (0..job.steps()).for_each(|step| run_alone(job, step, 0));
        }
    }

    /// `None` in a forked process that cannot start threads.
    fn of_this_process(&self) -> Option<&Pool> {
        if self.process == process::id() {
            return Some(self);
        }
        if self.successor.get().is_none() {
            // If two callers race, one's pool is dropped.
            let _ = self.successor.set(Box::new(Pool::new(self.threads()).ok()?));
        }
        self.successor.get()?.of_this_process()
    }

    fn run_together(&self, job: &dyn Job) {
        let _guard = AbortOnPanic::new();
        let shared = &*self.shared;
        shared.board.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        self.wake_all();
        // SAFETY: `job` is on the board, and with the turn held and no step open nobody else can end it.
        unsafe { shared.open_from(0, 0) };
        loop {
            let seen = shared.board.news.load(Acquire);
            shared.work(0);
            if shared.board.job.load(Acquire).is_null() {
                return;
            }
            shared.await_news(seen, || false);
        }
    }

    /// Makes a system call only for a worker that is asleep.
    fn wake_all(&self) {
        self.shared.announce();
        self.threads.iter().for_each(|worker| worker.thread().unpark());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.process != process::id() {
            // These handles name no thread here, or worse, a new one at the same address.
            return mem::forget(mem::take(&mut self.threads));
        }
        self.shared.board.stopping.store(true, Relaxed);
        self.wake_all();
        for worker in self.threads.drain(..) {
            // A worker cannot end by a panic: it aborts first.
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn serve(&self, worker: usize) {
        let _guard = AbortOnPanic::new();
        loop {
            let seen = self.board.news.load(Acquire);
            if self.board.stopping.load(Relaxed) {
                return;
            }
            self.work(worker);
            self.await_news(seen, || self.board.job.load(Relaxed).is_null());
        }
    }

    /// Runs tasks until none is left to take, and opens the next step if they were the last.
    fn work(&self, worker: usize) {
        let own = std::iter::from_fn(|| self.shares[worker].take_first());
        let others = self.shares[worker + 1..].iter().chain(&self.shares[..worker]);
        let mut tasks = own.chain(others.flat_map(|share| std::iter::from_fn(|| share.take_last())));
        let Some(first) = tasks.next() else { return };

        // Read only now: until this worker reports, the step that its task came from stays open.
        let step = self.board.step.load(Relaxed);
        let mut done = 0;
        for task in std::iter::once(first).chain(tasks) {
            // SAFETY: the job cannot end while this task is unreported.
            unsafe { self.job() }.run_task(step, task, worker);
            done += 1;
        }
        if self.unfinished.fetch_sub(done, AcqRel) == done {
            // SAFETY: only the worker that reports a step's last task gets here, and only it can move the job on.
            unsafe {
                self.job().step_ended(step);
                self.open_from(step + 1, worker);
            }
        }
    }

    /// Opens the first step from `step` on that can be shared, running those before it; or ends the job.
    ///
    /// # Safety
    /// A job must be on the board with no step open, and no other thread may be about to call this.
    unsafe fn open_from(&self, mut step: usize, worker: usize) {
        // SAFETY: the job lasts until this function fills a share or clears the board, and is not used after either.
        let job = unsafe { self.job() };
        while step < job.steps() && job.tasks(step) <= 1 {
            run_alone(job, step, worker);
            step += 1;
        }
        if step == job.steps() {
            self.board.job.store(ptr::null_mut(), Release);
        } else {
            let tasks = job.tasks(step);
            self.board.step.store(step, Relaxed);
            self.unfinished.store(tasks, Relaxed);
            for (owner, share) in self.shares.iter().enumerate() {
                let part = Share::part(tasks, owner, self.shares.len());
                // After the last task is out the step may end at any moment, and a late store would wipe the next one's.
                if !part.is_empty() {
                    share.fill(part);
                }
            }
        }
        self.announce();
    }

    /// # Safety
    /// Something must keep the job from ending while the result is in use.
    unsafe fn job(&self) -> &dyn Job {
        // SAFETY: `run_together` stored the address of its `&dyn Job`, and does not return until the job has ended.
        unsafe { *self.board.job.load(Relaxed).cast::<&dyn Job>() }
    }

    fn announce(&self) {
        self.board.news.fetch_add(1, Release);
    }

    /// Spins, then yields, then sleeps if it may. Only [`Pool::wake_all`] ends a sleep.
    fn await_news(&self, seen: u64, may_sleep: impl Fn() -> bool) {
        let mut since = None;
        loop {
            for _ in 0..SPINS_BETWEEN_CLOCK_READS {
                if self.board.news.load(Relaxed) != seen {
                    return;
                }
                hint::spin_loop();
            }
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            if waited >= SLEEP_AFTER && may_sleep() {
                thread::park();
            } else if waited >= YIELD_AFTER || (waited >= IDLE_YIELD_AFTER && may_sleep()) {
                thread::yield_now();
            }
        }
    }
}

fn run_alone(job: &dyn Job, step: usize, worker: usize) {
    (0..job.tasks(step)).for_each(|task| job.run_task(step, task, worker));
    job.step_ended(step);
}

/// Unwinding out of a run would free the job under the other workers, or leave them waiting for ever.
struct AbortOnPanic {
    /// A run may start in a destructor, during some other panic.
    was_panicking: bool,
}

impl AbortOnPanic {
    fn new() -> AbortOnPanic {
        AbortOnPanic { was_panicking: thread::panicking() }
    }
}

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if thread::panicking() && !self.was_panicking {
            process::abort();
        }
    }
}
