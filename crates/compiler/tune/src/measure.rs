//! Times a trial against its base on a machine that may be busy.
//!
//! The two take turns in short rounds, so that a slow spell falls on both, and the median of the rounds' ratios counts.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use crate::protocol::{Estimate, Measurement, Purpose, Timing};
use crate::{Loaded, Refusal, Step};

/// One side's turn lasts at least this long.
const TURN: Duration = Duration::from_millis(2);
const SETTLED_TURN: Duration = Duration::from_millis(25);
/// A shorter run is repeated, because the first of a turn finds the other side's data in the caches.
const SHORT_RUN: Duration = Duration::from_millis(10);
/// A step that takes this many times its own best was interrupted.
const INTERRUPTED: f64 = 1.25;
/// No measurement is trusted further than this: where weights and code happen to lie changes a time too.
const STEP_ERROR: f64 = 0.004;
const RUN_ERROR: f64 = 0.0004;
/// With fewer rounds than this, one step may be interrupted in all of them. They are worth three times the time.
const SAFE_ROUNDS: usize = 5;
const MOST_ROUNDS: usize = 40;

/// Rounds go on for the time, and then until there are enough.
#[derive(Clone, Copy)]
struct Effort {
    time: Duration,
    rounds: usize,
}

pub(crate) fn measure<L: Loaded>(sides: [&L; 2], purpose: Purpose, overlaps: bool) -> Result<Measurement, Refusal> {
    let effort = |milliseconds, rounds| Effort { time: Duration::from_millis(milliseconds), rounds };
    match (purpose, overlaps) {
        (Purpose::Steps, false) => by_steps(sides, effort(400, 2)),
        (Purpose::Review, false) => by_steps(sides, effort(1200, 4)),
        (Purpose::Steps, true) => by_steps(sides, effort(30, 3)),
        (Purpose::Alone, _) => by_runs(sides, effort(30, 4)),
        (Purpose::Review, true) => by_steps(sides, effort(60, 3)),
    }
}

/// The change of a whole run, and the base's seconds, as a user would find them: each side is loaded anew for each
/// turn, and has the device to itself until its caches have settled.
pub(crate) fn by_loads<M, L: Loaded>(
    sides: [&M; 2],
    load: impl Fn(&M) -> Result<L, Refusal>,
) -> Result<(Estimate, f64), Refusal> {
    let effort = Effort { time: Duration::ZERO, rounds: SAFE_ROUNDS };
    let [base, trial] = rounds(sides, effort, |side| run_turn(&load(side)?, SETTLED_TURN))?;
    Ok((compare(&base, &trial, RUN_ERROR), median(base)))
}

/// What each side's turns gave.
fn rounds<L, T>(
    sides: [&L; 2],
    effort: Effort,
    turn: impl Fn(&L) -> Result<T, Refusal>,
) -> Result<[Vec<T>; 2], Refusal> {
    let (start, mut turns) = (Instant::now(), [Vec::new(), Vec::new()]);
    let has_time = |round: usize| start.elapsed() < if round < SAFE_ROUNDS { 3 * effort.time } else { effort.time };
    for round in (0..MOST_ROUNDS).take_while(|&round| round < effort.rounds || has_time(round)) {
        for side in [round % 2, 1 - round % 2] {
            turns[side].push(turn(sides[side])?);
        }
    }
    Ok(turns)
}

fn by_runs<L: Loaded>(sides: [&L; 2], effort: Effort) -> Result<Measurement, Refusal> {
    let [base, trial] = rounds(sides, effort, |side| run_turn(side, TURN))?;
    Ok(Measurement { whole: compare(&base, &trial, RUN_ERROR), base_seconds: median(base), ..Measurement::default() })
}

fn run_turn<L: Loaded>(side: &L, duration: Duration) -> Result<f64, Refusal> {
    Ok(median(side.time(duration)?.iter().map(Duration::as_secs_f64).collect()))
}

fn by_steps<L: Loaded>(sides: [&L; 2], effort: Effort) -> Result<Measurement, Refusal> {
    let [base, trial] = rounds(sides, effort, profile_turn)?;
    let [base_times, trial_times] = [&base, &trial].map(|turns| times_by_problem(turns));
    let whole = |times: &BTreeMap<&str, Vec<f64>>| -> Vec<f64> {
        (0..base.len()).map(|round| times.values().map(|times| times[round]).sum()).collect()
    };
    let (base_whole, trial_whole) = (whole(&base_times), whole(&trial_times));
    let [base_code, trial_code] = [&base, &trial].map(|turns| {
        let mut code = HashMap::<_, Vec<_>>::new();
        turns[0]
            .iter()
            .for_each(|step| code.entry(step.problem.as_str()).or_default().push((&step.kernel, step.tasks)));
        code
    });
    let total = median(trial_whole.clone()).max(f64::MIN_POSITIVE);
    let timing = |(&problem, times): (&&str, &Vec<f64>)| {
        let before = base_times.get(problem).filter(|_| base_code.get(problem) != trial_code.get(problem));
        let change = before.map(|before| compare(before, times, STEP_ERROR));
        (problem.to_owned(), Timing { change, share: median(times.clone()) / total })
    };
    Ok(Measurement {
        whole: compare(&base_whole, &trial_whole, STEP_ERROR),
        base_seconds: median(base_whole),
        problems: trial_times.iter().map(timing).collect(),
        ..Measurement::default()
    })
}

/// The steps, each with its best time in a turn.
fn profile_turn<L: Loaded>(side: &L) -> Result<Vec<Step>, Refusal> {
    let start = Instant::now();
    let mut best = side.profile()?;
    let mut is_wanted = best.iter().map(|step| step.time).sum::<Duration>() < SHORT_RUN;
    while is_wanted {
        best.iter_mut().zip(side.profile()?).for_each(|(best, step)| best.time = best.time.min(step.time));
        is_wanted = start.elapsed() < TURN;
    }
    Ok(best)
}

/// Each problem's seconds in each round.
fn times_by_problem(turns: &[Vec<Step>]) -> BTreeMap<&str, Vec<f64>> {
    let mut times = BTreeMap::new();
    for (position, step) in turns[0].iter().enumerate() {
        let own = turns.iter().map(|turn| turn.get(position).unwrap_or(step).time.as_secs_f64());
        let limit = INTERRUPTED * own.clone().fold(f64::INFINITY, f64::min);
        let sums = times.entry(step.problem.as_str()).or_insert_with(|| vec![0.0; turns.len()]);
        sums.iter_mut().zip(own).for_each(|(sum, time)| *sum += time.min(limit));
    }
    times
}

fn compare(base: &[f64], trial: &[f64], least_error: f64) -> Estimate {
    const TICK: f64 = 1e-9;
    // From the median distance of normal samples to the standard error of their median.
    const SCALE: f64 = 1.86;
    let ratios: Vec<_> = base.iter().zip(trial).map(|(base, trial)| ((trial + TICK) / (base + TICK)).ln()).collect();
    let mean = median(ratios.clone());
    let spread = median(ratios.iter().map(|ratio| (ratio - mean).abs()).collect());
    Estimate { mean, error: (SCALE * spread / (ratios.len() as f64).sqrt()).hypot(least_error) }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let middle = |position: usize| values.get(position).copied().unwrap_or(0.0);
    middle(values.len().saturating_sub(1) / 2).midpoint(middle(values.len() / 2))
}
