//! What is going on, told to the kernel libraries so that they can tell a deadlock from a wait.

use std::sync::Mutex;

use crate::lock;

/// Given the changes in the counts of busy engines and of waiting host threads.
pub type Listener = Box<dyn Fn(i32, i32) + Send>;

struct Activity {
    busy: i32,
    waiting: i32,
    listeners: Vec<(usize, Listener)>,
}

static ACTIVITY: Mutex<Activity> = Mutex::new(Activity { busy: 0, waiting: 0, listeners: Vec::new() });

/// Transfers and callbacks count as busy too, since a launch may be waiting for them.
pub fn change(busy: i32, waiting: i32) {
    let mut activity = lock(&ACTIVITY);
    activity.busy += busy;
    activity.waiting += waiting;
    activity.listeners.iter().for_each(|(_, listener)| listener(busy, waiting));
}

pub fn listen(key: usize, listener: Listener) {
    let mut activity = lock(&ACTIVITY);
    listener(activity.busy, activity.waiting);
    activity.listeners.push((key, listener));
}

pub fn stop_listening(key: usize) {
    lock(&ACTIVITY).listeners.retain(|(other, _)| *other != key);
}
