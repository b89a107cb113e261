//! An element as a function of a kernel's axes.

use kernway_base::{DType, Dim, Shape};
use kernway_graph::Op;

pub type TermId = usize;

#[derive(Debug)]
pub struct Formula {
    /// The extents of the axes.
    pub shape: Shape,
    /// Each term comes after those that it uses.
    pub terms: Vec<(Term, DType)>,
    pub result: TermId,
}

/// A term with a `guard` touches no memory and reports nothing where that `bool` term is false.
#[derive(Debug)]
pub enum Term {
    /// The anchor's result at this place.
    Anchor,
    /// The bits of one element.
    Constant(u64),
    Index(Linear),
    /// Whether an index is in `0..extent`.
    Within {
        index: Linear,
        extent: Dim,
    },
    Load {
        slot: usize,
        at: Linear,
        guard: Option<TermId>,
    },
    /// An elementwise operator, and the slot in which it reports bad data if it can meet any.
    Apply {
        op: Op,
        inputs: Vec<TermId>,
        check: Option<usize>,
        guard: Option<TermId>,
    },
}

/// `offset`, plus a multiple of each axis, plus multiples of `i64` terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Linear {
    pub offset: Dim,
    pub strides: Vec<Dim>,
    pub indirect: Vec<(TermId, Dim)>,
}

/// A buffer's elements at a linear function of the axes alone. An axis of extent 1 has stride 0.
#[derive(Clone, Debug)]
pub struct View {
    pub slot: usize,
    pub at: Linear,
    pub shape: Shape,
}

/// Neighbouring axes that can be walked as one, by letting the last of them run on to `extent`.
#[derive(Clone, Debug)]
pub struct Run {
    pub axis: usize,
    pub extent: Dim,
}

impl Formula {
    pub fn dtype(&self) -> DType {
        self.terms[self.result].1
    }

    /// # Panics
    /// If this is not an operand that placement made a view.
    pub fn view(&self) -> View {
        match &self.terms[self.result].0 {
            Term::Load { slot, at, guard: None } => View { slot: *slot, at: at.clone(), shape: self.shape.clone() },
            other => unreachable!("an operand that must be in memory is {other:?}"),
        }
    }

    /// Every way in which the formula depends on its axes.
    pub fn linears(&self) -> impl Iterator<Item = &Linear> + Clone {
        self.terms.iter().filter_map(|(term, _)| match term {
            Term::Index(linear) | Term::Within { index: linear, .. } | Term::Load { at: linear, .. } => Some(linear),
            _ => None,
        })
    }
}

impl Linear {
    pub fn constant(rank: usize, offset: Dim) -> Linear {
        Linear { offset, strides: vec![Dim::from(0); rank], indirect: Vec::new() }
    }

    pub fn plus(mut self, other: &Linear, times: &Dim) -> Linear {
        self.offset = &self.offset + &other.offset * times;
        self.strides.iter_mut().zip(&other.strides).for_each(|(stride, more)| *stride = &*stride + more * times);
        self.indirect.extend(other.indirect.iter().map(|(term, factor)| (*term, factor * times)));
        self
    }
}

/// Merges `axes` of `shape` wherever all of `linears` allow it, and drops those of extent 1.
pub fn merge_axes<'a>(
    shape: &[Dim],
    axes: impl IntoIterator<Item = usize>,
    linears: impl Iterator<Item = &'a Linear> + Clone,
) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for axis in axes.into_iter().filter(|&axis| !shape[axis].is(1)) {
        let continues = |run: &Run| linears.clone().all(|at| at.strides[run.axis] == &at.strides[axis] * &shape[axis]);
        match runs.last_mut() {
            Some(run) if continues(run) => *run = Run { axis, extent: &run.extent * &shape[axis] },
            _ => runs.push(Run { axis, extent: shape[axis].clone() }),
        }
    }
    runs
}
