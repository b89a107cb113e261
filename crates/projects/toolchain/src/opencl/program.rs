//! The parts of an OpenCL C program, and which of them no OpenCL device can run.

use std::collections::HashSet;

use kernway_container::ArgumentKind;

use super::arrays;
use super::types::{Types, address_space};
use crate::source::{Edits, Function, Item, Source, Tokens, is_identifier};

pub struct Program<'a> {
    pub source: &'a Source,
    pub items: Vec<Item>,
    pub types: Types,
    /// Their declarations.
    pub pipes: Vec<Tokens>,
    /// Pipes, variables that can change, functions with very large arrays, and the functions that reach any of them.
    beyond_devices: HashSet<&'a str>,
}

impl<'a> Program<'a> {
    pub fn new(source: &'a Source) -> Self {
        let items = source.items();
        let is_pipe = |item: &&Item| {
            item.function.is_none() && source.significant(item.tokens.clone()).any(|at| source.at(at) == "pipe")
        };
        let pipes = items.iter().filter(is_pipe).map(|item| item.tokens.clone()).collect();
        let types = Types::new(source, &items);
        let mut program = Self { source, items, types, pipes, beyond_devices: HashSet::new() };
        program.beyond_devices = program.find_beyond_devices();
        program
    }

    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.items.iter().filter_map(|item| item.function.as_ref())
    }

    pub fn is_kernel(&self, function: &Function) -> bool {
        self.source.words(function.head.clone()).any(|word| matches!(word, "kernel" | "__kernel"))
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Function> {
        self.functions().filter(|function| function.body.is_some() && self.is_kernel(function))
    }

    pub fn needs_thread(&self, function: &Function) -> bool {
        self.beyond_devices.contains(self.source.at(function.name))
    }

    pub fn is_for_threads_only(&self, item: &Item) -> bool {
        item.function.as_ref().map_or_else(|| self.is_mutable_variable(item), |function| self.needs_thread(function))
    }

    /// The names that a declaration of variables or pipes brings in.
    pub fn declared_names(&self, declaration: Tokens) -> Vec<usize> {
        let source = self.source;
        let name = |declarator: Tokens| {
            let parts = source.significant(declarator).take_while(|&at| !matches!(source.at(at), "=" | "[" | ";"));
            let is_tag = |at: usize| matches!(source.before(at), "struct" | "union" | "enum");
            parts.last().filter(|&at| is_identifier(source.at(at)) && !is_tag(at))
        };
        source.split_at_commas(declaration).into_iter().filter_map(name).collect()
    }

    pub fn is_variable(&self, item: &Item) -> bool {
        let is_type = self.has_word(item, |word| word == "typedef");
        item.function.is_none() && !is_type && !self.declared_names(item.tokens.clone()).is_empty()
    }

    /// Whether a word that is outside all brackets and before any value passes `test`.
    pub fn has_word(&self, item: &Item, test: impl Fn(&str) -> bool) -> bool {
        let words = self.source.significant(item.tokens.clone()).map(|index| self.source.at(index));
        words.take_while(|word| *word != "=").any(test)
    }

    /// What both translations start from: no hints for synthesis, and line markers in their standard form.
    pub fn without_hints(&self) -> Edits<'a> {
        let (source, mut edits) = (self.source, Edits::new(self.source));
        for marker in &source.markers {
            let is_real = marker.line > 0 && !marker.file.starts_with("\"<");
            let directive = if is_real { format!("#line {} {}", marker.line, marker.file) } else { String::new() };
            edits.replace_bytes(marker.bytes.clone(), directive);
        }
        // That includes `#pragma unroll`, whose macros are not expanded, and which a label may follow.
        for line in
            source.pragmas.iter().filter(|&line| source.text[line.clone()].split_whitespace().nth(1) != Some("OPENCL"))
        {
            edits.replace_bytes(line.clone(), "");
        }
        for attribute in source.attributes(source.all()) {
            let parts = source.split_at_commas(source.inside(attribute.start + 2));
            let hints: Vec<_> = parts.iter().filter(|part| is_hint(source.at(part.start))).cloned().collect();
            // An empty place in a list of attributes is allowed.
            let removed = if hints.len() == parts.len() { vec![attribute] } else { hints };
            removed.into_iter().for_each(|tokens| edits.remove(tokens));
        }
        edits
    }

    fn is_mutable_variable(&self, item: &Item) -> bool {
        let is_fixed = |word: &str| {
            let alias = self.types.named(word).map(|found| found.kind);
            word == "const" || address_space(word).or(alias) == Some(ArgumentKind::Constant)
        };
        self.is_variable(item) && !self.has_word(item, is_fixed)
    }

    fn find_beyond_devices(&self) -> HashSet<&'a str> {
        let source = self.source;
        let variables = self.items.iter().filter(|item| self.is_mutable_variable(item));
        let mut found: HashSet<_> =
            variables.flat_map(|item| self.declared_names(item.tokens.clone())).map(|at| source.at(at)).collect();
        let is_large = |body: Tokens| arrays::are_too_large(source, &self.types, body);
        let large = self.functions().filter(|function| function.body.clone().is_some_and(is_large));
        found.extend(large.map(|function| source.at(function.name)));
        loop {
            let reaches = |function: &&Function| {
                let is_new = !found.contains(source.at(function.name));
                let is_use = |at: usize| found.contains(source.at(at)) && source.before(at) != ".";
                is_new && function.body.clone().is_some_and(|mut body| body.any(is_use))
            };
            let callers: Vec<_> = self.functions().filter(reaches).map(|function| source.at(function.name)).collect();
            if callers.is_empty() {
                return found;
            }
            found.extend(callers);
        }
    }
}

fn is_hint(attribute: &str) -> bool {
    let name = attribute.trim_matches('_');
    name.starts_with("xcl_") || matches!(name, "opencl_unroll_hint" | "nounroll" | "vec_type_hint" | "always_inline")
}
