use std::fs;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;

use super::*;

/// A job whose tasks all call one closure with their step, number and worker.
struct Steps<F> {
    tasks: Vec<u32>,
    run: F,
    ended: AtomicUsize,
}

fn steps<F: Fn(usize, u32, usize) + Sync>(tasks: &[u32], run: F) -> Steps<F> {
    Steps { tasks: tasks.to_vec(), run, ended: AtomicUsize::new(0) }
}

impl<F: Fn(usize, u32, usize) + Sync> Job for Steps<F> {
    fn steps(&self) -> usize {
        self.tasks.len()
    }

    fn tasks(&self, step: usize) -> u32 {
        self.tasks[step]
    }

    fn run_task(&self, step: usize, task: u32, worker: usize) {
        assert_eq!(self.ended.load(Relaxed), step, "a task began outside its step");
        (self.run)(step, task, worker);
        assert_eq!(self.ended.load(Relaxed), step, "a step ended before its task");
    }

    fn step_ended(&self, step: usize) {
        assert_eq!(self.ended.fetch_add(1, Relaxed), step);
    }
}

/// The deadline only turns a hang into a failure.
fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "still waiting until {what}");
        thread::sleep(Duration::from_micros(200));
    }
}

fn run_and_count(pool: &Pool, seed: usize) {
    let tasks: Vec<u32> = (0..seed % 23).map(|step| [0, 1, 2, 3, 7, 64, 2, 5, 131][(seed + step * step) % 9]).collect();
    let counts: Vec<Vec<_>> = tasks.iter().map(|&count| (0..count).map(|_| AtomicU32::new(0)).collect()).collect();
    let in_use: Vec<_> = (0..pool.threads()).map(|_| AtomicBool::new(false)).collect();
    let job = steps(&tasks, |step, task, worker| {
        assert!(!in_use[worker].swap(true, Relaxed), "two threads have one worker's number");
        (0..task % 8).for_each(|_| hint::spin_loop());
        counts[step][task as usize].fetch_add(1, Relaxed);
        in_use[worker].store(false, Relaxed);
    });
    pool.run(&job);
    assert_eq!(job.ended.load(Relaxed), tasks.len());
    assert!(counts.iter().flatten().all(|count| count.load(Relaxed) == 1));
}

#[test]
fn every_task_runs_once_within_its_step_under_stress() {
    for threads in [1, 2, 3, 8] {
        let pool = Pool::new(threads).unwrap();
        (0..3000).for_each(|seed| run_and_count(&pool, seed));
    }
}

#[test]
fn many_callers_share_one_pool() {
    let pool = Pool::new(3).unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..1000).for_each(|seed| run_and_count(&pool, seed)));
        }
    });
}

#[test]
fn a_caller_that_finds_the_pool_busy_works_alone() {
    let pool = Pool::new(2).unwrap();
    let _busy = pool.turn.lock().unwrap();
    let (caller, order) = (thread::current().id(), Mutex::new(Vec::new()));
    pool.run(&steps(&[3], |_, task, worker| order.lock().unwrap().push((task, worker, thread::current().id()))));
    assert_eq!(order.into_inner().unwrap(), [0, 1, 2].map(|task| (task, 0, caller)));
}

#[test]
fn a_worker_runs_its_share_forwards_then_steals_backwards() {
    // Workers 1 and 2 have no threads, like workers that never wake.
    let mut pool = Pool::new(1).unwrap();
    Arc::get_mut(&mut pool.shared).unwrap().shares = (0..3).map(|_| Padded::default()).collect();
    let order = Mutex::new(Vec::new());
    pool.run_together(&steps(&[9, 2], |_, task, _| order.lock().unwrap().push(task)));
    assert_eq!(order.into_inner().unwrap(), [0, 1, 2, 5, 4, 3, 8, 7, 6, 0, 1]);
}

/// Runs one task on each worker at once, and returns the folders in `/proc` of all but the caller.
#[cfg(target_os = "linux")]
fn gather_workers(pool: &Pool) -> Vec<PathBuf> {
    let (arrived, folders) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    pool.run(&steps(&[pool.threads() as u32], |_, _, worker| {
        if worker != 0 {
            folders.lock().unwrap().push(fs::canonicalize("/proc/thread-self").unwrap());
        }
        arrived.fetch_add(1, SeqCst);
        wait_until("all workers join in", || arrived.load(SeqCst) == pool.threads());
    }));
    folders.into_inner().unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn idle_workers_sleep_wake_for_the_next_run_and_end_with_the_pool() {
    let pool = Pool::new(3).unwrap();
    let mut workers = Vec::new();
    for _ in 0..3 {
        workers = gather_workers(&pool);
        assert_eq!(workers.len(), 2);
        let sleeps = |folder: &PathBuf| fs::read_to_string(folder.join("status")).unwrap().contains("S (sleeping)");
        wait_until("the workers sleep", || workers.iter().all(sleeps));
    }
    drop(pool);
    wait_until("the workers end", || !workers.iter().any(|folder| folder.exists()));
}
