//! OpenCL C to C++ over `kernway/opencl.h`, for the kernels that run as threads on the CPU.

use std::collections::HashSet;

use kernway_container::ArgumentKind;

use super::program::Program;
use super::types::address_space;
use crate::compile::Compilation;
use crate::source::{Edits, Function, Source, Tokens, is_identifier};
use crate::{Error, library};

const NAMESPACE: &str = "kernway::opencl::program";

/// The least that Xilinx's compiler allows.
const DEFAULT_PIPE_DEPTH: &str = "16";

/// Plain names in OpenCL C.
const CPP_KEYWORDS: &str = "alignas alignof and and_eq bitand bitor catch class compl constexpr decltype delete \
    explicit export friend mutable namespace new noexcept not not_eq nullptr operator or or_eq protected public \
    template this throw try typeid typename using virtual xor xor_eq";

pub fn translate<'a>(program: &Program, kernels: impl Iterator<Item = &'a Function>) -> String {
    let (source, mut edits) = (program.source, program.without_hints());
    for pipe in &program.pipes {
        declare_pipes(program, pipe.clone(), &mut edits);
    }
    let (fields, keywords): (_, HashSet<_>) = (field_names(source), CPP_KEYWORDS.split_whitespace().collect());
    let mut last_component = None;
    for index in source.all() {
        match source.at(index) {
            "kernel" | "__kernel" | "private" | "__private" | "register" => edits.replace_token(index, ""),
            "restrict" => edits.replace_token(index, "__restrict"),
            word if keywords.contains(word) => edits.replace_token(index, format!("{word}_")),
            word if address_space(word).is_some() => edits.replace_token(index, storage(source, index)),
            word if source.before(index) == "." => {
                let follows_component = last_component.is_some_and(|last| last + 2 == index);
                if let Some(call) = components(word).filter(|_| follows_component || !fields.contains(word)) {
                    edits.replace_token(index, call);
                    last_component = Some(index);
                }
            }
            word if is_literal_type(source, index)
                && program.types.named(word).is_some_and(|found| found.is_vector) =>
            {
                edits.remove(index - 1..index);
                edits.remove(index + 1..index + 2);
            }
            _ => {}
        }
    }
    let mut text = format!("#include <kernway/opencl.h>\nnamespace {NAMESPACE} {{\n{}\n}}\n", edits.apply());
    for kernel in kernels {
        let (name, (line, file)) = (source.at(kernel.name), source.origin(kernel.name));
        let address = format!("&{NAMESPACE}::{name}{}", if keywords.contains(name) { "_" } else { "" });
        text += &format!(
            "#line {line} {file}\n{}\n",
            library::cpp_exports(name, &address, source.parameters(kernel).len())
        );
    }
    text
}

pub fn compile(compilation: &mut Compilation, text: &str) -> Result<Vec<u8>, Error> {
    let mut command = library::compiler(compilation);
    // The warnings would be of C that is not C++.
    command
        .args(["-std=c++17", "-fpermissive", "-Wno-narrowing", "-w", "-I"])
        .arg(compilation.support.include_folder());
    command.arg(compilation.scratch_file("kernel.cpp", text)?);
    library::link(compilation, command)
}

/// `pipe T a, b;` becomes `pipe_of<T> a{"a", depth}, b{"b", depth};`.
fn declare_pipes(program: &Program, declaration: Tokens, edits: &mut Edits) {
    let source = program.source;
    let names = program.declared_names(declaration.clone());
    let (Some(&first), Some(keyword)) = (names.first(), declaration.clone().find(|&at| source.at(at) == "pipe")) else {
        return;
    };
    edits.remove(declaration.start..keyword);
    edits.replace_token(keyword, "pipe_of<");
    edits.insert_before(first, "> ");
    for (position, &name) in names.iter().enumerate() {
        let own = name..names.get(position + 1).copied().unwrap_or(declaration.end);
        let depth =
            [own, declaration.start..first].into_iter().find_map(|at| source.attribute(at, "xcl_reqd_pipe_depth"));
        let depth = depth.map_or(DEFAULT_PIPE_DEPTH.to_owned(), |tokens| source.spell(tokens));
        edits.replace_token(name, format!("{0}{{\"{0}\", {depth}}}", source.at(name)));
    }
}

/// What an address space becomes. All memory is one here, but `local` variables belong to the work-group, whose
/// work-items share a thread.
fn storage(source: &Source, index: usize) -> &'static str {
    let is_specifier = |&at: &usize| is_identifier(source.at(at));
    let after = (index..).find(|at| !is_specifier(at)).unwrap_or(index);
    let first = (0..index).rev().take_while(is_specifier).last().unwrap_or(index);
    let mut specifiers = source.words(first..after);
    match address_space(source.at(index)) {
        Some(ArgumentKind::Constant) if !specifiers.any(|word| word == "const") => "const",
        Some(ArgumentKind::Local) => {
            let is_statement = matches!(source.before(first), "{" | "}" | ";") || ends_attribute(source, first);
            let is_pointer = source.at(after) == "*" || source.at(after + 1) == "*" && source.at(after) == "(";
            let is_variable = is_statement && !is_pointer && !specifiers.any(|word| word == "typedef");
            if is_variable { "thread_local" } else { "" }
        }
        _ => "",
    }
}

fn ends_attribute(source: &Source, next: usize) -> bool {
    source.before(next) == ")" && source.before(source.partner(next - 1)) == "__attribute__"
}

/// Whether the token is the `T` of `(T)(...)`.
fn is_literal_type(source: &Source, index: usize) -> bool {
    source.before(index) == "(" && source.at(index + 1) == ")" && source.at(index + 2) == "("
}

/// Every word within a struct or a union, which is more than its fields but as good.
fn field_names(source: &Source) -> HashSet<&str> {
    let keywords = source.all().filter(|&index| matches!(source.at(index), "struct" | "union"));
    let braces =
        keywords.filter_map(|at| source.significant(at..source.all().end).take(3).find(|&at| source.at(at) == "{"));
    braces.flat_map(|open| source.words(source.inside(open))).collect()
}

/// The call that stands for `.xy`, `.s3`, `.hi` and the like.
fn components(word: &str) -> Option<String> {
    if let Some(position) = ["lo", "hi", "even", "odd"].iter().position(|half| *half == word) {
        return Some(format!("half_of<{}, {}>()", 1 + position / 2, position % 2 == 1));
    }
    let lanes: Vec<_> = match word.strip_prefix(['s', 'S']) {
        Some(digits) => {
            digits.chars().map(|digit| digit.to_digit(16).map(|lane| lane as usize)).collect::<Option<_>>()?
        }
        None => word.chars().map(|letter| "xyzw".find(letter)).collect::<Option<_>>()?,
    };
    let list: Vec<_> = lanes.iter().map(usize::to_string).collect();
    matches!(lanes.len(), 1..=4 | 8 | 16).then(|| format!("pick<{}>()", list.join(", ")))
}
