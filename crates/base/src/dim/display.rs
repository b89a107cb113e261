use std::fmt;

use super::{Atom, Dim};

impl Dim {
    /// The expression with symbol `i` called `names[i]`, or `s<i>` if it has no name.
    pub fn named(&self, names: &[String]) -> String {
        let mut text = String::new();
        for term in &self.terms {
            text += match (text.is_empty(), term.coefficient < 0) {
                (_, true) => "-",
                (false, false) => "+",
                (true, false) => "",
            };
            if term.coefficient.unsigned_abs() != 1 {
                text += &format!("{}*", term.coefficient.unsigned_abs());
            }
            text += &term.factors.iter().map(|atom| atom.named(names)).collect::<Vec<_>>().join("*");
        }
        match self.constant {
            constant if text.is_empty() => constant.to_string(),
            0 => text,
            constant => format!("{text}{constant:+}"),
        }
    }
}

impl Atom {
    fn named(&self, names: &[String]) -> String {
        let (function, a, b) = match self {
            Atom::Symbol(symbol) => {
                return names.get(symbol.0 as usize).cloned().unwrap_or_else(|| format!("s{}", symbol.0));
            }
            Atom::Div(a, b) => ("div", a, b),
            Atom::Min(a, b) => ("min", a, b),
            Atom::Max(a, b) => ("max", a, b),
        };
        format!("{function}({}, {})", a.named(names), b.named(names))
    }
}

/// A shape as `[batch, 3, 224, 224]`.
pub fn display_shape(shape: &[Dim], names: &[String]) -> String {
    format!("[{}]", shape.iter().map(|extent| extent.named(names)).collect::<Vec<_>>().join(", "))
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.named(&[]))
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
