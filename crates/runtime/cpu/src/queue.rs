//! Records a schedule as tables of kernel arguments, and replays it on the pool.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kernway_device::{Argument, Error, HostBuffers, Launch, Queue, Result, Schedule};

use super::executable::{KernelFn, Loaded};
use super::libraries::Plan;
use super::memory::{Block, Kept, check_room};
use super::pool::Job;

/// Hardware prefetch stops at a page boundary, so a thread never pulls in the lines of its neighbour's scratch.
const PAGE_BYTES: usize = 4096;
/// A library may hold a packed copy of the weights for each set of shapes. Only this many keep theirs.
const RECORDINGS_WITH_COPIES: usize = 4;

pub(super) struct CpuQueue {
    loaded: Arc<Loaded>,
    /// The arena, then each thread's scratch. It only grows, so it fits every recording.
    workspace: Block,
    recordings: Vec<Option<Recording>>,
    kept: Kept,
    /// The slots with library calls that were replayed last, the latest first.
    recent: Vec<usize>,
}

struct Recording {
    calls: Vec<Call>,
    /// The word for its right operand.
    first_library_call: Option<u64>,
    /// The arguments of all the calls, end to end.
    words: Vec<u64>,
    /// The words whose values may differ from one replay to the next.
    patches: Vec<Patch>,
    /// The addresses that `words` was last patched for: of the workspace, the checks, the inputs, the outputs.
    bases: Vec<u64>,
    input_bytes: Vec<usize>,
    output_bytes: Vec<usize>,
    checks: usize,
    scratch_offset: usize,
    scratch_stride: usize,
    /// When each call ended in a timed replay, in nanoseconds from its start.
    ends: Vec<AtomicU64>,
}

struct Call {
    kernel: KernelFn,
    /// Runs in the kernel's place.
    library: Option<Box<dyn Plan>>,
    first_word: usize,
    tasks: u32,
}

struct Patch {
    word: usize,
    base: usize,
    offset: usize,
}

const WORKSPACE_BASE: usize = 0;
const CHECKS_BASE: usize = 1;
const FIRST_INPUT_BASE: usize = 2;

impl CpuQueue {
    pub fn new(loaded: Arc<Loaded>) -> Result<CpuQueue> {
        Ok(CpuQueue {
            loaded,
            workspace: Block::new(0)?,
            recordings: Vec::new(),
            kept: Kept::new(&[])?,
            recent: Vec::new(),
        })
    }

    /// Recordings whose first library call has the same weights are of the same plan, at other shapes.
    fn note_use(&mut self, slot: usize) {
        let family = |slot: usize| self.recordings.get(slot)?.as_ref()?.first_library_call;
        let Some(own) = family(slot) else { return };
        self.recent.retain(|recent| *recent != slot);
        self.recent.insert(0, slot);
        let mut kin = (0..self.recent.len()).filter(|&at| family(self.recent[at]) == Some(own));
        if let Some(stale) = kin.nth(RECORDINGS_WITH_COPIES).map(|at| self.recent.remove(at)) {
            let calls = self.recordings[stale].iter_mut().flat_map(|recording| &mut recording.calls);
            calls.filter_map(|call| call.library.as_mut()).for_each(|plan| plan.release());
        }
    }
}

impl Queue for CpuQueue {
    fn record(&mut self, slot: usize, schedule: &Schedule) -> Result<()> {
        let whole_pages = |bytes: usize| bytes.checked_next_multiple_of(PAGE_BYTES).unwrap_or(usize::MAX);
        let scratch_offset = whole_pages(schedule.arena_bytes);
        let plan = |launch: &Launch| {
            let call = self.loaded.library_calls.get(launch.kernel).and_then(Option::as_ref);
            call.map(|call| self.loaded.libraries.plan(call, launch, self.loaded.pool.threads())).transpose()
        };
        let plans = schedule.launches.iter().map(plan).collect::<Result<Vec<_>>>()?;
        let scratch = schedule.launches.iter().map(|launch| launch.scratch_bytes);
        let scratch = scratch.chain(plans.iter().flatten().map(|plan| plan.scratch_bytes()));
        let scratch_stride = whole_pages(scratch.max().unwrap_or(0));
        let workspace_bytes = scratch_stride.saturating_mul(self.loaded.pool.threads()).saturating_add(scratch_offset);
        let host_bytes = schedule.input_bytes.iter().chain(&schedule.output_bytes);
        let needed = host_bytes.fold(workspace_bytes, |sum, bytes| sum.saturating_add(*bytes));
        check_room("a run with these inputs", needed as u64, self.workspace.len())?;

        let recording =
            Recording::new(&self.loaded, &self.kept.addresses(), schedule, plans, scratch_offset, scratch_stride)?;
        if self.workspace.len() < workspace_bytes {
            self.workspace = Block::new(workspace_bytes)?;
        }
        if self.recordings.len() <= slot {
            self.recordings.resize_with(slot + 1, || None);
        }
        self.recordings[slot] = Some(recording);
        Ok(())
    }

    fn keep(&mut self, bytes: &[usize]) -> Result<()> {
        let mut kept = Kept::new(bytes)?;
        kept.copy_from(&mut self.kept);
        self.kept = kept;
        self.recordings.clear();
        Ok(())
    }

    fn replay(&mut self, slot: usize, mut host: HostBuffers<'_, '_>) -> Result<()> {
        self.note_use(slot);
        let recording = self.recordings.get_mut(slot).and_then(Option::as_mut);
        let recording = recording.ok_or(Error::Misuse("an empty slot was replayed"))?;
        let workspace = self.workspace.bytes_mut().as_mut_ptr().expose_provenance();
        host.checks.fill([0; 2]);
        recording.point_at(workspace, &mut host)?;

        let started = host.times.is_some().then(Instant::now);
        let scratch = workspace + recording.scratch_offset;
        let replay = Replay { recording, scratch, started, failure: OnceLock::new(), is_stopped: false.into() };
        self.loaded.pool.run(&replay);
        if replay.is_stopped.into_inner() {
            return Err(Error::Interrupted);
        }
        if let Some(cause) = replay.failure.into_inner() {
            return Err(Error::Refused(format!("{cause}; compile without that library")));
        }

        let mut previous = 0;
        for (time, end) in host.times.into_iter().flatten().zip(&recording.ends) {
            let end = end.load(Ordering::Relaxed);
            *time = Duration::from_nanos(end.saturating_sub(previous));
            previous = end;
        }
        Ok(())
    }
}

impl Recording {
    fn new(
        loaded: &Loaded,
        kept: &[u64],
        schedule: &Schedule,
        plans: Vec<Option<Box<dyn Plan>>>,
        scratch_offset: usize,
        scratch_stride: usize,
    ) -> Result<Recording> {
        let (inputs, outputs) = (schedule.input_bytes.len(), schedule.output_bytes.len());
        let (mut calls, mut words, mut patches) = (Vec::new(), Vec::new(), Vec::new());
        for (launch, library) in schedule.launches.iter().zip(plans) {
            let kernel = *loaded.kernels.get(launch.kernel).ok_or(Error::Misuse("a launch names no kernel"))?;
            let tasks = library.as_ref().map_or(launch.tasks, |plan| plan.tasks());
            let tasks = u32::try_from(tasks)
                .map_err(|_| Error::Limit(format!("one step has {tasks} tasks, and the limit is {}", u32::MAX)))?;
            calls.push(Call { kernel, library, first_word: words.len(), tasks });
            for argument in &launch.arguments {
                let mut patch = |base, offset| {
                    patches.push(Patch { word: words.len(), base, offset });
                    offset as u64
                };
                let word = match *argument {
                    Argument::Value(value) => value.cast_unsigned(),
                    Argument::Weight(index) if index < loaded.weight_addresses.len() => loaded.weight_addresses[index],
                    Argument::Kept(index) if index < kept.len() => kept[index],
                    Argument::Arena { offset, .. } if offset <= schedule.arena_bytes => patch(WORKSPACE_BASE, offset),
                    Argument::Check(index) if index < schedule.checks => {
                        patch(CHECKS_BASE, index * size_of::<[i64; 2]>())
                    }
                    Argument::Input(index) if index < inputs => patch(FIRST_INPUT_BASE + index, 0),
                    Argument::Output(index) if index < outputs => patch(FIRST_INPUT_BASE + inputs + index, 0),
                    _ => return Err(Error::Misuse("a launch names a buffer that does not exist")),
                };
                words.push(word);
            }
        }
        Ok(Recording {
            first_library_call: calls.iter().find(|call| call.library.is_some()).map(|call| words[call.first_word + 2]),
            ends: calls.iter().map(|_| AtomicU64::new(0)).collect(),
            calls,
            words,
            patches,
            bases: vec![0; FIRST_INPUT_BASE + inputs + outputs],
            input_bytes: schedule.input_bytes.clone(),
            output_bytes: schedule.output_bytes.clone(),
            checks: schedule.checks,
            scratch_offset,
            scratch_stride,
        })
    }

    /// Writes this replay's addresses into the arguments.
    fn point_at(&mut self, workspace: usize, host: &mut HostBuffers<'_, '_>) -> Result<()> {
        let mismatch = || Error::Misuse("a replay's buffers are not the sizes that were recorded");
        if host.checks.len() != self.checks {
            return Err(mismatch());
        }
        self.bases[WORKSPACE_BASE] = workspace as u64;
        self.bases[CHECKS_BASE] = host.checks.as_mut_ptr().expose_provenance() as u64;
        let (inputs, outputs) = self.bases[FIRST_INPUT_BASE..].split_at_mut(self.input_bytes.len());
        for (base, &bytes) in inputs.iter_mut().zip(&self.input_bytes) {
            let input = host.inputs.next().filter(|input| input.len() == bytes).ok_or_else(mismatch)?;
            *base = input.as_ptr().expose_provenance() as u64;
        }
        for (base, &bytes) in outputs.iter_mut().zip(&self.output_bytes) {
            let output = host.outputs.next().filter(|output| output.len() == bytes).ok_or_else(mismatch)?;
            *base = output.as_mut_ptr().expose_provenance() as u64;
        }
        for patch in &self.patches {
            let address = self.bases[patch.base] + patch.offset as u64;
            // Most have not changed, and a store would take the line from the other cores' caches.
            if self.words[patch.word] != address {
                self.words[patch.word] = address;
            }
        }
        Ok(())
    }
}

/// A recording whose arguments point at live buffers.
struct Replay<'a> {
    recording: &'a Recording,
    /// The address of worker 0's scratch.
    scratch: usize,
    started: Option<Instant>,
    /// What the first library call that failed said.
    failure: OnceLock<String>,
    /// Once set, tasks are passed over. Every later step sees it, so none reads what was never written.
    is_stopped: AtomicBool,
}

impl Job for Replay<'_> {
    fn steps(&self) -> usize {
        self.recording.calls.len()
    }

    fn tasks(&self, step: usize) -> u32 {
        self.recording.calls[step].tasks
    }

    fn run_task(&self, step: usize, task: u32, worker: usize) {
        if self.is_stopped.load(Ordering::Relaxed) {
            return;
        }
        // Worker 0 is the caller.
        if worker == 0 && kernway_base::is_interrupted() {
            return self.is_stopped.store(true, Ordering::Relaxed);
        }
        let call = &self.recording.calls[step];
        let arguments = self.recording.words[call.first_word..].as_ptr();
        let scratch: *mut u8 =
            std::ptr::with_exposed_provenance_mut(self.scratch + worker * self.recording.scratch_stride);
        if let Some(plan) = &call.library {
            let buffer =
                |at: usize| std::ptr::with_exposed_provenance_mut(self.recording.words[call.first_word + at] as usize);
            // SAFETY: as for a kernel, below.
            let ran = unsafe { plan.run((buffer(0), buffer(1), buffer(2)), scratch.cast(), task as usize) };
            return ran.unwrap_or_else(|cause| _ = self.failure.set(cause));
        }
        // SAFETY: the code is trusted to stay within its buffers and to write apart from its other tasks. Those buffers
        // have the recorded sizes and are borrowed for the whole replay, and no other thread has this worker's number.
        unsafe { (call.kernel)(arguments, scratch, task.into()) }
    }

    fn step_ended(&self, step: usize) {
        if let Some(started) = self.started {
            self.recording.ends[step].store(started.elapsed().as_nanos() as u64, Ordering::Relaxed);
        }
    }
}
