//! A quick look at C and C++ sources, with no preprocessor: `main`, includes, strings and names.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Larger files are tables of data.
const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Default)]
pub struct Scan {
    /// The line where `main` is defined.
    pub main: Option<usize>,
    /// Whether that definition is inside an `#if`.
    pub main_is_conditional: bool,
    /// The names in `#include "..."`.
    pub includes: Vec<String>,
    pub strings: Vec<String>,
    pub names: BTreeSet<String>,
    /// Not counting the guard with which a header serves both languages.
    pub has_extern_c: bool,
    /// False if the file could not be read, or is too large.
    pub is_complete: bool,
}

enum Token<'a> {
    Name(&'a str),
    String(&'a str),
    Mark(char),
}

impl Scan {
    pub fn of(file: &Path) -> Scan {
        let is_small = fs::metadata(file).is_ok_and(|it| it.is_file() && it.len() <= MAX_BYTES);
        let bytes = is_small.then(|| fs::read(file).ok()).flatten();
        bytes.map_or_else(Scan::default, |bytes| Scan::of_text(&String::from_utf8_lossy(&bytes)))
    }

    fn of_text(text: &str) -> Scan {
        use Token::{Mark, Name, String};
        let tokens = tokens(text);
        let mut scan = Scan { is_complete: true, ..Scan::default() };
        let (mut braces, mut conditions) = (0_usize, 0_usize);
        for (at, (offset, token)) in tokens.iter().enumerate() {
            match (token, tokens.get(at + 1).map(|(_, next)| next)) {
                (Mark('{'), _) => braces += 1,
                (Mark('}'), _) => braces = braces.saturating_sub(1),
                (Mark('#'), Some(Name("if" | "ifdef" | "ifndef"))) => conditions += 1,
                (Mark('#'), Some(Name("endif"))) => conditions = conditions.saturating_sub(1),
                (Name("include"), Some(String(name))) => scan.includes.push(name.to_string()),
                (Name("extern"), Some(String("C"))) => {
                    scan.has_extern_c |= !matches!(tokens[..at].last(), Some((_, Name("__cplusplus"))));
                }
                (Name("main"), Some(Mark('('))) if braces == 0 && is_definition(&tokens, at) => {
                    scan.main = Some(1 + text[..*offset].matches('\n').count());
                    scan.main_is_conditional = conditions > 0;
                }
                (Name(name), _) if !scan.names.contains(*name) => drop(scan.names.insert(name.to_string())),
                (String(string), _) => scan.strings.push(string.to_string()),
                _ => {}
            }
        }
        scan
    }
}

/// Whether the name at `at` is not a member's, and has a body after its parameters.
fn is_definition(tokens: &[(usize, Token)], at: usize) -> bool {
    let is_member = matches!(tokens[..at].last(), Some((_, Token::Mark(':'))));
    let end = tokens[at..].iter().find(|(_, token)| matches!(token, Token::Mark('{' | ';')));
    !is_member && matches!(end, Some((_, Token::Mark('{'))))
}

/// Each with its offset. Comments, numbers and character literals are left out.
fn tokens(text: &str) -> Vec<(usize, Token<'_>)> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let through = |end: &str| rest[2..].find(end).map_or(rest.len(), |length| 2 + length + end.len());
        let (length, token) = match first {
            '/' if rest.starts_with("//") => (through("\n"), None),
            '/' if rest.starts_with("/*") => (through("*/"), None),
            '"' | '\'' => {
                let mut escaped = false;
                let ends = |c: char| {
                    let ends = !escaped && (c == first || c == '\n');
                    escaped = !escaped && c == '\\';
                    ends
                };
                let inside = rest[1..].split(ends).next().unwrap_or_default();
                (rest.len().min(inside.len() + 2), (first == '"').then_some(Token::String(inside)))
            }
            _ if is_word(first) => {
                let word = rest.split(|c| !is_word(c)).next().unwrap_or_default();
                (word.len(), (!first.is_ascii_digit()).then_some(Token::Name(word)))
            }
            _ => (first.len_utf8(), "{}(;:#".contains(first).then_some(Token::Mark(first))),
        };
        found.extend(token.map(|token| (at, token)));
        at += length;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_definition_of_the_global_main_counts() {
        let others = "// int main() {}\n/* int main() {} */ int main(int, char**);\nconst char* s = \"\\\" main() {\";\n\
                      struct A { int main() { return '}'; } }; int B::main() {}\n";
        assert_eq!(Scan::of_text(others).main, None);
        let scan = Scan::of_text(&format!("{others}#if A\n#endif\nint\nmain (void)\n{{}}"));
        assert_eq!((scan.main, scan.main_is_conditional), (Some(8), false));
        assert!(Scan::of_text("#ifdef BENCH\nint main() {}\n#endif").main_is_conditional);
    }

    #[test]
    fn text_that_is_cut_short_is_scanned() {
        for text in ["/", "/*", "//", "\"", "'é", "\"a\\", "é/*é"] {
            assert!(Scan::of_text(text).is_complete);
        }
    }
}
