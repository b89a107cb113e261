//! Cuts a source into its declarations at file scope, and finds the functions among them.

use super::{Source, Tokens, is_identifier};

pub struct Item {
    pub tokens: Tokens,
    pub function: Option<Function>,
}

/// A function's definition or prototype.
#[derive(Clone)]
pub struct Function {
    /// The tokens before the name.
    pub head: Tokens,
    pub name: usize,
    /// Within the braces; `None` for a prototype.
    pub body: Option<Tokens>,
    /// Such as `outer::inner::`.
    pub namespace: String,
    pub has_c_linkage: bool,
}

impl Function {
    /// From the head to the body or the semicolon.
    pub fn declaration(&self, source: &Source) -> Tokens {
        let end = source.outermost(self.name..source.all().end).find(|&index| matches!(source.at(index), "{" | ";"));
        self.head.start..end.unwrap_or(self.name)
    }
}

/// A namespace or an `extern "C"` block that is open.
#[derive(Clone, Default)]
struct Scope {
    namespace: String,
    has_c_linkage: bool,
}

impl Source {
    /// It never fails: a text that is not C gives items that make no sense, and the compiler then says why.
    pub fn items(&self) -> Vec<Item> {
        let (mut items, mut scopes) = (Vec::new(), Vec::<Scope>::new());
        let (mut start, mut index) = (0, 0);
        while index < self.all().end {
            let mut next = self.partner(index).max(index) + 1;
            let word = self.at(index);
            if matches!(word, "{" | "}" | ";") {
                let scope = scopes.last().cloned().unwrap_or_default();
                if word == "}" {
                    scopes.pop();
                    start = next;
                } else if let Some(inner) = self.scope_opened(start..index, &scope).filter(|_| word == "{") {
                    scopes.push(inner);
                    (start, next) = (index + 1, index + 1);
                } else {
                    let function = self.function(start..index, scope);
                    if word == ";" || function.is_some() || !self.goes_on_after_braces(start..index) {
                        items.push(Item { tokens: start..next, function });
                        start = next;
                    }
                }
            }
            index = next;
        }
        items
    }

    /// Each `__attribute__((...))` that starts in `tokens`.
    pub fn attributes(&self, tokens: Tokens) -> impl Iterator<Item = Tokens> {
        let starts = tokens.filter(|&index| is_attribute(self.at(index)) && self.at(index + 1) == "(");
        starts.map(|index| index..self.partner(index + 1).max(index + 1) + 1)
    }

    /// The arguments of the attribute `name`.
    pub fn attribute(&self, tokens: Tokens, name: &str) -> Option<Tokens> {
        let found = self.attributes(tokens).flatten().find(|&at| self.at(at) == name && self.at(at + 1) == "(");
        found.map(|index| self.inside(index + 1))
    }

    /// Like [`Self::outermost`], but without attributes.
    pub fn significant(&self, tokens: Tokens) -> impl Iterator<Item = usize> {
        self.outermost(tokens).filter(|&index| !is_attribute(self.at(index)) && !is_attribute(self.before(index)))
    }

    fn scope_opened(&self, head: Tokens, outer: &Scope) -> Option<Scope> {
        let words: Vec<_> = self.significant(head).map(|index| self.at(index)).collect();
        match words.as_slice() {
            ["extern", language] if language.starts_with('"') => {
                Some(Scope { has_c_linkage: *language == "\"C\"", ..outer.clone() })
            }
            ["namespace"] | ["inline", "namespace", ..] => Some(outer.clone()),
            ["namespace", name @ ..] => {
                Some(Scope { namespace: format!("{}{}::", outer.namespace, name.concat()), ..outer.clone() })
            }
            _ => None,
        }
    }

    /// `declaration` ends before a `{` or a `;`.
    fn function(&self, declaration: Tokens, scope: Scope) -> Option<Function> {
        let is_trailer = |index: &usize| matches!(self.at(*index), "const" | "noexcept");
        let open = self.significant(declaration.clone()).filter(|index| !is_trailer(index)).last()?;
        let name = open.checked_sub(1).filter(|&name| name > declaration.start)?;
        let head = declaration.start..name;
        let is_value = self.at(head.start) != "template" && self.outermost(head.clone()).any(|at| self.at(at) == "=");
        if self.at(open) != "(" || !is_identifier(self.at(name)) || self.at(name) == "alignas" || is_value {
            return None;
        }
        let has_c_linkage = scope.has_c_linkage || self.words(head.clone()).any(|word| word == "\"C\"");
        let body = (self.at(declaration.end) == "{").then(|| self.inside(declaration.end));
        Some(Function { head, name, body, namespace: scope.namespace, has_c_linkage })
    }

    fn goes_on_after_braces(&self, head: Tokens) -> bool {
        let is_operator = self.words(head.clone()).any(|word| word == "operator");
        !is_operator
            && self.outermost(head).any(|at| matches!(self.at(at), "=" | "struct" | "union" | "enum" | "class"))
    }
}

fn is_attribute(word: &str) -> bool {
    matches!(word, "__attribute__" | "__attribute")
}
