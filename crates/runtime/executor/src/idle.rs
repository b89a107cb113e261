//! Working memory that no run is using.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::{process, thread};

/// Far more than it takes another thread to push or pop.
const ATTEMPTS_AFTER_FORK: usize = 100;

/// A stack, so that a lone caller always gets the same, warm memory.
pub(crate) struct Idle<T> {
    stack: Mutex<Vec<T>>,
    process: u32,
}

impl<T> Default for Idle<T> {
    fn default() -> Idle<T> {
        Idle { stack: Mutex::default(), process: process::id() }
    }
}

impl<T> Idle<T> {
    pub fn pop(&self) -> Option<T> {
        self.lock()?.pop()
    }

    pub fn push(&self, item: T) {
        if let Some(mut stack) = self.lock() {
            stack.push(item);
        }
    }

    /// After a `fork`, the lock may be held by a thread that was not copied. The child then does without the stack.
    fn lock(&self) -> Option<MutexGuard<'_, Vec<T>>> {
        for _ in 0..ATTEMPTS_AFTER_FORK {
            match self.stack.try_lock() {
                Ok(stack) => return Some(stack),
                Err(TryLockError::WouldBlock) if self.process != process::id() => thread::yield_now(),
                Err(_) => return Some(self.stack.lock().unwrap_or_else(PoisonError::into_inner)),
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_does_not_wait_for_a_lock_that_its_parent_held() {
        let idle = Idle { stack: Mutex::new(vec![1]), process: process::id() + 1 };
        let held = idle.stack.lock().unwrap();
        idle.push(2);
        assert_eq!(idle.pop(), None);
        drop(held);
        assert_eq!(idle.pop(), Some(1));
    }
}
