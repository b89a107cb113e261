//! When batches leave: at once if the program waits or flushes, and within a moment if it does neither.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, LazyLock, Mutex, Once};
use std::thread;
use std::time::Duration;

use super::node::Node;
use super::{lock, spawn};

const TICK: Duration = Duration::from_millis(1);
/// The timer ticks on for a while, so that a busy program never pays for waking it.
const IDLE_TICKS: u32 = 50;

static NODES: LazyLock<Mutex<Arc<[Arc<Node>]>>> = LazyLock::new(Mutex::default);
static IS_ACTIVE: AtomicBool = AtomicBool::new(false);
static IS_RESTING: AtomicBool = AtomicBool::new(false);
static ROUSED: Condvar = Condvar::new();

pub(super) fn watch(node: Arc<Node>) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| spawn("flush", tick));
    let mut nodes = lock(&NODES);
    *nodes = nodes.iter().cloned().chain([node]).collect();
}

pub(super) fn forget(node: &Node) {
    let mut nodes = lock(&NODES);
    *nodes = nodes.iter().filter(|other| other.id != node.id).cloned().collect();
}

pub(super) fn nodes() -> Arc<[Arc<Node>]> {
    lock(&NODES).clone()
}

/// All nodes are flushed together: what the program waits for may depend on any, and the rest should work meanwhile.
pub fn flush_all() {
    nodes().iter().for_each(|node| node.flush());
}

/// For threads that must not block. It says whether there was anything to send.
pub(super) fn flush_all_soon() -> bool {
    nodes().iter().fold(false, |any, node| node.flush_soon() | any)
}

pub(super) fn note_unsent() {
    IS_ACTIVE.store(true, SeqCst);
    if IS_RESTING.swap(false, SeqCst) {
        let _ordered_with_rest = lock(&NODES);
        ROUSED.notify_one();
    }
}

fn tick() {
    loop {
        let mut idle_ticks = 0;
        while idle_ticks < IDLE_TICKS {
            thread::sleep(TICK);
            idle_ticks = if IS_ACTIVE.swap(false, SeqCst) { 0 } else { idle_ticks + 1 };
            flush_all_soon();
        }
        IS_RESTING.store(true, SeqCst);
        drop(ROUSED.wait_while(lock(&NODES), |_| !IS_ACTIVE.load(SeqCst)));
    }
}
