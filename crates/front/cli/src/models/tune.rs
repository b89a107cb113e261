//! `tune`, and `records` for what it keeps.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::ArgPredicate;
use clap::{ArgAction, Args, Subcommand};
use indicatif::ProgressBar;
use kernway::{Extent, Record, Records, Tuner, TuningReport};
use serde_json::{Value, json};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::args::{ModelArgs, RunArgs};
use super::model::Model;
use super::run;
use crate::terminal;

/// Where standard error is no terminal, progress is logged this often.
const LOG_SPACING: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(mut_arg("device", |device| device.action(ArgAction::Append).help(
    "As for `run`. Repeat it to tune on several devices at once; all/cuda and its kin are all such devices of the \
     nodes, and with --nodes the default is all/cpu"
).default_value_if("nodes", ArgPredicate::IsPresent, "all/cpu")))]
#[command(mut_arg("targets", |targets| targets.hide(true)), mut_arg("no_tuning", |flag| flag.hide(true)))]
pub struct TuneArgs {
    #[command(flatten)]
    model: ModelArgs,
    /// [default: the cores that this process, or the node, may use]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The wall time to spend in all, such as 90s, 10m or 1h30m
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    budget: Duration,
    /// Give up on a trial that takes longer [default: 20 times what the defaults take, and at least 20s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    trial_limit: Option<Duration>,
    /// Start with every knob at its least promising value, to test the search
    #[arg(long)]
    from_worst: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct RecordsArgs {
    #[command(subcommand)]
    action: RecordsAction,
    /// Work on the records in this file, not on those in the cache folder
    #[arg(long, value_name = "F", global = true)]
    records: Option<PathBuf>,
}

#[derive(Subcommand)]
enum RecordsAction {
    /// Print the settings that compiles use
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Write them to a file, for another machine
    Export { file: PathBuf },
    /// Add those of exported files that are new or faster
    Merge {
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Remove them, and the trials that tuning would resume from
    Clear,
}

pub fn tune(args: TuneArgs) -> Result<()> {
    let start = Instant::now();
    let TuneArgs { mut model, threads, budget, trial_limit, from_worst, json } = args;
    model.device = model.network.spell_out(&model.device)?;
    let args = RunArgs { model, threads, output: None };
    let cannot_tune = || format!("cannot tune {}", args.model.model.display());
    args.model.records().iter().try_for_each(Records::create).with_context(cannot_tune)?;
    let model = Model::prepare(&args.model)?;
    ensure!(
        !model.file.is_module,
        "{} is already compiled; tune the model that it was made from",
        args.model.model.display()
    );
    ensure!(
        args.model.targets().is_empty(),
        "tuning compiles for the devices that it runs on; pass --device, not --target"
    );
    ensure!(!args.model.no_tuning, "tuning needs its records; to leave yours alone, pass --records with another file");

    let program = super::model::this_program()?;
    // The workers must be told of the inputs that are compiled in, and only an import finds those.
    if !model.inputs.is_empty() {
        model
            .with_values(|| Ok(model.compiler()?.emit(&model.file.path, kernway::Stage::Graph)?))
            .with_context(cannot_tune)?;
    }
    let mut tuner = Tuner::new(model.compiler()?).worker(program, ["tune-worker"]).device(model.device.clone());
    for name in &args.model.device[1..] {
        tuner = tuner.device(args.model.network.choose(name)?);
    }
    tuner = threads.map(NonZeroUsize::get).into_iter().fold(tuner, Tuner::threads);
    tuner = trial_limit.into_iter().fold(tuner, Tuner::trial_limit);
    if from_worst {
        tuner = tuner.start_from_worst();
    }
    let path = model.file.path.clone();
    let inputs = if args.model.inputs.is_empty() {
        let session = run::load(&model.module()?, &model.device, &args)?;
        if session.inputs().iter().flat_map(|port| &port.shape).any(|extent| matches!(extent, Extent::Free(_))) {
            terminal::note("some dimensions are free, so the records serve only compiles that leave them free too");
        }
        run::inputs(&model, &session, &args)?
    } else {
        model.inputs
    };

    // The first signal lets tuning confirm and keep what has won, and a second ends it at once.
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, stop.clone())?;
        flag::register(signal, stop.clone())?;
    }
    let display = Arc::new(Display::new(start, budget));
    let (for_progress, for_warnings) = (display.clone(), display.clone());
    let reports = tuner
        .budget(budget.saturating_sub(start.elapsed()))
        .stop_when(stop.clone())
        .on_progress(move |report| for_progress.show(report))
        .on_warning(move |text| for_warnings.bar.suspend(|| terminal::warn(&anyhow!("{text}"))))
        .tune(path, &inputs);
    drop(display);
    let (reports, was_stopped) = (reports.with_context(cannot_tune)?, stop.load(Ordering::Relaxed));
    if !was_stopped && reports.iter().all(|report| report.default_time.is_none()) {
        return Err(
            anyhow!("the budget ended before the defaults were timed; pass a larger --budget").context(cannot_tune())
        );
    }
    if json {
        let devices: Vec<_> = reports.iter().map(report_as_json).collect();
        return terminal::print_json(
            &json!({ "devices": devices, "seconds": start.elapsed().as_secs_f64(), "stopped": was_stopped }),
        );
    }
    reports.iter().try_for_each(|report| terminal::print(report_as_text(report)))
}

pub fn records(RecordsArgs { action, records }: RecordsArgs) -> Result<()> {
    let records = records.map(Records::at).or_else(Records::of_user);
    let records = records.context("there is no home folder; set XDG_CACHE_HOME or pass --records")?;
    match action {
        RecordsAction::List { json: true } => {
            terminal::print_json(&records.list()?.iter().map(record_as_json).collect())
        }
        RecordsAction::List { json: false } => {
            let list = records.list()?;
            let mut by_device = list.chunk_by(|a, b| a.device == b.device);
            by_device.try_for_each(|own| {
                terminal::print(format!("{}\n{}", terminal::escaped(&own[0].device), record_table(own)))
            })
        }
        RecordsAction::Export { file } => {
            terminal::print(format!("exported {} records to {}", records.export(&file)?, file.display()))
        }
        RecordsAction::Merge { files } => files.iter().try_for_each(|file| merge(&records, file)),
        RecordsAction::Clear => Ok(records.clear()?),
    }
}

fn merge(records: &Records, file: &Path) -> Result<()> {
    const MOST_NAMED: usize = 10;
    let (taken, unread, name) = (records.merge(file)?, Records::at(file).unread_lines()?, file.display());
    if !unread.is_empty() {
        let named = Vec::from_iter(unread.iter().take(MOST_NAMED).map(usize::to_string)).join(", ");
        let lines = match unread.len() {
            1 => format!("line {named}"),
            ..=MOST_NAMED => format!("lines {named}"),
            count => format!("lines {named} and {} more", count - MOST_NAMED),
        };
        terminal::note(format!("passed over {lines} of {name}: damaged, or of another version"));
    }
    terminal::print(format!("took {taken} records from {name}"))
}

/// The gain so far on each kind of device.
struct Display {
    bar: ProgressBar,
    start: Instant,
    budget: Duration,
    /// With the time when the log was last written.
    state: Mutex<(Option<Instant>, DeviceStates)>,
}

/// Each device, and a few words on how far it has come.
type DeviceStates = Vec<(String, String)>;

impl Display {
    fn new(start: Instant, budget: Duration) -> Display {
        let bar = terminal::spinner("timing the defaults");
        // A thread that wakes to draw would take a core from the model.
        bar.disable_steady_tick();
        bar.tick();
        Display { bar, start, budget, state: Mutex::default() }
    }

    fn show(&self, report: &TuningReport) {
        let (logged, devices) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let state = format!("{:.3}x so far, after {} candidates", report.speedup, report.candidates);
        match devices.iter_mut().find(|(device, _)| *device == report.device) {
            Some((_, known)) => *known = state,
            None => devices.push((report.device.clone(), state)),
        }
        let name = |device: &str| terminal::escaped(device.split(',').next().unwrap_or_default());
        let states: Vec<_> = devices.iter().map(|(device, state)| format!("{}: {state}", name(device))).collect();
        let left = self.budget.saturating_sub(self.start.elapsed()).as_secs();
        let line = format!("{}; {left} s left", states.join("; "));
        if !self.bar.is_hidden() {
            self.bar.set_message(line);
        } else if logged.is_none_or(|logged| logged.elapsed() >= LOG_SPACING) {
            *logged = Some(Instant::now());
            terminal::log(&line);
        }
    }
}

fn report_as_text(report: &TuningReport) -> String {
    let TuningReport { candidates, resumed, trials, failed_trials, speedup, .. } = report;
    let device = terminal::escaped(&report.device);
    let Some(before) = report.default_time.map(|time| time.as_secs_f64() * 1e3) else {
        return format!("{device}: nothing was measured");
    };
    let rest = if report.is_exhausted { "nothing is left to try" } else { "a rerun goes on from here" };
    let table =
        if report.records.is_empty() { "nothing beat the defaults".into() } else { record_table(&report.records) };
    format!(
        "{device}: {before:.3} ms with the defaults, {:.3} ms tuned ({speedup:.3}x)\n\
         {candidates} candidates in {trials} trials ({failed_trials} failed), after {resumed} in earlier runs; {rest}\n{table}",
        before / speedup
    )
}

fn record_table(records: &[Record]) -> String {
    let row = |Record { problem, setting, speedup, .. }: &Record| {
        let values: Vec<_> = setting.iter().map(|(knob, value)| format!("{knob}={value}")).collect();
        [format!("{speedup:.3}x"), problem.clone(), values.join(" ")]
    };
    let rows: Vec<_> =
        [["gain", "problem", "setting"].map(String::from)].into_iter().chain(records.iter().map(row)).collect();
    terminal::table(&rows, 1)
}

fn report_as_json(report: &TuningReport) -> Value {
    let default_ms = report.default_time.map(|time| time.as_secs_f64() * 1e3);
    json!({
        "device": report.device, "default_ms": default_ms, "tuned_ms": default_ms.map(|ms| ms / report.speedup),
        "speedup": report.speedup, "first_speedup": report.first_speedup, "candidates": report.candidates,
        "resumed": report.resumed, "trials": report.trials, "failed_trials": report.failed_trials,
        "exhausted": report.is_exhausted, "records": report.records.iter().map(record_as_json).collect::<Vec<_>>(),
    })
}

fn record_as_json(Record { device, problem, setting, speedup, .. }: &Record) -> Value {
    json!({ "device": device, "problem": problem, "setting": setting, "speedup": speedup })
}

/// Numbers with units, as in `1h30m`. A bare number is seconds.
fn duration(text: &str) -> Result<Duration, &'static str> {
    let (spelled, mut seconds) = (text.to_lowercase().replace(' ', ""), 0.0);
    let mut rest = spelled.as_str();
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        let unit = match unit {
            "" if number == spelled => 1.0,
            "ms" => 1e-3,
            "s" | "sec" => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            _ => f64::NAN,
        };
        seconds += number.parse().ok().filter(|&number| number >= 0.0).unwrap_or(f64::NAN) * unit;
        rest = after;
    }
    Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|time| !time.is_zero())
        .ok_or("give a time such as 90s, 10m or 1h30m")
}
