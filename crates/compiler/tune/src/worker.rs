//! The process that compiles, checks and times trials, so that no candidate can harm the tuner.

use std::io::{self, BufRead, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{process, thread};

use kernway_base::Tensor;
use kernway_graph::memory::Memory;
use kernway_graph::{Survey, Table, Tuning};
use rayon::prelude::*;

use crate::Refusal;
use crate::measure::{by_loads, measure};
use crate::outputs::Expected;
use crate::protocol::{Greeting, MARK, Measurement, Purpose, RELEASE, Reply, Request, changed};

/// One model, its inputs and one device.
pub trait Bench: Sync {
    type Module: Send;
    type Loaded: Loaded;

    fn compile(&self, tuning: &Tuning) -> Result<Self::Module, Refusal>;

    fn load(&self, module: &Self::Module) -> Result<Self::Loaded, Refusal>;

    /// How far outputs may differ from the defaults', relative to their norm.
    fn tolerance(&self) -> f64;

    /// Whether a step starts before the one ahead has ended, so that only a whole run's time tells the truth.
    fn overlaps_steps(&self) -> bool;
}

/// A module that is ready to run on the bench's inputs.
pub trait Loaded {
    fn run(&self) -> Result<Vec<Tensor>, Refusal>;

    fn profile(&self) -> Result<Vec<Step>, Refusal>;

    /// The times of whole runs, repeated for about `duration`.
    fn time(&self, duration: Duration) -> Result<Vec<Duration>, Refusal>;
}

pub struct Step {
    pub problem: String,
    /// Equal only for equal code with equal scratch memory.
    pub kernel: String,
    pub tasks: u64,
    pub time: Duration,
}

/// Answers the tuner on standard input and output, with the bench that `open` makes of the tuner's job.
///
/// The process ends as soon as its input closes, even in the middle of a kernel that hangs.
pub fn serve<B: Bench>(open: impl FnOnce(&[u8]) -> Result<B, Refusal>) -> ! {
    let Err(refusal) = read_job().and_then(|job| answer(&job, open));
    send(&Reply::Broken(refusal));
    process::exit(1)
}

fn read_job() -> Result<Vec<u8>, Refusal> {
    let (mut input, mut line, mut job) = (io::stdin().lock(), String::new(), Vec::new());
    let greeting = input.read_line(&mut line).ok().and_then(|_| serde_json::from_str(&line).ok());
    match greeting {
        Some(Greeting { release, job_bytes }) if release == RELEASE => {
            input.take(job_bytes).read_to_end(&mut job).map_err(|cause| cause.to_string())?;
            Ok(job)
        }
        _ => Err(format!("the worker is of Kernway {RELEASE}, and serves only a tuner of that release").into()),
    }
}

fn answer<B: Bench>(
    job: &[u8],
    open: impl FnOnce(&[u8]) -> Result<B, Refusal>,
) -> Result<std::convert::Infallible, Refusal> {
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        io::stdin().lock().lines().map_while(Result::ok).for_each(|line| drop(sender.send(line)));
        process::exit(0)
    });
    let (mut worker, survey) = Worker::start(open(job)?)?;
    send(&Reply::Ready { survey, cores: rayon::current_num_threads() });
    loop {
        let line = requests.recv().map_err(|cause| cause.to_string())?;
        send(&match serde_json::from_str(&line).map_err(|cause| cause.to_string())? {
            Request::Build { base, trials } => worker.build(base, &trials)?,
            Request::Measure { trial, purpose } => worker.measure(trial, purpose)?,
        });
    }
}

fn send(reply: &Reply) {
    let (text, mut out) = (serde_json::to_string(reply).expect("replies have text for keys"), io::stdout().lock());
    // If the tuner has gone, the input closes too.
    let _ = writeln!(out, "\n{MARK}{text}").and_then(|()| out.flush());
}

struct Worker<B: Bench> {
    bench: B,
    memory: Arc<Memory>,
    expected: Expected,
    base: (Table, B::Module),
    /// Loaded anew for each build, so that where it happens to lie in memory does not bias every comparison alike.
    loaded_base: Option<B::Loaded>,
    /// How far apart two loads of the base were, once this build has had a trial that is judged by whole runs.
    load_error: Option<f64>,
    trials: Vec<Result<(B::Module, Survey), Refusal>>,
}

impl<B: Bench> Worker<B> {
    fn start(bench: B) -> Result<(Worker<B>, Survey), Refusal> {
        let memory = Arc::default();
        let (module, survey) = compile(&bench, &memory, Table::new())?;
        let loaded = bench.load(&module)?;
        let expected = Expected::new(loaded.run()?, &loaded.run()?, bench.tolerance()).ok_or_else(|| {
            "no output is the same in two runs, so candidates cannot be checked; seed the random operators".to_owned()
        })?;
        let base = (Table::new(), module);
        Ok((Worker { bench, memory, expected, base, loaded_base: None, load_error: None, trials: Vec::new() }, survey))
    }

    fn build(&mut self, base: Table, trials: &[Table]) -> Result<Reply, Refusal> {
        (self.loaded_base, self.load_error, self.trials) = (None, None, Vec::new());
        self.memory.age();
        let (bench, memory, is_new) = (&self.bench, &self.memory, base != self.base.0);
        let new_base;
        (new_base, self.trials) = rayon::join(
            || is_new.then(|| compile(bench, memory, base.clone())),
            || trials.par_iter().with_max_len(1).map(|trial| compile(bench, memory, changed(&base, trial))).collect(),
        );
        if let Some(built) = new_base {
            self.base = (base, built?.0);
        }
        Ok(Reply::Built)
    }

    fn measure(&mut self, trial: usize, purpose: Purpose) -> Result<Reply, Refusal> {
        let load_base = || self.bench.load(&self.base.1).and_then(|base| base.run().map(|_| base));
        let mut base = self.loaded_base.take().map_or_else(load_base, Ok)?;
        if purpose == Purpose::Alone && self.load_error.is_none() {
            // An unlucky load would make a winner of every candidate, so the better of two serves.
            let twin = load_base()?;
            let gap = measure([&base, &twin], purpose, true)?.whole.mean;
            self.load_error = Some(gap.abs() / 2.0);
            base = if gap < 0.0 { twin } else { base };
        }
        let reply = match self.compare(&base, trial, purpose) {
            Ok(measurement) => Reply::Measured(measurement),
            // A fault or a lost link takes the base with it.
            Err(refusal) if base.run().is_err() => return Err(refusal),
            Err(refusal) => Reply::Failed(refusal.message),
        };
        self.loaded_base = Some(base);
        Ok(reply)
    }

    fn compare(&self, base: &B::Loaded, trial: usize, purpose: Purpose) -> Result<Measurement, Refusal> {
        let built = self.trials.get(trial).ok_or_else(|| "that trial was never built".to_owned())?;
        let (module, survey) = built.as_ref().map_err(Refusal::clone)?;
        let loaded = self.bench.load(module)?;
        self.expected.check(&loaded.run()?)?;
        let mut measurement = measure([base, &loaded], purpose, self.bench.overlaps_steps())?;
        // A race may show only once the kernels run at full speed.
        self.expected.check(&loaded.run()?)?;
        if purpose == Purpose::Review && self.bench.overlaps_steps() {
            drop(loaded);
            (measurement.whole, measurement.base_seconds) = by_loads([&self.base.1, module], |it| self.bench.load(it))?;
        }
        match self.load_error.filter(|_| purpose == Purpose::Alone) {
            Some(error) => measurement.whole.error = measurement.whole.error.hypot(error),
            None => measurement.survey = survey.clone(),
        }
        Ok(measurement)
    }
}

fn compile<B: Bench>(bench: &B, memory: &Arc<Memory>, table: Table) -> Result<(B::Module, Survey), Refusal> {
    let tuning = Tuning::surveying(table, memory.clone());
    let module = catch_unwind(AssertUnwindSafe(|| bench.compile(&tuning)));
    Ok((module.map_err(|_| "the compiler panicked".to_owned())??, tuning.survey()))
}
