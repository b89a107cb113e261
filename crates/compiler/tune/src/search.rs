//! The search for one model on one kind of device: which trials to make next, and what to conclude from them.

use std::collections::BTreeMap;
use std::time::Duration;

use kernway_graph::{Knob, Setting, Survey, Table};

use crate::cost_model::{CostModel, Move};
use crate::problem::{Candidate, Problem};
use crate::protocol::{Estimate, Measurement, Purpose, RELEASE};
use crate::records::{Attempt, now};
use crate::{Record, Records, Result};

/// A problem with this share of the time that is left to tune is in every trial, and a smaller one in fewer.
const FULL_SHARE: f64 = 0.03;
const LEAST_SHARE: f64 = 0.001;
/// Where steps overlap, a batch screens about this many candidates for each core that compiles them.
const SCREENED_PER_CORE: usize = 2;
/// Any candidate may turn out this much better than it promises.
const LUKEWARM: f64 = 0.02;

/// How far tuning has come on one kind of device.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    pub device: String,
    /// Candidates that this run judged, and that earlier runs had.
    pub candidates: usize,
    pub resumed: usize,
    pub trials: usize,
    pub failed_trials: usize,
    /// One run with the defaults, once it has been measured.
    pub default_time: Option<Duration>,
    /// Over the defaults: as last measured, times what has won since.
    pub speedup: f64,
    /// The same before the search began.
    pub first_speedup: f64,
    /// The model's records.
    pub kept: Vec<Record>,
    /// Whether nothing is left to try.
    pub is_exhausted: bool,
}

pub(crate) struct Batch {
    pub base: Table,
    pub trials: Vec<Trial>,
}

#[derive(Clone)]
pub(crate) struct Trial {
    pub purpose: Purpose,
    pub changes: Table,
}

pub(crate) struct Search<'a> {
    records: &'a Records,
    overlaps: bool,
    /// Whether it starts from the worst values, and so must not fall back on the defaults.
    is_handicapped: bool,
    problems: BTreeMap<String, Problem>,
    model: CostModel,
    /// Halves of trials that failed, to find the candidate at fault.
    suspects: Vec<Table>,
    /// Whether the best settings have changed since they were last set against the defaults.
    pub needs_review: bool,
    has_failed_review: bool,
    pub trials_out: usize,
    pub standing: Standing,
}

impl<'a> Search<'a> {
    pub(crate) fn new(records: &'a Records, device: &str, overlaps: bool, is_handicapped: bool) -> Search<'a> {
        Search {
            records,
            overlaps,
            is_handicapped,
            problems: BTreeMap::new(),
            model: CostModel::default(),
            suspects: Vec::new(),
            needs_review: true,
            has_failed_review: false,
            trials_out: 0,
            standing: Standing { device: device.to_owned(), speedup: 1.0, first_speedup: 1.0, ..Standing::default() },
        }
    }

    /// Takes up the problems of the defaults' survey where earlier runs left them. Only the first call counts.
    pub(crate) fn begin(&mut self, survey: Survey) -> Result<()> {
        if !self.problems.is_empty() {
            return Ok(());
        }
        self.problems =
            survey.into_iter().map(|(name, knobs)| (name, Problem { knobs, ..Problem::default() })).collect();
        self.standing.kept = self.records.list()?;
        self.standing.kept.retain(|it| it.device == self.standing.device && self.problems.contains_key(&it.problem));
        if self.is_handicapped {
            self.problems.values_mut().for_each(|problem| problem.best = worst(&problem.knobs));
            return Ok(());
        }
        for attempt in self.records.attempts(&self.standing.device)? {
            if let Some((turn, change)) = &attempt.lesson {
                self.model.learn(&attempt.problem, turn, *change);
            }
            let Some(problem) = self.problems.get_mut(&attempt.problem) else { continue };
            self.standing.resumed += 1;
            *problem.tried.entry(attempt.setting.clone()).or_default() += 1;
            if attempt.has_won {
                problem.best = attempt.setting;
                (problem.won_at, problem.gain) = (attempt.time, attempt.gain);
            }
        }
        for record in &self.standing.kept {
            if let Some(problem) = self.problems.get_mut(&record.problem).filter(|it| it.won_at <= record.time) {
                (problem.best, problem.gain) = (record.setting.clone(), record.speedup.max(1.0).ln());
            }
        }
        Ok(())
    }

    pub(crate) fn review(&mut self) -> Batch {
        self.needs_review = false;
        self.hand_out(Table::new(), vec![Trial { purpose: Purpose::Review, changes: self.best() }])
    }

    /// The next trials for a worker that compiles on so many cores. There may be none.
    pub(crate) fn explore(&mut self, cores: usize) -> Batch {
        let mut trials = Vec::new();
        if let Some(changes) = self.suspects.pop() {
            self.mark(&changes, true);
            trials.push(Trial { purpose: Purpose::Steps, changes });
        } else if self.overlaps {
            let mut screened = 0;
            while screened < SCREENED_PER_CORE * cores && trials.len() < cores.div_ceil(4) {
                let Some(trial) = self.trial_of_many() else { break };
                screened += trial.changes.len();
                trials.push(trial);
            }
            let lukewarm = if trials.is_empty() { cores } else { cores / 2 };
            trials.extend(self.trials_of_one(cores, lukewarm));
        } else {
            trials.extend(self.trial_of_many());
        }
        self.hand_out(self.best(), trials)
    }

    fn hand_out(&mut self, base: Table, trials: Vec<Trial>) -> Batch {
        self.trials_out += trials.len();
        Batch { base, trials }
    }

    fn best(&self) -> Table {
        let tuned = self.problems.iter().filter(|(_, problem)| !problem.best.is_empty());
        tuned.map(|(name, problem)| (name.clone(), problem.best.clone())).collect()
    }

    fn trial_of_many(&mut self) -> Option<Trial> {
        let mut open: Vec<_> = self.problems.iter_mut().filter(|(_, problem)| problem.share >= LEAST_SHARE).collect();
        let mut changes = Table::new();
        while changes.is_empty() && !open.is_empty() {
            let total: f64 = open.iter().map(|(_, problem)| problem.share).sum();
            open.retain_mut(|(name, problem)| {
                problem.credit += (problem.share / total / FULL_SHARE).min(1.0);
                if problem.credit < 1.0 {
                    return true;
                }
                problem.credit -= 1.0;
                problem.propose(name, &self.model).map(|setting| changes.insert((*name).clone(), setting)).is_some()
            });
        }
        (!changes.is_empty()).then_some(Trial { purpose: Purpose::Steps, changes })
    }

    /// For the screened candidates that may save the most, of which at most `lukewarm` promise nothing.
    fn trials_of_one(&mut self, most: usize, lukewarm: usize) -> Vec<Trial> {
        let mut waiting = Vec::new();
        for (name, Problem { candidates, share, .. }) in &mut self.problems {
            let screened = candidates.iter_mut().filter(|it| !it.is_in_trial && it.screening.is_some());
            let mut own: Vec<_> = screened.map(|candidate| (candidate.promise(name, &self.model), candidate)).collect();
            own.sort_by(|a, b| a.0.total_cmp(&b.0));
            // Only one of a problem's candidates can win, so its runners-up count for less.
            let ranked = own.into_iter().zip(1u32..);
            waiting.extend(ranked.map(|((promise, candidate), rank)| {
                (promise < 0.0, *share * (LUKEWARM - promise).max(LUKEWARM / 8.0) / f64::from(rank), name, candidate)
            }));
        }
        waiting.sort_by(|a, b| b.1.total_cmp(&a.1));
        let count = (waiting.iter().filter(|(is_promising, ..)| *is_promising).count() + lukewarm).min(most);
        let trial = |(_, _, name, candidate): (_, _, &String, &mut Candidate)| {
            candidate.is_in_trial = true;
            Trial { purpose: Purpose::Alone, changes: [(name.clone(), candidate.setting.clone())].into() }
        };
        waiting.into_iter().take(count).map(trial).collect()
    }

    /// Takes back a trial that says nothing of its candidates.
    pub(crate) fn withdraw(&mut self, trial: &Trial) {
        self.trials_out -= 1;
        self.needs_review |= trial.purpose == Purpose::Review;
        self.mark(&trial.changes, false);
    }

    /// Whether a trial still has a candidate: a win ends the other candidates of its problem.
    pub(crate) fn is_wanted(&mut self, trial: &Trial) -> bool {
        trial.purpose == Purpose::Review || trial.changes.iter().any(|(name, it)| self.candidate(name, it).is_some())
    }

    /// A lost worker may be bad luck. A wrong output never is, even if it does not come again.
    pub(crate) fn fail(&mut self, trial: &Trial, may_be_luck: bool) -> Result<()> {
        self.trials_out -= 1;
        self.standing.trials += 1;
        self.standing.failed_trials += 1;
        if trial.purpose == Purpose::Review {
            self.needs_review = true;
            self.has_failed_review = may_be_luck && !self.has_failed_review;
            return if self.has_failed_review { Ok(()) } else { self.retreat(&trial.changes) };
        }
        match Vec::from_iter(&trial.changes).as_slice() {
            [(name, setting)] => {
                self.judge(name, setting, None);
                // Twice, which leaves it no second chance.
                self.records.note(&[(); 2].map(|()| self.attempt(name, setting, false, None)))
            }
            all => {
                let half = |half: &[(&String, &Setting)]| half.iter().map(|&(a, b)| (a.clone(), b.clone())).collect();
                self.suspects.extend(all.chunks(all.len().div_ceil(2)).map(half));
                Ok(())
            }
        }
    }

    pub(crate) fn learn(&mut self, trial: &Trial, mut measured: Measurement) -> Result<()> {
        self.trials_out -= 1;
        self.standing.trials += 1;
        if trial.purpose == Purpose::Review {
            return self.conclude(&trial.changes, measured);
        }
        let (overlaps, mut attempts) = (self.overlaps, Vec::new());
        for (name, setting) in &trial.changes {
            let share = self.problems[name].share;
            let Some(candidate) = self.candidate(name, setting) else { continue };
            candidate.is_in_trial = false;
            if let Some(knobs) = measured.survey.remove(name) {
                candidate.knobs = knobs;
            }
            let (whole, by_steps) = (measured.whole, measured.problems.get(name).and_then(|timing| timing.change));
            match (trial.purpose, by_steps) {
                (Purpose::Alone, _) => {
                    candidate.measurements.push(Estimate { mean: whole.mean / share, error: whole.error / share });
                }
                (_, Some(change)) if overlaps => candidate.screening = Some(change.mean),
                // The same code as before is no faster, whatever the clock says.
                (_, change) => candidate.measurements.push(change.unwrap_or_default()),
            }
            if let Some(has_won) = candidate.verdict() {
                let lesson = candidate.turn.clone().map(|turn| (turn, candidate.change()));
                lesson.iter().for_each(|(turn, change)| self.model.learn(name, turn, *change));
                self.judge(name, setting, Some(has_won));
                attempts.push(self.attempt(name, setting, has_won, lesson));
            }
        }
        self.records.note(&attempts)
    }

    /// Ends a candidate, which has won, lost or failed.
    fn judge(&mut self, name: &str, setting: &Setting, has_won: Option<bool>) {
        let Some(problem) = self.problems.get_mut(name) else { return };
        *problem.tried.entry(setting.clone()).or_default() += if has_won == Some(false) { 1 } else { 2 };
        self.standing.candidates += 1;
        let Some(candidate) = problem.candidates.extract_if(.., |it| it.setting == *setting).next() else { return };
        if has_won == Some(true) {
            let ratio = candidate.change().exp();
            problem.gain -= candidate.change();
            self.standing.speedup /= 1.0 - problem.share * (1.0 - ratio);
            problem.share *= ratio / (1.0 - problem.share * (1.0 - ratio));
            problem.tried.entry(std::mem::replace(&mut problem.best, candidate.setting)).or_insert(1);
            problem.knobs = candidate.knobs;
            problem.candidates.clear();
            self.needs_review = true;
        }
    }

    /// Keeps those of the `reviewed` settings that beat their defaults, if the whole model does.
    fn conclude(&mut self, reviewed: &Table, mut measured: Measurement) -> Result<()> {
        self.has_failed_review = false;
        self.standing.speedup = if reviewed.is_empty() { 1.0 } else { (-measured.whole.mean).exp() };
        if self.standing.default_time.is_none() {
            self.standing.first_speedup = self.standing.speedup;
        }
        self.standing.default_time = Duration::try_from_secs_f64(measured.base_seconds).ok();
        let (unset, mut records, mut losers) = (Setting::new(), Vec::new(), Vec::new());
        for (name, problem) in &mut self.problems {
            let (setting, timing) = (reviewed.get(name).unwrap_or(&unset), measured.problems.get(name));
            problem.share = timing.map_or(0.0, |timing| timing.share);
            if *setting == problem.best {
                problem.knobs = measured.survey.remove(name).unwrap_or_default();
            }
            let change = timing.and_then(|timing| timing.change).filter(|_| !setting.is_empty());
            let (setting, speedup) = match change {
                // Only the whole was judged, so the records must be just what was reviewed.
                _ if self.overlaps && measured.whole.mean >= 0.0 => continue,
                _ if self.overlaps => (setting, problem.gain.exp()),
                Some(change) if change.mean < 0.0 => (setting, (-change.mean).exp()),
                Some(change) if change.mean < 2.0 * change.error => continue,
                _ => (&unset, 1.0),
            };
            if change.is_some() && setting.is_empty() {
                losers.push(name.clone());
            }
            let (device, problem) = (self.standing.device.clone(), name.clone());
            records.push(Record { device, problem, setting: setting.clone(), speedup, time: now() });
        }
        // A search from the worst values knows nothing of the records, so it may only better them.
        let betters =
            |new: &Record| self.standing.kept.iter().all(|old| old.problem != new.problem || old.speedup < new.speedup);
        records.retain(|new| match new.setting.is_empty() {
            true => !self.is_handicapped,
            false => measured.whole.mean < 0.0 && (!self.is_handicapped || betters(new)),
        });
        self.keep(records)?;
        if self.is_handicapped || reviewed.is_empty() {
            Ok(())
        } else if measured.whole.mean > 2.0 * measured.whole.error {
            self.retreat(reviewed)
        } else {
            self.reset(losers.into_iter().map(|name| (name, Setting::new())).collect())
        }
    }

    /// Goes back from settings that harm the whole model to its records, or if they are its records, to the defaults.
    fn retreat(&mut self, harmful: &Table) -> Result<()> {
        let kept = |search: &Search| -> Table {
            search.standing.kept.iter().map(|record| (record.problem.clone(), record.setting.clone())).collect()
        };
        if kept(self) == *harmful {
            let blank =
                |record: &Record| Record { setting: Setting::new(), speedup: 1.0, time: now(), ..record.clone() };
            self.keep(self.standing.kept.iter().map(blank).collect())?;
        }
        let kept = kept(self);
        self.reset(
            self.problems.keys().map(|name| (name.clone(), kept.get(name).cloned().unwrap_or_default())).collect(),
        )
    }

    fn reset(&mut self, settings: Table) -> Result<()> {
        let mut attempts = Vec::new();
        for (name, setting) in settings {
            let Some(problem) = self.problems.get_mut(&name).filter(|problem| problem.best != setting) else {
                continue;
            };
            // Its knobs come with the next review.
            (problem.best, problem.knobs, problem.candidates) = (setting.clone(), BTreeMap::new(), Vec::new());
            problem.gain = 0.0;
            self.needs_review = true;
            attempts.push(self.attempt(&name, &setting, true, None));
        }
        self.records.note(&attempts)
    }

    /// Stores those of `records` that say something new.
    fn keep(&mut self, mut records: Vec<Record>) -> Result<()> {
        let kept = &mut self.standing.kept;
        records.retain(|new| match kept.iter().find(|old| old.problem == new.problem) {
            Some(old) => old.setting != new.setting,
            None => !new.setting.is_empty(),
        });
        kept.retain(|old| records.iter().all(|new| new.problem != old.problem));
        kept.extend(records.iter().filter(|new| !new.setting.is_empty()).cloned());
        self.records.keep(&records)
    }

    fn mark(&mut self, changes: &Table, is_in_trial: bool) {
        for (name, setting) in changes {
            if let Some(candidate) = self.candidate(name, setting) {
                candidate.is_in_trial = is_in_trial;
            }
        }
    }

    fn candidate(&mut self, name: &str, setting: &Setting) -> Option<&mut Candidate> {
        self.problems.get_mut(name)?.candidates.iter_mut().find(|candidate| candidate.setting == *setting)
    }

    fn attempt(&self, problem: &str, setting: &Setting, has_won: bool, lesson: Option<(Move, f64)>) -> Attempt {
        let gain = self.problems.get(problem).map_or(0.0, |problem| problem.gain);
        let (release, device, problem) = (RELEASE.to_owned(), self.standing.device.clone(), problem.to_owned());
        Attempt { release, device, problem, setting: setting.clone(), has_won, gain, lesson, time: now() }
    }
}

/// Each knob at the value that the cost model likes least.
fn worst(knobs: &BTreeMap<String, Knob>) -> Setting {
    let worst = |(name, knob): (&String, &Knob)| {
        let turns = (0..knob.candidates.len()).filter(|&to| to != knob.chosen).map(|to| Move::new(name, knob, to));
        Some((name.clone(), turns.max_by(|a, b| a.prior.total_cmp(&b.prior))?.to))
    };
    knobs.iter().filter_map(worst).collect()
}
