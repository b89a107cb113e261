//! Integers that may depend on a model's free dimensions.

mod arithmetic;
mod display;

pub use display::display_shape;
use serde::{Deserialize, Serialize};

/// A free dimension, by its position in the model's list of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Symbol(pub u32);

impl Symbol {
    /// The largest value that a free dimension may take. Simplification relies on it.
    pub const MAX: i64 = i32::MAX as i64;
}

/// A polynomial over [`Atom`]s in a canonical form, so that `==` proves two sizes equal.
///
/// Arithmetic saturates; a saturated size is far past every limit and is refused where sizes are checked.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dim {
    #[serde(deserialize_with = "deserialize_terms")]
    terms: Vec<Term>,
    constant: i64,
}

/// Serde recurses once for each level, so without a bound a small file could overflow the stack.
fn deserialize_terms<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Term>, D::Error> {
    thread_local!(static DEPTH: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
    let depth = DEPTH.get();
    if depth >= Dim::MAX_DEPTH {
        return Err(serde::de::Error::custom("a size is nested too deeply"));
    }
    DEPTH.set(depth + 1);
    let terms = Vec::deserialize(deserializer);
    DEPTH.set(depth);
    terms
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term {
    /// Sorted, and never empty.
    pub factors: Vec<Atom>,
    pub coefficient: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Atom {
    Symbol(Symbol),
    /// Rounds down. A zero divisor gives zero, which is what an empty tensor's sizes need.
    Div(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
}

pub type Shape = Vec<Dim>;

pub fn element_count(shape: &[Dim]) -> Dim {
    shape.iter().fold(Dim::from(1), |count, extent| count * extent)
}

/// Strides, in elements, of a dense row-major array.
pub fn contiguous_strides(shape: &[Dim]) -> Vec<Dim> {
    let mut strides = vec![Dim::from(1); shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = &strides[axis] * &shape[axis];
    }
    strides
}

/// Something that compiled code assumes of the free dimensions, checked before it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requirement {
    /// Must come to zero.
    pub zero: Dim,
    /// For the user: which node needs what.
    pub reason: String,
}

impl Dim {
    /// The greatest [`Dim::depth`] that can be deserialised.
    pub const MAX_DEPTH: usize = 128;

    /// How many levels of `div`, `min` and `max` this has, plus one.
    pub fn depth(&self) -> usize {
        1 + self.atoms().filter_map(Atom::operands).map(|(a, b)| a.depth().max(b.depth())).max().unwrap_or(0)
    }

    pub fn as_const(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn as_usize(&self) -> Option<usize> {
        self.as_const().and_then(|value| usize::try_from(value).ok())
    }

    pub fn as_symbol(&self) -> Option<Symbol> {
        match self.as_atom()? {
            Atom::Symbol(symbol) => Some(*symbol),
            _ => None,
        }
    }

    /// Whether this is known to be `value`.
    pub fn is(&self, value: i64) -> bool {
        self.as_const() == Some(value)
    }

    /// The value is the sum of these and [`Dim::constant_term`].
    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    pub fn constant_term(&self) -> i64 {
        self.constant
    }

    /// How many atoms this holds at all depths. Callers bound it, and so the cost of arithmetic.
    pub fn complexity(&self) -> usize {
        self.atoms().map(|atom| 1 + atom.operands().map_or(0, |(a, b)| a.complexity() + b.complexity())).sum()
    }

    /// Every symbol mentioned, in order and without repeats.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut found = Vec::new();
        for atom in self.atoms() {
            match atom {
                Atom::Symbol(symbol) => found.push(*symbol),
                Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                    found.extend([a.symbols(), b.symbols()].concat())
                }
            }
        }
        found.sort();
        found.dedup();
        found
    }

    /// The value when symbol `i` is `symbols[i]`; `None` on overflow or a missing symbol.
    pub fn eval(&self, symbols: &[i64]) -> Option<i64> {
        self.terms.iter().try_fold(self.constant, |sum, term| {
            let product = term
                .factors
                .iter()
                .try_fold(term.coefficient, |product, atom| product.checked_mul(atom.eval(symbols)?));
            sum.checked_add(product?)
        })
    }

    /// Inclusive bounds over all values of the symbols. They may be loose.
    pub fn bounds(&self) -> (i128, i128) {
        let constant = i128::from(self.constant);
        self.terms.iter().fold((constant, constant), |(low, high), term| {
            let coefficient = i128::from(term.coefficient);
            let product = term.factors.iter().fold((coefficient, coefficient), |(a, b), atom| {
                let (c, d) = atom.bounds();
                let corners = [a.saturating_mul(c), a.saturating_mul(d), b.saturating_mul(c), b.saturating_mul(d)];
                corners.into_iter().fold((i128::MAX, i128::MIN), |(low, high), x| (low.min(x), high.max(x)))
            });
            (low.saturating_add(product.0), high.saturating_add(product.1))
        })
    }

    /// Whether `self <= other` is provable for all values of the symbols.
    pub fn is_at_most(&self, other: &Dim) -> bool {
        if self.bounds().1 <= other.bounds().0 {
            return true;
        }
        let saturates = |dim: &Dim| dim.constant.unsigned_abs() > 1 << 62;
        if !saturates(self) && !saturates(other) && (other - self).bounds().0 >= 0 {
            return true;
        }
        matches!(self.as_atom(), Some(Atom::Min(a, b)) if a.is_at_most(other) || b.is_at_most(other))
            || matches!(other.as_atom(), Some(Atom::Max(a, b)) if self.is_at_most(a) || self.is_at_most(b))
    }

    fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.terms.iter().flat_map(|term| &term.factors)
    }

    fn as_atom(&self) -> Option<&Atom> {
        match self.terms.as_slice() {
            [Term { factors, coefficient: 1 }] if self.constant == 0 && factors.len() == 1 => factors.first(),
            _ => None,
        }
    }
}

impl Atom {
    fn operands(&self) -> Option<(&Dim, &Dim)> {
        match self {
            Atom::Symbol(_) => None,
            Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => Some((a, b)),
        }
    }

    fn eval(&self, symbols: &[i64]) -> Option<i64> {
        match self {
            Atom::Symbol(symbol) => symbols.get(symbol.0 as usize).copied(),
            Atom::Div(a, b) => i64::try_from(div_floor(a.eval(symbols)?.into(), b.eval(symbols)?.into())).ok(),
            Atom::Min(a, b) => Some(a.eval(symbols)?.min(b.eval(symbols)?)),
            Atom::Max(a, b) => Some(a.eval(symbols)?.max(b.eval(symbols)?)),
        }
    }

    fn bounds(&self) -> (i128, i128) {
        let Some(((a, b), (c, d))) = self.operands().map(|(left, right)| (left.bounds(), right.bounds())) else {
            return (0, Symbol::MAX.into());
        };
        match self {
            Atom::Min(..) => (a.min(c), b.min(d)),
            Atom::Max(..) => (a.max(c), b.max(d)),
            _ if c > 0 => (div_floor(a, c).min(div_floor(a, d)), div_floor(b, c).max(div_floor(b, d))),
            _ if a >= 0 && c >= 0 => (0, b),
            _ => {
                let magnitude = a.saturating_abs().max(b.saturating_abs());
                (-magnitude, magnitude)
            }
        }
    }
}

fn div_floor(a: i128, b: i128) -> i128 {
    if b == 0 { 0 } else { a / b - i128::from(a % b != 0 && (a < 0) != (b < 0)) }
}
