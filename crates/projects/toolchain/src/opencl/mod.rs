//! Xilinx's OpenCL C. A kernel becomes standard OpenCL C for any device, unless it needs what only a thread on the CPU
//! can give it: pipes or variables at program scope, or very large arrays.

mod arrays;
mod constants;
mod program;
mod standard;
mod threads;
mod types;

use std::path::Path;
use std::process::Command;

use kernway_container::{Argument, ArgumentKind, Code, Kernel};

use self::program::Program;
use crate::compile::{Compilation, as_operand};
use crate::object::{CompiledKernel, Interface, Object};
use crate::source::{Dialect, Function, Source};
use crate::{Error, host, library};

/// What Xilinx's compiler defines.
const PREDEFINED: &[&str] = &[
    "__OPENCL_VERSION__=120",
    "__OPENCL_C_VERSION__=120",
    "CL_VERSION_1_0=100",
    "CL_VERSION_1_1=110",
    "CL_VERSION_1_2=120",
    "__ENDIAN_LITTLE__",
    "__xilinx__",
    "cl_khr_byte_addressable_store",
    "cl_khr_fp64",
];

/// In clang's words, the standard's rules that a thread on the CPU has no need of.
const STORAGE_RULES: [&str; 3] = ["address space", "variable length array", "cannot be declared static"];

const BARRIERS: [&str; 3] = ["barrier", "work_group_barrier", "wait_group_events"];

pub fn compile(compilation: &mut Compilation, sources: &[(&Path, Dialect)]) -> Result<Object, Error> {
    let source = preprocess(compilation, sources)?;
    let program = Program::new(&source);
    let text = standard::translate(&program);
    let wanted = compilation.job.kernel.as_deref();
    let is_wanted = |kernel: &&Function| wanted.is_none_or(|name| source.at(kernel.name) == name);
    let kernels: Vec<_> = program.kernels().filter(is_wanted).collect();

    let is_standard = check(compilation, &text)?;
    if kernels.is_empty() {
        let found = program.kernels().map(|kernel| source.at(kernel.name).to_owned()).collect();
        let none = Error::Invalid(format!("{} defines no kernel", compilation.file_names()));
        return Err(wanted.map_or(none, |name| compilation.no_such_kernel(name, found)));
    }
    let is_thread = |kernel: &Function| is_standard.is_err() || program.needs_thread(kernel);

    let mut object = Object::default();
    if kernels.iter().any(|kernel| is_thread(kernel)) {
        // All of the file's, so that kernels compiled apart can share one library and its variables.
        let text = threads::translate(&program, program.kernels().filter(|kernel| is_thread(kernel)));
        object.library = match (threads::compile(compilation, &text), &is_standard) {
            (Err(_), Err(refusal)) => return Err(refusal.to_error()),
            (result, _) => result?,
        };
        object.library_key = Some(host::digest([text]));
    }
    if let Err(refusal) = &is_standard {
        let note = "standard OpenCL C does not allow this, so the file's kernels run as threads on the CPU";
        compilation.report.messages += &format!("{}note: {note}\n", refusal.messages.replace(" error: ", " warning: "));
    }
    if kernels.iter().any(|kernel| !is_thread(kernel)) {
        object.source =
            Some(kernway_container::Source { name: compilation.file_names(), text, options: String::new() });
    }
    for kernel in kernels {
        let library = is_thread(kernel).then_some(object.library.as_slice());
        let compiled = describe(&program, kernel, library)?;
        object.kernels.push(compiled);
    }
    Ok(object)
}

fn preprocess(compilation: &mut Compilation, sources: &[(&Path, Dialect)]) -> Result<Source, Error> {
    let mut command = Command::new(&compilation.compiler);
    command.args(["-xc", "-std=c99", "-undef", "-nostdinc", "-idirafter", "."]);
    command.args(PREDEFINED.iter().map(|define| format!("-D{define}")));
    let Some(((last, _), earlier)) = sources.split_last() else { return Ok(Source::new(String::new(), None)) };
    for (path, _) in earlier {
        command.arg("-include").arg(as_operand(path));
    }
    command.arg("-I").arg(compilation.support.folder("opencl"));
    compilation.preprocess(command, last, None)
}

/// Clang's reasons for refusing code that Xilinx's compiler may well take.
struct Refusal {
    subject: String,
    messages: String,
}

impl Refusal {
    fn to_error(&self) -> Error {
        Error::Compiler { subject: self.subject.clone(), messages: self.messages.clone() }
    }
}

/// Finds the faults that would otherwise show only when the host program loads the container.
fn check(compilation: &mut Compilation, text: &str) -> Result<Result<(), Refusal>, Error> {
    let Some(clang) = host::find_clang() else {
        compilation.warn(&compilation.file_names(), host::NO_CLANG);
        return Ok(Ok(()));
    };
    let mut command = Command::new(clang);
    command.args([
        "-xcl",
        "-cl-std=CL1.2",
        "-target",
        "spir64",
        "-fsyntax-only",
        "-Xclang",
        "-finclude-default-header",
    ]);
    // Warnings that a device's own compiler does not give, or that are no fault in a circuit.
    command.args(["-Wno-unknown-attributes", "-Wno-ignored-pragmas", "-Wno-unused-value", "-Wno-parentheses-equality"]);
    command.arg(compilation.scratch_file("kernel.cl", text)?);
    let is_about_storage = |line: &str| STORAGE_RULES.iter().any(|rule| line.contains(rule));
    match compilation.run(&mut command) {
        Ok(_) => Ok(Ok(())),
        Err(Error::Compiler { subject, messages })
            if messages.contains(" error: ")
                && messages.lines().filter(|line| line.contains(" error: ")).all(is_about_storage) =>
        {
            Ok(Err(Refusal { subject, messages }))
        }
        Err(error) => Err(error),
    }
}

/// `library` holds the kernel, if it runs as a thread.
fn describe(program: &Program, function: &Function, library: Option<&[u8]>) -> Result<CompiledKernel, Error> {
    let source = program.source;
    let (name, parameters) = (source.at(function.name), source.parameters(function));
    let layouts = library.map(|library| library::layouts(library, name, parameters.len())).transpose()?;
    let (mut arguments, mut ports, mut memories) = (Vec::new(), Vec::new(), 0);
    for (index, parameter) in parameters.iter().enumerate() {
        let declared = program.types.of(source, parameter);
        let size = match &layouts {
            _ if declared.kind != ArgumentKind::Scalar => 8,
            Some(layouts) => layouts[index].bytes,
            None => declared.bytes,
        };
        let (name, type_name) = (parameter.name.clone(), parameter.type_name.clone());
        let is_integer = layouts.as_ref().map_or(declared.is_integer, |layouts| layouts[index].is_integer);
        arguments.push(Argument { name, type_name, kind: declared.kind, size, is_integer });
        if matches!(declared.kind, ArgumentKind::Global | ArgumentKind::Constant) {
            // The second name is the one that `--max_memory_ports` gives.
            ports.push(Interface::Memory(vec!["gmem".to_owned(), format!("gmem{memories}")]));
            memories += 1;
        } else {
            ports.push(Interface::Register);
        }
    }
    let kernel = Kernel {
        name: name.to_owned(),
        arguments,
        work_group_size: work_group_size(program, name),
        code: if library.is_some() { Code::Library } else { Code::Source(0) },
        ..Kernel::default()
    };
    let has_barriers = source.words(source.all()).any(|word| BARRIERS.contains(&word));
    Ok(CompiledKernel {
        kernel,
        ports,
        has_barriers,
        uses_pipes: !program.pipes.is_empty() && program.needs_thread(function),
    })
}

/// The attribute may be on the definition or on a prototype.
fn work_group_size(program: &Program, name: &str) -> Option<[usize; 3]> {
    let source = program.source;
    let mut declarations = program.functions().filter(|function| source.at(function.name) == name);
    let sizes = declarations.find_map(|found| source.attribute(found.declaration(source), "reqd_work_group_size"))?;
    let sizes = source.split_at_commas(sizes).into_iter().map(|size| constants::evaluate(source, size));
    sizes.collect::<Option<Vec<_>>>()?.try_into().ok()
}
