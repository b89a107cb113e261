//! Small changes to HLS C++ before the host's compiler sees it.

use crate::source::{Dialect, Edits, Function, Item, Source, Tokens, is_identifier};

pub fn repaired(source: &Source, items: &[Item], dialect: Dialect) -> String {
    let mut edits = Edits::new(source);
    for function in items.iter().filter_map(|item| item.function.as_ref()).filter(|_| dialect == Dialect::Cpp) {
        let Some(body) = function.body.clone() else { continue };
        // Synthesis lets such a function end without a value. Optimised C++ would run on into whatever code follows.
        if returns_a_number(source, function) && source.at(body.end) == "}" {
            edits.insert_before(body.end, " return 0; ");
        }
        for name in body.clone().flat_map(|index| unnamed_streams(source, index..body.end)) {
            edits.replace_token(name, format!("{0}{{\"{0}\"}}", source.at(name)));
        }
    }
    edits.apply()
}

fn returns_a_number(source: &Source, function: &Function) -> bool {
    const SPECIFIERS: [&str; 6] = ["static", "inline", "extern", "\"C\"", "const", "signed"];
    const NUMBERS: [&str; 8] = ["int", "unsigned", "bool", "char", "short", "long", "float", "double"];
    let words = source.significant(function.head.clone()).map(|index| source.at(index));
    let mut words = words.filter(|word| !SPECIFIERS.contains(word)).peekable();
    words.peek().is_some() && words.all(|word| NUMBERS.contains(&word))
}

/// If `tokens` start with `hls::stream<T> a, b;`, the names, which a deadlock's report should have.
fn unnamed_streams(source: &Source, tokens: Tokens) -> Vec<usize> {
    let start = tokens.start;
    let opens_statement = matches!(source.before(start), "{" | "}" | ";" | "static");
    if !opens_statement || !source.words(start..start + 5).eq(["hls", ":", ":", "stream", "<"]) {
        return Vec::new();
    }
    let end = source.outermost(tokens).find(|&index| source.at(index) == ";").unwrap_or(start);
    let last_tokens = source.split_at_commas(start..end).into_iter().map(|declarator| declarator.end - 1);
    let is_whole = |&last: &usize| matches!(source.before(last), ">" | ",") && is_identifier(source.at(last));
    let has_value = source.outermost(start..end).any(|index| source.at(index) == "=");
    last_tokens.filter(|last| is_whole(last) && !has_value).collect()
}
