//! The arithmetic that macros leave in an attribute, such as `(64 / 2)`.

use crate::source::{Source, Tokens};

const MOST_TOKENS: usize = 256;

/// `None` for anything but literals, brackets and the usual operators.
pub fn evaluate(source: &Source, tokens: Tokens) -> Option<usize> {
    if tokens.is_empty() || tokens.len() > MOST_TOKENS {
        return None;
    }
    for loosest in [&["<", ">"][..], &["+", "-"], &["*", "/", "%"]] {
        let Some(at) = source.outermost(tokens.clone()).filter(|&at| loosest.contains(&source.at(at))).last() else {
            continue;
        };
        let is_shift = loosest[0] == "<";
        if is_shift && source.before(at) != source.at(at) {
            return None;
        }
        let left = evaluate(source, tokens.start..at - usize::from(is_shift))?;
        let right = evaluate(source, at + 1..tokens.end)?;
        return match source.at(at) {
            "<" => left.checked_shl(right.try_into().ok()?),
            ">" => left.checked_shr(right.try_into().ok()?),
            "+" => left.checked_add(right),
            "-" => left.checked_sub(right),
            "*" => left.checked_mul(right),
            "/" => left.checked_div(right),
            _ => left.checked_rem(right),
        };
    }
    if source.at(tokens.start) == "(" && source.partner(tokens.start) + 1 == tokens.end {
        return evaluate(source, source.inside(tokens.start));
    }
    let literal = source.at(tokens.start).to_ascii_lowercase();
    let digits = literal.trim_end_matches(['u', 'l']);
    let (digits, radix) =
        digits.strip_prefix("0x").map_or((digits, if digits.starts_with('0') { 8 } else { 10 }), |hex| (hex, 16));
    usize::from_str_radix(digits, radix).ok().filter(|_| tokens.len() == 1)
}
