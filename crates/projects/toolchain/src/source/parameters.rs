//! The names and spelled types of a function's parameters.

use super::{Function, Source, Tokens, is_identifier};

const QUALIFIERS: [&str; 10] =
    ["const", "volatile", "register", "restrict", "__restrict", "__restrict__", "struct", "union", "enum", "typename"];
const BASIC_TYPES: [&str; 10] =
    ["void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned"];

pub struct Parameter {
    /// Without a default value.
    pub tokens: Tokens,
    /// Made up, for a parameter that has none.
    pub name: String,
    pub name_token: Option<usize>,
    pub type_name: String,
    /// Whether it is declared with `[...]`.
    pub is_array: bool,
}

impl Source {
    pub fn parameters(&self, function: &Function) -> Vec<Parameter> {
        let list = self.inside(function.name + 1);
        if self.words(list.clone()).eq(["void"]) {
            return Vec::new();
        }
        let parameter = |(position, part): (usize, Tokens)| {
            let default = self.outermost(part.clone()).find(|&index| self.at(index) == "=");
            let tokens = part.start..default.unwrap_or(part.end);
            let name_token = self.declared_name(tokens.clone());
            let attributes: Vec<_> = self.attributes(tokens.clone()).flatten().collect();
            Parameter {
                name: name_token.map_or_else(|| format!("arg{position}"), |index| self.at(index).to_owned()),
                type_name: self.spell(tokens.clone().filter(|at| Some(*at) != name_token && !attributes.contains(at))),
                is_array: self.outermost(tokens.clone()).any(|index| self.at(index) == "["),
                name_token,
                tokens,
            }
        };
        self.split_at_commas(list).into_iter().enumerate().map(parameter).collect()
    }

    /// The name in a declaration of one thing, such as `const T *name[4]` or `T (&name)[4]`.
    pub fn declared_name(&self, tokens: Tokens) -> Option<usize> {
        let parts: Vec<_> = self.significant(tokens).take_while(|&index| self.at(index) != "[").collect();
        let (&last, earlier) = parts.split_last()?;
        let is_name = |word| is_identifier(word) && !QUALIFIERS.contains(&word) && !BASIC_TYPES.contains(&word);
        if self.at(last) == "(" {
            return self.outermost(self.inside(last)).find(|&index| is_name(self.at(index)));
        }
        let has_type = earlier.iter().any(|&index| !QUALIFIERS.contains(&self.at(index)));
        (has_type && is_name(self.at(last)) && self.before(last) != ":").then_some(last)
    }
}
