//! How an HLS kernel meets the board: its parameters' types, and its `INTERFACE` pragmas.

use kernway_container::{Argument, ArgumentKind, Code, Kernel, Language};

use crate::Error;
use crate::compile::Compilation;
use crate::library::{Layout, Passing};
use crate::object::{CompiledKernel, Interface};
use crate::source::{Function, Parameter, Source};

/// The words after `#pragma HLS INTERFACE`, with `=` as a word of its own.
struct Pragma(Vec<String>);

impl Pragma {
    fn parse(line: &str) -> Option<Self> {
        let spaced = line.replacen('#', " ", 1).replace('=', " = ");
        let mut words = spaced.split_whitespace();
        let mut expected = ["pragma", "hls", "interface"].into_iter();
        let is_interface = expected.all(|word| words.next().is_some_and(|found| found.eq_ignore_ascii_case(word)));
        is_interface.then(|| Self(words.map(|word| word.trim_matches(['"', ';', '&']).to_owned()).collect()))
    }

    fn has_mode(&self, mode: &str) -> bool {
        self.0.iter().any(|word| word.eq_ignore_ascii_case(mode))
    }

    fn option(&self, name: &str) -> Option<&str> {
        let found = self.0.windows(3).find(|words| words[0].eq_ignore_ascii_case(name) && words[1] == "=");
        found.map(|words| words[2].as_str())
    }
}

pub fn describe(
    compilation: &mut Compilation,
    source: &Source,
    function: &Function,
    parameters: &[Parameter],
    layouts: &[Layout],
) -> Result<CompiledKernel, Error> {
    let (name, place) = (source.at(function.name), source.place(function.name));
    let whole = source.bytes(function.name..function.body.as_ref().map_or(0, |body| body.end + 1));
    let lines = source.pragmas.iter().filter(|line| whole.contains(&line.start));
    let pragmas: Vec<_> = lines.filter_map(|line| Pragma::parse(&source.text[line.clone()])).collect();

    let (mut arguments, mut ports) = (Vec::new(), Vec::new());
    for (parameter, layout) in parameters.iter().zip(layouts) {
        let is_for = |pragma: &&Pragma, mode| pragma.has_mode(mode) && pragma.option("port") == Some(&parameter.name);
        let master = pragmas.iter().find(|pragma| is_for(pragma, "m_axi"));
        let is_axis = pragmas.iter().any(|pragma| is_for(&pragma, "axis"));
        let (kind, size, port) = match layout.passing {
            Passing::Stream if parameter.is_array => {
                let fault = format!("argument {} of {name} is an array of streams", parameter.name);
                return Err(Error::Invalid(format!("{place}: {fault}; give each stream an argument of its own")));
            }
            Passing::Stream => (
                ArgumentKind::Stream,
                8,
                Interface::Stream { bytes: layout.bytes, payload_bytes: layout.payload_bytes },
            ),
            _ if is_axis => {
                let fault =
                    format!("argument {} of {name} is an AXI stream of type {}", parameter.name, parameter.type_name);
                return Err(Error::Invalid(format!("{place}: {fault}; emulation needs it to be an hls::stream")));
            }
            Passing::Value => (ArgumentKind::Scalar, layout.bytes, Interface::Register),
            Passing::Reference if master.is_none() => (ArgumentKind::Scalar, layout.bytes, Interface::Register),
            Passing::Pointer | Passing::Reference => {
                let bundle = master.and_then(|pragma| pragma.option("bundle")).unwrap_or("gmem");
                (ArgumentKind::Global, 8, Interface::Memory(vec![bundle.to_owned()]))
            }
        };
        let is_integer = kind == ArgumentKind::Scalar && layout.is_integer;
        let (name, type_name) = (parameter.name.clone(), parameter.type_name.clone());
        arguments.push(Argument { name, type_name, kind, size, is_integer });
        ports.push(port);
    }

    let mut free_running = pragmas.iter().any(|pragma| pragma.has_mode("ap_ctrl_none"));
    if let Some(other) = arguments.iter().find(|argument| free_running && argument.kind != ArgumentKind::Stream) {
        let fault = format!("{name} has ap_ctrl_none, but its argument {} is not a stream", other.name);
        compilation.warn(&place, &format!("{fault}; in emulation it runs only when the host starts it"));
        free_running = false;
    }
    let kernel = Kernel {
        name: name.to_owned(),
        language: Language::Hls,
        arguments,
        work_group_size: Some([1; 3]),
        free_running,
        code: Code::Library,
        ..Kernel::default()
    };
    Ok(CompiledKernel { kernel, ports, ..CompiledKernel::default() })
}
