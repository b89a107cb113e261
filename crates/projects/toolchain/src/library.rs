//! A kernel's shared library: its entry point, the compiler's flags, and what the compiler found out about its arguments.

use std::process::Command;

use object::{Object, ObjectSection, ObjectSymbol};

use crate::compile::Compilation;
use crate::{Error, host};

/// As in `kernway/services.h`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Passing {
    Value,
    Pointer,
    Reference,
    Stream,
}

pub struct Layout {
    pub passing: Passing,
    pub bytes: usize,
    pub payload_bytes: usize,
    pub is_integer: bool,
}

pub const EXPORT: &str = "__attribute__((visibility(\"default\")))";

pub fn entry_name(kernel: &str) -> String {
    format!("kernway_run_{kernel}")
}

pub fn table_name(kernel: &str) -> String {
    format!("kernway_parameters_{kernel}")
}

/// The function that the runtime calls, in C or C++. `call` finds the arguments in `kernway_arguments`.
pub fn entry(kernel: &str, call: &str) -> String {
    let parameters = "void **kernway_arguments, const struct kernway_services *kernway_given";
    format!("{EXPORT} void {}({parameters}) {{ kernway_runtime = kernway_given; {call}; }}", entry_name(kernel))
}

/// The entry point and the table of parameters for the C++ function at the address `function`.
pub fn cpp_exports(kernel: &str, function: &str, count: usize) -> String {
    let indices: Vec<_> = (0..count).map(|index| index.to_string()).collect();
    let entry = entry(kernel, &format!("kernway::call<{}>({function}, kernway_arguments)", indices.join(", ")));
    let table = format!("kernway::parameter_list<{count}> {} = kernway::describe({function})", table_name(kernel));
    format!("extern \"C\" {entry} extern \"C\" {EXPORT} const {table};")
}

/// The compiler, with the flags for a kernel's code.
pub fn compiler(compilation: &Compilation) -> Command {
    let mut command = Command::new(&compilation.compiler);
    command.args(if compilation.job.debug { ["-Og", "-g"] } else { ["-O2", "-g0"] });
    command.args(["-pipe", "-fPIC", "-fvisibility=hidden", "-fstack-clash-protection", "-ffunction-sections"]);
    // Circuits wrap, alias and round each operation, and code written for them counts on it.
    command.args(["-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fsigned-char", "-Wno-attributes"]);
    if !compilation.compiler.to_string_lossy().contains("clang") {
        // Unrolled loops often read one element past an array and discard it, which must not change their bounds.
        command.args(["-fno-aggressive-loop-optimizations", "-fno-gnu-unique"]);
    }
    command
}

/// Runs a command from [`compiler`] that has its inputs, and gives the library.
pub fn link(compilation: &mut Compilation, mut command: Command) -> Result<Vec<u8>, Error> {
    let path = compilation.scratch_path("kernel.so");
    // Symbolic binding keeps a kernel's function from yielding to one of the same name in the host program.
    // What the kernel never calls, such as a test bench, is dropped, and so may lack definitions.
    compilation.run(command.args(["-shared", "-Wl,-Bsymbolic,-z,defs,--gc-sections", "-o"]).arg(&path))?;
    host::read(&path)
}

pub fn layouts(library: &[u8], kernel: &str, count: usize) -> Result<Vec<Layout>, Error> {
    let read = || -> Option<Vec<Layout>> {
        let file = object::File::parse(library).ok()?;
        let symbol = file.dynamic_symbols().find(|symbol| symbol.name() == Ok(&table_name(kernel)))?;
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        // A table of zeros takes no room in the file.
        let stored = section.data_range(symbol.address(), symbol.size()).ok()?.unwrap_or_default();
        let word =
            |index: usize| stored.as_chunks().0.get(index).map_or(0, |bytes| u32::from_ne_bytes(*bytes) as usize);
        let layout = |row: usize| {
            let [passing, bytes, payload_bytes, is_integer] = std::array::from_fn(|field| word(4 * row + field));
            let passing = *[Passing::Value, Passing::Pointer, Passing::Reference, Passing::Stream].get(passing)?;
            Some(Layout { passing, bytes, payload_bytes, is_integer: is_integer != 0 })
        };
        (0..count).map(layout).collect()
    };
    read().ok_or_else(|| Error::Invalid(format!("the compiler's output does not describe the arguments of {kernel}")))
}
