//! Xilinx's OpenCL C to standard OpenCL C 1.2.

use kernway_container::ArgumentKind;

use super::program::Program;
use super::types::address_space;
use crate::source::{Edits, Function, Item};

/// Leaves out the kernels that run as threads, and whatever only they can use.
pub fn translate(program: &Program) -> String {
    let mut edits = program.without_hints();
    for item in &program.items {
        match &item.function {
            _ if program.is_for_threads_only(item) => edits.remove(item.tokens.clone()),
            Some(kernel) if program.is_kernel(kernel) => replace_forbidden_parameters(program, kernel, &mut edits),
            Some(function) => drop_bare_inline(program, function, &mut edits),
            None if program.is_variable(item) => move_to_constant_memory(program, item, &mut edits),
            None => {}
        }
    }
    edits.apply().lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

fn replace_forbidden_parameters(program: &Program, kernel: &Function, edits: &mut Edits) {
    let source = program.source;
    for parameter in source.parameters(kernel) {
        let Some(stand_in) = program.types.of(source, &parameter).stand_in else { continue };
        let names_it = |&at: &usize| program.types.named(source.at(at)).is_some_and(|found| found.stand_in.is_some());
        if let Some(index) = parameter.tokens.clone().find(names_it) {
            edits.replace_token(index, stand_in);
        }
    }
}

/// In C99 such a function has no definition wherever the compiler chooses not to inline it.
fn drop_bare_inline(program: &Program, function: &Function, edits: &mut Edits) {
    for index in
        function.head.clone().filter(|&at| matches!(program.source.at(at), "inline" | "__inline" | "__inline__"))
    {
        edits.replace_token(index, "");
    }
}

/// Xilinx's compiler takes `const` and `global const` at program scope.
fn move_to_constant_memory(program: &Program, item: &Item, edits: &mut Edits) {
    let source = program.source;
    let is_constant = |word: &str| {
        address_space(word).or(program.types.named(word).map(|found| found.kind)) == Some(ArgumentKind::Constant)
    };
    if !program.has_word(item, is_constant) {
        let spaces = source.outermost(item.tokens.clone()).filter(|&at| address_space(source.at(at)).is_some());
        spaces.for_each(|index| edits.replace_token(index, ""));
        edits.insert_before(item.tokens.start, "__constant ");
    }
}
