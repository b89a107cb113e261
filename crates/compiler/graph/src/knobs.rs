//! The choices that packing and the templates leave to the tuner.
//!
//! A knob changes speed only: each of its candidates must give the right result at every shape. A table names values by
//! their text, and a text that is no candidate is passed over, so no table can make a wrong kernel.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::memory::Memory;

/// Values by the knob's name. A knob that is left out has its default.
pub type Setting = BTreeMap<String, String>;
/// Settings by the problem: an operator and its operands' types, whatever model it is in.
pub type Table = BTreeMap<String, Setting>;
/// The knobs that one compile asked for, by problem and name. Which they are may depend on other knobs' values.
pub type Survey = BTreeMap<String, BTreeMap<String, Knob>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Knob {
    pub candidates: Vec<String>,
    /// A cost in any unit for each candidate, or none at all.
    pub estimates: Vec<f64>,
    /// Positions among the candidates.
    pub default: usize,
    pub chosen: usize,
}

/// The values that a graph is compiled with. By default there are none.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    table: Arc<Table>,
    survey: Option<Arc<Mutex<Survey>>>,
    memory: Option<Arc<Memory>>,
}

/// One problem's knobs. The default gives each its default.
#[derive(Clone, Default)]
pub struct Knobs(Option<Arc<(String, Tuning)>>);

/// Several sizes as one value, such as a tile's `128x64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes<const N: usize>(pub [usize; N]);

impl Tuning {
    pub fn new(table: Arc<Table>) -> Tuning {
        Tuning { table, ..Tuning::default() }
    }

    /// Also notes each knob that is asked for. The plan's steps then name their scratch memory and their problem in
    /// place of the model's nodes, and kernels are named by their contents.
    pub fn surveying(table: Table, memory: Arc<Memory>) -> Tuning {
        Tuning { table: Arc::new(table), survey: Some(Arc::default()), memory: Some(memory) }
    }

    pub fn memory(&self) -> Option<&Memory> {
        self.memory.as_deref()
    }

    pub fn is_surveying(&self) -> bool {
        self.survey.is_some()
    }

    /// What has been noted so far, by this and by its clones.
    pub fn survey(&self) -> Survey {
        self.survey.iter().flat_map(|survey| survey.lock().unwrap_or_else(PoisonError::into_inner).clone()).collect()
    }

    pub fn knobs(&self, problem: impl FnOnce() -> String) -> Knobs {
        Knobs((self.is_surveying() || !self.table.is_empty()).then(|| Arc::new((problem(), self.clone()))))
    }
}

impl Knobs {
    pub fn problem(&self) -> Option<&str> {
        self.0.as_deref().map(|(problem, _)| problem.as_str())
    }

    /// The table's value if it is one of `candidates`, and otherwise `default`, which need not be among them.
    pub fn pick<T: PartialEq + Display>(&self, name: &str, default: T, candidates: impl IntoIterator<Item = T>) -> T {
        self.ask(name, default, candidates, None)
    }

    /// Like [`Knobs::pick`], with a cost model that tells the tuner what to try first.
    pub fn pick_estimated<T: PartialEq + Display>(
        &self,
        name: &str,
        default: T,
        candidates: impl IntoIterator<Item = T>,
        estimate: impl Fn(&T) -> f64,
    ) -> T {
        self.ask(name, default, candidates, Some(&estimate))
    }

    /// A size from an eighth of `default` to eight times it, within `limits`.
    pub fn size(&self, name: &str, default: usize, limits: RangeInclusive<usize>) -> usize {
        let scaled = [1, 2, 4, 6, 8, 12, 16, 32, 64].map(|eighths| default.saturating_mul(eighths).div_ceil(8));
        self.pick(name, default, scaled.map(|size| size.min(*limits.end()).max(*limits.start())))
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.pick(name, default, [false, true])
    }

    fn ask<T: PartialEq + Display>(
        &self,
        name: &str,
        default: T,
        candidates: impl IntoIterator<Item = T>,
        estimate: Option<&dyn Fn(&T) -> f64>,
    ) -> T {
        let Some((problem, tuning)) = self.0.as_deref() else { return default };
        let mut values = Vec::new();
        for candidate in candidates {
            if !values.contains(&candidate) {
                values.push(candidate);
            }
        }
        let default = values.iter().position(|value| *value == default).unwrap_or_else(|| {
            values.push(default);
            values.len() - 1
        });
        let candidates: Vec<_> = values.iter().map(T::to_string).collect();
        let wanted = tuning.table.get(problem).and_then(|setting| setting.get(name));
        let chosen = candidates.iter().position(|text| Some(text) == wanted).unwrap_or(default);
        if let Some(survey) = tuning.survey.as_ref().filter(|_| values.len() > 1) {
            let estimates = estimate.map_or(Vec::new(), |estimate| values.iter().map(estimate).collect());
            let mut survey = survey.lock().unwrap_or_else(PoisonError::into_inner);
            let knob = Knob { candidates, estimates, default, chosen };
            survey.entry(problem.clone()).or_default().entry(name.to_owned()).or_insert(knob);
        }
        values.swap_remove(chosen)
    }
}

impl fmt::Debug for Knobs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Knobs").field(&self.problem()).finish()
    }
}

impl<const N: usize> Display for Sizes<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|size| size.to_string()).join("x"))
    }
}
