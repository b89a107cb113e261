//! What a kernel's parameter is, seen through the program's typedefs.

use std::collections::HashMap;

use kernway_container::ArgumentKind;

use crate::source::{Item, Parameter, Source, Tokens};

#[derive(Clone, Copy, Default)]
pub struct Type {
    pub kind: ArgumentKind,
    /// 0 for a struct, whose size the device's compiler decides.
    pub bytes: usize,
    pub is_vector: bool,
    pub is_integer: bool,
    /// What to declare in its place, if standard OpenCL C forbids it as a kernel's parameter.
    pub stand_in: Option<&'static str>,
}

#[derive(Default)]
pub struct Types {
    aliases: HashMap<String, Type>,
}

impl Types {
    pub fn new(source: &Source, items: &[Item]) -> Self {
        let mut types = Self::default();
        for item in items.iter().filter(|item| source.at(item.tokens.start) == "typedef") {
            let tokens = item.tokens.start + 1..item.tokens.end - 1;
            let Some(name) = source.declared_name(tokens.clone()) else { continue };
            let is_array = source.at(name + 1) == "[";
            let found = if is_array { Type::default() } else { types.spelled(source, tokens.start..name, false) };
            types.aliases.insert(source.at(name).to_owned(), found);
        }
        types
    }

    pub fn of(&self, source: &Source, parameter: &Parameter) -> Type {
        let tokens = parameter.tokens.start..parameter.name_token.unwrap_or(parameter.tokens.end);
        self.spelled(source, tokens, parameter.is_array)
    }

    pub fn named(&self, word: &str) -> Option<Type> {
        self.aliases.get(word).copied().or_else(|| built_in(word))
    }

    fn spelled(&self, source: &Source, tokens: Tokens, is_array: bool) -> Type {
        let words: Vec<_> = source.significant(tokens).map(|index| source.at(index)).collect();
        let space = words.iter().find_map(|word| address_space(word));
        if is_array || space.is_some() || words.contains(&"*") {
            return Type { kind: space.unwrap_or(ArgumentKind::Global), bytes: 8, ..Type::default() };
        }
        if words.iter().any(|word| matches!(*word, "struct" | "union" | "enum")) {
            return Type::default();
        }
        // In `unsigned long int`, the word that decides is neither of those that may stand alone for `int`.
        let deciding = words.iter().filter(|word| !matches!(**word, "int" | "unsigned" | "signed"));
        deciding.chain(&words).find_map(|word| self.named(word)).unwrap_or_default()
    }
}

pub fn address_space(word: &str) -> Option<ArgumentKind> {
    match word.strip_prefix("__").unwrap_or(word) {
        "global" => Some(ArgumentKind::Global),
        "constant" => Some(ArgumentKind::Constant),
        "local" => Some(ArgumentKind::Local),
        _ => None,
    }
}

fn built_in(word: &str) -> Option<Type> {
    let scalar = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let lanes = match &word[scalar.len()..] {
        "" => 1,
        "2" => 2,
        "3" | "4" => 4,
        "8" => 8,
        "16" => 16,
        _ => return None,
    };
    let (bytes, stand_in) = match scalar {
        "char" | "uchar" => (1, None),
        "short" | "ushort" | "half" => (2, None),
        "int" | "uint" | "unsigned" | "signed" | "float" => (4, None),
        "long" | "ulong" | "double" => (8, None),
        "bool" => (1, Some("uchar")),
        "size_t" | "uintptr_t" => (8, Some("ulong")),
        "ptrdiff_t" | "intptr_t" => (8, Some("long")),
        _ => return None,
    };
    let is_integer = lanes == 1 && !matches!(scalar, "half" | "float" | "double");
    Some(Type { kind: ArgumentKind::Scalar, bytes: bytes * lanes, is_vector: lanes > 1, is_integer, stand_in })
}
