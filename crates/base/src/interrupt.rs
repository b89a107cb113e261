//! Ending a long run early, at the wish of the thread that asked for it.

use std::cell::RefCell;
use std::rc::Rc;

type Poll = Option<Rc<dyn Fn() -> bool>>;

thread_local! {
    static POLL: RefCell<Poll> = const { RefCell::new(None) };
}

/// Does `work`. Any run that it makes on this machine's CPU calls `should_stop` between tasks, on this thread, and
/// fails once that returns true. So do a model's loop on any device of this machine, and a wait for a node.
///
/// It is called often, and so must be quick. It must not panic.
pub fn interruptible<T>(should_stop: impl Fn() -> bool + 'static, work: impl FnOnce() -> T) -> T {
    struct Restore(Poll);
    impl Drop for Restore {
        fn drop(&mut self) {
            POLL.set(self.0.take());
        }
    }
    let _outer = Restore(POLL.replace(Some(Rc::new(should_stop))));
    work()
}

/// Asks this thread's innermost [`interruptible`], if it is in one.
pub fn is_interrupted() -> bool {
    // A clone, because the poll may start a run of its own. A thread that is ending has none.
    POLL.try_with(|poll| poll.borrow().clone()).ok().flatten().is_some_and(|should_stop| should_stop())
}
