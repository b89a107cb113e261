//! Threads that each do one thing at a time: a kernel's compute units, the transfer channels, the callback thread.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use super::activity;
use crate::lock;

struct Job {
    /// The engines that may take it; any, if there are none.
    allowed: Vec<usize>,
    run: Box<dyn FnOnce(usize) + Send>,
}

impl Job {
    fn allows(&self, engine: usize) -> bool {
        self.allowed.is_empty() || self.allowed.contains(&engine)
    }
}

/// Each thread starts with its first job, and ends with the group.
pub struct Engines {
    name: String,
    state: Arc<Mutex<State>>,
}

struct State {
    engines: Vec<Engine>,
    waiting: VecDeque<Job>,
}

#[derive(Default)]
struct Engine {
    busy: bool,
    inbox: Option<Sender<Job>>,
}

impl Engines {
    pub fn new(name: &str, count: usize) -> Self {
        let state = State { engines: (0..count).map(|_| Engine::default()).collect(), waiting: VecDeque::new() };
        Self { name: name.replace('\0', ""), state: Arc::new(Mutex::new(state)) }
    }

    /// Runs a job on the first free engine of those `allowed`, and tells it which.
    pub fn submit(&self, allowed: Vec<usize>, run: impl FnOnce(usize) + Send + 'static) {
        let job = Job { allowed, run: Box::new(run) };
        let mut state = lock(&self.state);
        let free = state.engines.iter_mut().enumerate().find(|(index, engine)| !engine.busy && job.allows(*index));
        let Some((index, engine)) = free else { return state.waiting.push_back(job) };
        let inbox = engine.inbox.get_or_insert_with(|| {
            let ((inbox, jobs), state) = (channel(), self.state.clone());
            let thread = std::thread::Builder::new().name(self.name.clone());
            thread.spawn(move || serve(index, &jobs, &state)).expect("the system refused a thread");
            inbox
        });
        engine.busy = true;
        activity::change(1, 0);
        inbox.send(job).expect("an engine lives as long as its inbox");
    }
}

fn serve(index: usize, jobs: &Receiver<Job>, state: &Mutex<State>) {
    for job in jobs {
        let mut next = Some(job);
        while let Some(job) = next {
            (job.run)(index);
            let mut state = lock(state);
            next = state.waiting.iter().position(|job| job.allows(index)).and_then(|at| state.waiting.remove(at));
            state.engines[index].busy = next.is_some();
        }
        activity::change(-1, 0);
    }
}

impl Drop for Engines {
    fn drop(&mut self) {
        lock(&self.state).engines.iter_mut().for_each(|engine| engine.inbox = None);
    }
}
