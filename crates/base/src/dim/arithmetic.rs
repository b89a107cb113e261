use std::ops::{Add, Mul, Neg, Sub};

use super::{Atom, Dim, Symbol, Term, div_floor};

impl Dim {
    /// Division that rounds down; zero if `divisor` is zero.
    ///
    /// Common factors cancel, so `n * 8 / n` is 8 even where `n` is 0: the answer that reshaping an empty batch needs.
    pub fn div_floor(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        if let (Some(a), Some(b)) = (self.as_const(), divisor.as_const()) {
            return Dim::from(i64::try_from(div_floor(a.into(), b.into())).unwrap_or(i64::MAX));
        }
        if divisor.is(0) {
            return Dim::from(0);
        }
        if let Some(quotient) = self.div_exact(&divisor) {
            return quotient;
        }
        match divisor.as_const() {
            Some(constant) if constant > 0 => self.div_by_positive(constant),
            _ => Atom::Div(self.clone(), divisor).into(),
        }
    }

    /// Division by a positive `divisor` that rounds up.
    pub fn div_ceil(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        self.div_exact(&divisor).unwrap_or_else(|| (self + &divisor - 1).div_floor(divisor))
    }

    /// The remainder of [`Dim::div_floor`].
    pub fn modulo(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        self - self.div_floor(&divisor) * divisor
    }

    /// The quotient, if `divisor` divides this as a polynomial.
    pub fn div_exact(&self, divisor: &Dim) -> Option<Dim> {
        let lead = divisor.leading_term()?;
        let (mut rest, mut quotient) = (self.clone(), Dim::from(0));
        while let Some(mut term) = rest.leading_term() {
            for factor in &lead.factors {
                term.factors.remove(term.factors.iter().position(|atom| atom == factor)?);
            }
            if term.coefficient.checked_rem(lead.coefficient)? != 0 || term.coefficient.unsigned_abs() > 1 << 62 {
                return None;
            }
            term.coefficient /= lead.coefficient;
            let part = Dim::from_terms(vec![term], 0);
            rest = rest - &part * divisor;
            quotient = quotient + part;
        }
        Some(quotient)
    }

    /// Named apart from `Ord::min`, which orders forms, not values.
    pub fn smaller(&self, other: impl Into<Dim>) -> Dim {
        self.extreme(other.into(), false)
    }

    pub fn larger(&self, other: impl Into<Dim>) -> Dim {
        self.extreme(other.into(), true)
    }

    /// Cancels clamps that complement each other: `min(n, 3) + max(n - 3, 0)`, an axis cut and joined again, is `n`.
    pub fn rejoined(&self) -> Dim {
        let clamps = || self.terms.iter().filter(|term| term.coefficient == 1).map(|term| term.factors.as_slice());
        let cancel = |pair: (&[Atom], &[Atom])| {
            let ([low @ Atom::Min(a, b)], [high @ Atom::Max(c, d)]) = pair else { return None };
            let is_modest = |dim: &Dim| dim.bounds().0 > -(1 << 48) && dim.bounds().1 < 1 << 48;
            let (sum, _) = [(a + d, b + c), (a + c, b + d)].into_iter().find(|(x, y)| x == y && is_modest(x))?;
            Some(self - Dim::from(low.clone()) - Dim::from(high.clone()) + sum)
        };
        clamps().flat_map(|a| clamps().map(move |b| (a, b))).find_map(cancel).unwrap_or_else(|| self.clone())
    }

    /// Opens up the clamps on both sides, so that a chain of slices does not double the size's form at each link.
    fn extreme(&self, other: Dim, is_max: bool) -> Dim {
        let loses = |a: &Dim, b: &Dim| if is_max { a.is_at_most(b) } else { b.is_at_most(a) };
        let winners = |mut candidates: Vec<Dim>| {
            candidates.sort();
            candidates.into_iter().fold(Vec::new(), |mut winners: Vec<Dim>, candidate| {
                if !winners.iter().any(|winner| loses(&candidate, winner)) {
                    winners.retain(|winner| !loses(winner, &candidate));
                    winners.push(candidate);
                }
                winners
            })
        };
        let plain = winners(vec![self.clone(), other]);
        let opened =
            winners((0..3).fold(plain.clone(), |dims, _| dims.iter().flat_map(|dim| dim.choices(is_max)).collect()));
        let best = if plain.len() > 1 && opened.len() <= 2 { opened } else { plain };
        let join = |a, b| Dim::from(if is_max { Atom::Max(a, b) } else { Atom::Min(a, b) });
        best.into_iter().reduce(join).unwrap_or_default()
    }

    /// Two values of which this is the larger (or the smaller), if one of its terms is a clamp; otherwise itself.
    fn choices(&self, is_max: bool) -> Vec<Dim> {
        let is_modest = |dim: &Dim| dim.bounds().0 > -(1 << 48) && dim.bounds().1 < 1 << 48;
        let split = |term: &Term| {
            let sides = match (term.factors.as_slice(), (term.coefficient > 0) == is_max) {
                ([Atom::Max(a, b)], true) | ([Atom::Min(a, b)], false) => [a, b],
                _ => return None,
            };
            let rest = self - Dim::from_terms(vec![term.clone()], 0);
            let choices = sides.map(|side| &rest + side * term.coefficient);
            // Saturated arithmetic would not be exact.
            (is_modest(&rest) && choices.iter().all(is_modest)).then(|| choices.to_vec())
        };
        self.terms.iter().find_map(split).unwrap_or_else(|| vec![self.clone()])
    }

    /// Takes whole multiples out of the division and merges nested ones, so that a chain of strided layers stays small.
    fn div_by_positive(&self, divisor: i64) -> Dim {
        let (mut whole, rest): (Vec<_>, Vec<_>) =
            self.terms.iter().cloned().partition(|term| term.coefficient % divisor == 0);
        whole.iter_mut().for_each(|term| term.coefficient /= divisor);
        let whole = Dim::from_terms(whole, self.constant.div_euclid(divisor));
        let (rest, offset) = (Dim::from_terms(rest, 0), self.constant.rem_euclid(divisor));
        if rest.is(0) {
            return whole;
        }
        if let Some(Atom::Div(inner, by)) = rest.as_atom()
            && let Some(by) = by.as_const().filter(|by| *by > 0)
            && let Some(both) = by.checked_mul(divisor)
        {
            return whole + (inner + offset * by).div_floor(both);
        }
        whole + Dim::from(Atom::Div(rest + offset, divisor.into()))
    }

    /// The greatest term in graded order, which multiplication preserves; `None` for zero.
    fn leading_term(&self) -> Option<Term> {
        let symbolic = self.terms.iter().max_by_key(|term| (term.factors.len(), &term.factors)).cloned();
        symbolic.or((self.constant != 0).then_some(Term { factors: Vec::new(), coefficient: self.constant }))
    }

    fn from_terms(mut unsorted: Vec<Term>, mut constant: i64) -> Dim {
        unsorted.sort();
        let mut terms: Vec<Term> = Vec::with_capacity(unsorted.len());
        for term in unsorted {
            match terms.last_mut() {
                _ if term.factors.is_empty() => constant = constant.saturating_add(term.coefficient),
                Some(last) if last.factors == term.factors => {
                    last.coefficient = last.coefficient.saturating_add(term.coefficient);
                }
                _ => terms.push(term),
            }
        }
        terms.retain(|term| term.coefficient != 0);
        Dim { terms, constant }
    }

    fn plus(&self, other: Dim) -> Dim {
        Dim::from_terms([self.terms.clone(), other.terms].concat(), self.constant.saturating_add(other.constant))
    }

    fn minus(&self, other: Dim) -> Dim {
        self.plus(other.times(Dim::from(-1)))
    }

    fn times(&self, other: Dim) -> Dim {
        if let (Some(a), Some(b)) = (self.as_const(), other.as_const()) {
            return a.saturating_mul(b).into();
        }
        let all = |dim: &Dim| [&dim.terms[..], &[Term { factors: Vec::new(), coefficient: dim.constant }]].concat();
        let (left, right) = (all(self), all(&other));
        let products = left.iter().flat_map(|a| right.iter().map(move |b| (a, b))).map(|(a, b)| {
            let mut factors = [&a.factors[..], &b.factors].concat();
            factors.sort();
            Term { factors, coefficient: a.coefficient.saturating_mul(b.coefficient) }
        });
        Dim::from_terms(products.collect(), 0)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $how:ident),*) => {$(
        impl<T: Into<Dim>> $name<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$how(other.into())
            }
        }

        impl<T: Into<Dim>> $name<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$how(other.into())
            }
        }
    )*};
}

operators!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for &Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self * -1
    }
}

impl From<i64> for Dim {
    fn from(constant: i64) -> Dim {
        Dim { terms: Vec::new(), constant }
    }
}

impl From<i32> for Dim {
    fn from(constant: i32) -> Dim {
        i64::from(constant).into()
    }
}

impl From<usize> for Dim {
    fn from(constant: usize) -> Dim {
        i64::try_from(constant).unwrap_or(i64::MAX).into()
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Dim {
        dim.clone()
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Dim {
        Atom::Symbol(symbol).into()
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Dim {
        Dim { terms: vec![Term { factors: vec![atom], coefficient: 1 }], constant: 0 }
    }
}
