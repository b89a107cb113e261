//! How much memory a function's arrays take. An FPGA has tens of megabytes on the chip, and other devices do not.

use kernway_container::ArgumentKind;

use super::constants;
use super::types::{Types, address_space};
use crate::source::{Source, Tokens, is_identifier};

/// Beyond these, a CPU's driver overruns a thread's stack or its local memory, and brings down the program.
const MOST_PRIVATE_BYTES: usize = 2 << 20;
const MOST_LOCAL_BYTES: usize = 256 << 10;

/// An estimate: it counts a struct as a word, and passes over sizes that are not plain arithmetic.
pub fn are_too_large(source: &Source, types: &Types, body: Tokens) -> bool {
    let (mut private, mut local) = (0usize, 0usize);
    let starts = body.clone().filter(|&index| matches!(source.before(index), "{" | "}" | ";"));
    for start in starts {
        let specifiers = start..(start..body.end).find(|&index| !is_identifier(source.at(index))).unwrap_or(start);
        let Some(element) = source.words(specifiers.clone()).find_map(|word| types.named(word)) else { continue };
        let is_local = source.words(specifiers).any(|word| address_space(word) == Some(ArgumentKind::Local));
        let total = if is_local { &mut local } else { &mut private };
        let end = source.outermost(start..body.end).find(|&index| source.at(index) == ";").unwrap_or(start);
        for declarator in source.split_at_commas(start..end) {
            let parts = source.outermost(declarator).take_while(|&index| source.at(index) != "=");
            let lengths = parts.filter(|&index| source.at(index) == "[");
            let lengths = lengths.map(|open| constants::evaluate(source, source.inside(open)).unwrap_or(1));
            let bytes = if element.bytes == 0 { 4 } else { element.bytes };
            *total = total.saturating_add(lengths.fold(bytes, usize::saturating_mul));
        }
    }
    private > MOST_PRIVATE_BYTES || local > MOST_LOCAL_BYTES
}
