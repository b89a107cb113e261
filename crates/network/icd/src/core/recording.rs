//! A command buffer of `cl_khr_command_buffer`. It stays on the client, which enqueues its commands one after another.

use std::sync::{Arc, Mutex};

use kernway_calls::*;

use super::command::Command;
use super::event::Event;
use super::handle::{Handle, Object};
use super::queue::Queue;
use super::{Result, lock};

pub struct Recording {
    handle: Handle,
    pub queue: Arc<Queue>,
    /// As the program gave them.
    pub properties: Vec<cl_properties>,
    may_overlap: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    commands: Vec<Command>,
    /// Takes the commands over when the recording ends.
    finished: Option<Arc<[Command]>>,
    runs: Vec<Arc<Event>>,
}

pub enum Stage {
    Recording,
    Executable,
    Pending,
}

impl Object for Recording {
    const INVALID: cl_int = CL_INVALID_COMMAND_BUFFER_KHR;

    fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Recording {
    /// With `may_overlap`, it may be enqueued again before it has run.
    pub fn new(queue: Arc<Queue>, properties: Vec<cl_properties>, may_overlap: bool) -> Arc<Recording> {
        Arc::new(Recording { handle: Handle::default(), queue, properties, may_overlap, state: Mutex::default() })
    }

    /// A command's sync point is its place, counted from 1. Their order keeps whatever the sync points ask for.
    pub fn last_sync_point(&self) -> cl_uint {
        lock(&self.state).commands.len() as cl_uint
    }

    pub fn add(&self, command: Command) -> Result<()> {
        let mut state = lock(&self.state);
        state.finished.is_none().then(|| state.commands.push(command)).ok_or(CL_INVALID_OPERATION)
    }

    pub fn finish(&self) -> Result<()> {
        let mut state = lock(&self.state);
        if state.finished.is_some() {
            return Err(CL_INVALID_OPERATION);
        }
        state.finished = Some(state.commands.drain(..).collect());
        Ok(())
    }

    pub fn stage(&self) -> Stage {
        let mut state = lock(&self.state);
        state.runs.retain(|run| run.outcome().is_none());
        match (&state.finished, state.runs.is_empty()) {
            (None, _) => Stage::Recording,
            (_, true) => Stage::Executable,
            (_, false) => Stage::Pending,
        }
    }

    pub fn run(&self, queue: &Arc<Queue>, after: &[Arc<Event>]) -> Result<Arc<Event>> {
        let is_free = !matches!(self.stage(), Stage::Pending) || self.may_overlap;
        let commands = lock(&self.state).finished.clone().filter(|_| is_free).ok_or(CL_INVALID_OPERATION)?;
        let enqueue = |command, after: &[_]| queue.enqueue(CL_COMMAND_COMMAND_BUFFER_KHR, command, after, false);
        let mut commands = commands.iter().cloned();
        let first = enqueue(commands.next().unwrap_or(Command::Pass), after)?;
        let last = commands.try_fold(first.clone(), |before, command| enqueue(command, &[before]))?;
        if !Arc::ptr_eq(&first, &last) {
            last.begins_with.get_or_init(|| first);
        }
        lock(&self.state).runs.push(last.clone());
        Ok(last)
    }
}
