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
        let (a, b) = ordered(self.clone(), other.into());
        match () {
            () if a.is_at_most(&b) => a,
            () if b.is_at_most(&a) => b,
            () => Atom::Min(a, b).into(),
        }
    }

    pub fn larger(&self, other: impl Into<Dim>) -> Dim {
        let (a, b) = ordered(self.clone(), other.into());
        match () {
            () if a.is_at_most(&b) => b,
            () if b.is_at_most(&a) => a,
            () => Atom::Max(a, b).into(),
        }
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

fn ordered(a: Dim, b: Dim) -> (Dim, Dim) {
    if a <= b { (a, b) } else { (b, a) }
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
