//! A tensor map as one line: `map 0 buffer 1 bytes 2 extents 64, mul 8 s0 tiled 64, 128`.
//!
//! Dimensions are in prefix form, and `s0` is the first free one.

use std::fmt::{self, Display, Formatter};

use kernway_base::{Atom, Dim, Symbol, TensorAccess, TensorMap};

use super::parser::{MAX_NESTING, Words};
use super::printer::list;
use crate::Result;

pub(super) struct Printed<'a>(pub &'a TensorMap);

impl Display for Printed<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let TensorMap { buffer, element_bytes, extents, access } = self.0;
        let dims = |dims: &[Dim]| list(dims.iter().map(prefix_form));
        write!(f, "buffer {buffer} bytes {element_bytes} extents {} ", dims(extents))?;
        match access {
            TensorAccess::Tiled(tile) => write!(f, "tiled {}", list(tile)),
            TensorAccess::Windows { channels, pixels, lower_corner, upper_corner, strides } => {
                let (lower, upper) = (dims(lower_corner), dims(upper_corner));
                write!(f, "windows {channels}, {pixels} from {lower} to {upper} strides {}", list(strides))
            }
        }
    }
}

fn prefix_form(dim: &Dim) -> String {
    let pair = |name, a, b| format!("{name} {} {}", prefix_form(a), prefix_form(b));
    dim.terms().iter().fold(dim.constant_term().to_string(), |sum, term| {
        let product = term.factors.iter().fold(term.coefficient.to_string(), |product, atom| {
            let factor = match atom {
                Atom::Symbol(symbol) => format!("s{}", symbol.0),
                Atom::Min(a, b) => pair("min", a, b),
                Atom::Max(a, b) => pair("max", a, b),
                Atom::Div(a, b) => pair("div", a, b),
            };
            if product == "1" { factor } else { format!("mul {product} {factor}") }
        });
        if sum == "0" { product } else { format!("add {sum} {product}") }
    })
}

impl Words<'_> {
    pub(super) fn tensor_map(&mut self) -> Result<TensorMap> {
        let buffer = self.keyword("buffer")?.number()?;
        let element_bytes = self.keyword("bytes")?.number()?;
        self.keyword("extents")?;
        let mut extents = Vec::new();
        while !matches!(self.peek(), Some("tiled" | "windows")) {
            extents.push(self.dim(0)?);
        }
        let access = if self.skip("tiled") {
            TensorAccess::Tiled(self.until_end(Words::number)?)
        } else {
            TensorAccess::Windows {
                channels: self.keyword("windows")?.number()?,
                pixels: self.number()?,
                lower_corner: [self.keyword("from")?.dim(0)?, self.dim(0)?],
                upper_corner: [self.keyword("to")?.dim(0)?, self.dim(0)?],
                strides: [self.keyword("strides")?.number()?, self.number()?],
            }
        };
        Ok(TensorMap { buffer, element_bytes, extents, access })
    }

    fn dim(&mut self, depth: usize) -> Result<Dim> {
        if depth == MAX_NESTING {
            return Err(self.error(format!("a dimension is nested more than {MAX_NESTING} deep")));
        }
        let Some(name) = ["add", "mul", "min", "max", "div"].into_iter().find(|name| self.skip(name)) else {
            return self.take("a dimension such as `64` or `s0`", |word| match word.strip_prefix('s') {
                Some(number) => number.parse().ok().map(|number| Dim::from(Symbol(number))),
                None => word.parse::<i64>().ok().map(Dim::from),
            });
        };
        let (a, b) = (self.dim(depth + 1)?, self.dim(depth + 1)?);
        Ok(match name {
            "add" => a + b,
            "mul" => a * b,
            "min" => a.smaller(&b),
            "max" => a.larger(&b),
            _ => a.div_floor(&b),
        })
    }
}
