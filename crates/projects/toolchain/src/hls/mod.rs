//! HLS C++ and C: the host's compiler makes a shared library of the kernel.
//!
//! The preprocessor's output gives the names and the pragmas; the compiler works out the types.

mod interface;
mod repairs;

use std::path::Path;
use std::process::Command;

use crate::Error;
use crate::compile::Compilation;
use crate::library::{self, EXPORT};
use crate::object::Object;
use crate::source::{Dialect, Function, Item, Parameter, Source};

/// What Vitis HLS compiles.
const CPP_STANDARD: &str = "-std=gnu++14";

struct File {
    source: Source,
    dialect: Dialect,
    items: Vec<Item>,
}

impl File {
    /// The definitions that could be a kernel.
    fn candidates(&self) -> impl Iterator<Item = &Function> + Clone {
        self.items.iter().filter_map(|item| item.function.as_ref()).filter(|function| {
            let is_member = self.source.before(function.name) == ":";
            function.body.is_some() && !is_member && self.source.at(function.head.start) != "template"
        })
    }
}

pub fn compile(compilation: &mut Compilation, sources: &[(&Path, Dialect)]) -> Result<Object, Error> {
    let mut files = Vec::new();
    for &(path, dialect) in sources {
        let source = preprocess(compilation, path, dialect)?;
        files.push(File { items: source.items(), source, dialect });
    }
    let (home, function) = match find_kernel(compilation, &files) {
        Ok(found) => found,
        Err(absent) => return Err(syntax_error(compilation, &files).unwrap_or(absent)),
    };
    let source = &files[home].source;
    let (name, parameters) = (source.at(function.name), source.parameters(function));

    let mut command = library::compiler(compilation);
    command.args([CPP_STANDARD, "-fpermissive", "-Wno-narrowing"]);
    for (index, file) in files.iter().enumerate() {
        let mut text = repairs::repaired(&file.source, &file.items, file.dialect);
        if index == home {
            // A fault in this text is one of the kernel's parameters, so it is charged to their line.
            let (line, quoted_file) = source.origin(function.name);
            text += &format!("\n# {line} {quoted_file}\n{}\n", exports(file, function, &parameters));
        }
        let path = compilation.scratch_file(&format!("kernel{index}"), &text)?;
        if file.dialect == Dialect::C {
            let (mut c, object) = (library::compiler(compilation), path.with_extension("o"));
            compilation.run(c.args(["-std=gnu11", "-c", "-x", "cpp-output"]).arg(path).arg("-o").arg(&object))?;
            command.args(["-x", "none"]).arg(object);
        } else {
            command.args(["-x", "c++-cpp-output"]).arg(path);
        }
    }
    let library = library::link(compilation, command)?;
    let layouts = library::layouts(&library, name, parameters.len())?;
    let kernel = interface::describe(compilation, source, function, &parameters, &layouts)?;
    Ok(Object { kernels: vec![kernel], library, ..Object::default() })
}

fn preprocess(compilation: &mut Compilation, path: &Path, dialect: Dialect) -> Result<Source, Error> {
    let (root, ours) = (compilation.support.root.clone(), compilation.support.include_folder());
    let arbitrary_precision = compilation.toolchain.arbitrary_precision_folder(&compilation.support)?;
    let mut with_first = |header: &str| {
        let mut command = Command::new(&compilation.compiler);
        command.args(if dialect == Dialect::C { ["-xc", "-std=gnu11"] } else { ["-xc++", CPP_STANDARD] });
        command.args(["-fsigned-char", "-include"]).arg(ours.join(header));
        // Last of all, since it has an hls_stream.h too: `project env` makes ours a system folder, which voids the -I.
        command.arg("-I").arg(&ours).arg("-idirafter").arg(&arbitrary_precision);
        compilation.preprocess(command, path, Some(&root))
    };
    let source = with_first("kernway/entry.h")?;
    // A copy of the vendor's header beside the source is found before ours, and its streams cannot leave the kernel.
    let has_own_streams = source.included.iter().any(|header| header.ends_with("hls_stream.h"));
    if has_own_streams { with_first("hls_stream.h") } else { Ok(source) }
}

fn find_kernel<'a>(compilation: &Compilation, files: &'a [File]) -> Result<(usize, &'a Function), Error> {
    let all = files.iter().enumerate().flat_map(|(home, file)| file.candidates().map(move |found| (home, found)));
    let name_of = |&(home, function): &(usize, &Function)| files[home].source.at(function.name);
    let mut found: Vec<_> = match compilation.job.kernel.as_deref() {
        Some(name) => all.clone().filter(|candidate| name_of(candidate) == name).collect(),
        None => all.clone().collect(),
    };
    if found.iter().any(|(_, function)| function.has_c_linkage) {
        found.retain(|(_, function)| function.has_c_linkage);
    }
    let names = || all.clone().map(|candidate| name_of(&candidate).to_owned()).collect::<Vec<_>>();
    match (found.as_slice(), compilation.job.kernel.as_deref()) {
        ([only], _) => Ok(*only),
        ([], Some(name)) => Err(compilation.no_such_kernel(name, names())),
        ([_, (home, second), ..], Some(name)) => Err(Error::Invalid(format!(
            "{}: more than one function is named {name}; declare the kernel extern \"C\"",
            files[*home].source.place(second.name)
        ))),
        (_, None) => {
            let files = compilation.file_names();
            Err(Error::Invalid(format!("name the kernel in {files} with -k; it defines: {}", names().join(", "))))
        }
    }
}

/// A stray bracket hides a kernel, and then the compiler's message is the one that helps.
fn syntax_error(compilation: &mut Compilation, files: &[File]) -> Option<Error> {
    files.iter().find_map(|file| {
        let path = compilation.scratch_file("suspect", &file.source.text).ok()?;
        let mut command = Command::new(&compilation.compiler);
        match file.dialect {
            Dialect::C => command.args(["-x", "cpp-output"]),
            _ => command.args([CPP_STANDARD, "-fpermissive", "-Wno-narrowing", "-x", "c++-cpp-output"]),
        };
        compilation.run(command.arg("-fsyntax-only").arg(path)).err()
    })
}

fn exports(file: &File, function: &Function, parameters: &[Parameter]) -> String {
    let (source, name) = (&file.source, file.source.at(function.name));
    if file.dialect == Dialect::C {
        return c_exports(source, name, parameters);
    }
    let mut address = format!("&::{}{name}", function.namespace);
    let namesakes = file.items.iter().filter_map(|item| item.function.as_ref()).filter(|other| other.body.is_some());
    if namesakes.filter(|other| source.at(other.name) == name).count() > 1 {
        let types: Vec<_> = parameters.iter().map(|parameter| parameter.type_name.as_str()).collect();
        address = format!("static_cast<void (*)({})>({address})", types.join(", "));
    }
    library::cpp_exports(name, &address, parameters.len())
}

/// C has no templates, so each parameter's declaration is repeated as a typedef.
fn c_exports(source: &Source, name: &str, parameters: &[Parameter]) -> String {
    let (mut text, mut rows, mut values) = (String::new(), String::new(), Vec::new());
    for (index, parameter) in parameters.iter().enumerate() {
        let (alias, given) = (format!("kernway_type_{index}"), format!("kernway_arguments[{index}]"));
        if parameter.is_array || source.outermost(parameter.tokens.clone()).any(|at| source.at(at) == "*") {
            rows += "{kernway_by_pointer, 8, 0, 0}, ";
            values.push(given);
            continue;
        }
        text += &format!("typedef {} {alias}; ", parameter.type_name.trim_start_matches("register "));
        // The classes of integers are below 5. That is the class of pointers, which an array from a typedef becomes.
        let class = format!("__builtin_classify_type(*({alias} *)0)");
        let is_pointer = format!("{class} == 5");
        let passing = format!("{is_pointer} ? kernway_by_pointer : kernway_by_value");
        rows += &format!("{{{passing}, sizeof({alias}), 0, {class} > 0 && {class} < 5}}, ");
        values.push(format!("__builtin_choose_expr({is_pointer}, {given}, *({alias} *){given})"));
    }
    text += &format!("{EXPORT} const struct kernway_parameter {}[] = {{{rows}{{0}}}}; ", library::table_name(name));
    text + &library::entry(name, &format!("{name}({})", values.join(", ")))
}
