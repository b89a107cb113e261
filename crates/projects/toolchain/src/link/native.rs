//! The container's native library: the runtime, the kernels' own libraries, and the tables of `runtime/design.h`.

use std::process::Command;

use kernway_container::{Language, StreamEnd};

use super::Design;
use crate::object::Interface;
use crate::source::quoted;
use crate::support::Support;
use crate::{Error, host, library};

/// Deep, so that threads seldom wait for each other.
const DEFAULT_DEPTH: usize = 4096;

pub fn build(design: &Design) -> Result<Vec<u8>, Error> {
    let (support, scratch) = (Support::install()?, host::scratch_folder()?);
    for (index, image) in design.images.iter().enumerate() {
        host::write(&scratch.path().join(format!("image{index}")), &image.bytes)?;
    }
    host::write(&scratch.path().join("design.c"), tables(design).as_bytes())?;
    let mut command = Command::new(host::find_compiler()?);
    command.current_dir(scratch.path()).args(["-shared", "-fPIC", "-fvisibility=hidden", "-pipe", "-pthread", "-I"]);
    command.arg(support.folder("runtime")).args(["-x", "c", "design.c", "-x", "none"]).arg(support.runtime_object()?);
    command.args(["-ldl", "-Wl,-Bsymbolic", "-o", "library.so"]);
    host::run(&mut command, "the container's library", &mut String::new())?;
    host::read(&scratch.path().join("library.so"))
}

fn tables(design: &Design) -> String {
    let mut text = "#include \"design.h\"\n".to_owned();
    let mut images = Vec::new();
    for (index, image) in design.images.iter().enumerate() {
        let lines = format!(".pushsection .rodata\nstart{index}: .incbin \"image{index}\"\nend{index}:\n.popsection");
        text += &format!("__asm__({});\nextern const char start{index}[], end{index}[];\n", quoted(&lines));
        images.push(format!("{{start{index}, end{index}, {}}}", u8::from(image.key.is_some())));
    }

    let (mut units, mut streams) = (Vec::new(), Streams::new(design));
    for (kernel, origin) in design.container.kernels.iter().zip(&design.origins) {
        let Some(image) = origin.image else { continue };
        let communicates =
            origin.uses_pipes || origin.ports.iter().any(|port| matches!(port, Interface::Stream { .. }));
        let flags = [kernel.language == Language::OpenCl, origin.has_barriers, kernel.free_running, communicates];
        let flags = flags.map(|flag| u8::from(flag).to_string()).join(", ");
        for unit in &kernel.compute_units {
            let mut indices = String::new();
            for (argument, port) in kernel.arguments.iter().zip(&origin.ports) {
                let end = StreamEnd { compute_unit: unit.name.clone(), argument: argument.name.clone() };
                indices += &match port {
                    Interface::Stream { bytes, .. } => format!("{}, ", streams.index_of(&end, *bytes)),
                    _ => "-1, ".to_owned(),
                };
            }
            let (name, entry) = (quoted(&unit.name), quoted(&library::entry_name(&kernel.name)));
            let count = kernel.arguments.len();
            units.push(format!("{{{name}, {entry}, {image}, {count}, (const int[]){{{indices}-1}}, {flags}}}"));
        }
    }

    let streams: Vec<_> =
        streams.rows.iter().map(|row| format!("{{{}, {}, {}}}", quoted(&row.name), row.bytes, row.depth)).collect();
    for (kind, rows) in [("image", &images), ("unit", &units), ("stream", &streams)] {
        // C has no empty array.
        let rows: String = rows.iter().flat_map(|row| [row, ",\n"]).collect();
        text += &format!("static const struct kernway_{kind} {kind}s[] = {{\n{rows}{{0}}}};\n");
    }
    let counts = format!("{}, {}, {}", images.len(), units.len(), streams.len());
    text + &format!("const struct kernway_design kernway_linked = {{images, units, streams, {counts}}};\n")
}

struct StreamRow {
    name: String,
    bytes: usize,
    depth: usize,
}

/// The container's connections, and then a stream for each end that has none.
struct Streams<'a> {
    design: &'a Design,
    rows: Vec<StreamRow>,
}

impl<'a> Streams<'a> {
    fn new(design: &'a Design) -> Self {
        let rows = design.container.streams.iter().map(|connection| StreamRow {
            name: format!("stream {} -> {}", spelled(&connection.from), spelled(&connection.to)),
            bytes: 0,
            depth: connection.depth.unwrap_or(DEFAULT_DEPTH),
        });
        Self { design, rows: rows.collect() }
    }

    fn index_of(&mut self, end: &StreamEnd, bytes: usize) -> usize {
        let connections = &self.design.container.streams;
        let Some(index) = connections.iter().position(|connection| [&connection.from, &connection.to].contains(&end))
        else {
            self.rows.push(StreamRow {
                name: format!("the unconnected stream {}", spelled(end)),
                bytes,
                depth: DEFAULT_DEPTH,
            });
            return self.rows.len() - 1;
        };
        // Side channels travel only if both ends have them.
        let row = &mut self.rows[index];
        row.bytes = if row.bytes == 0 { bytes } else { row.bytes.min(bytes) };
        index
    }
}

fn spelled(end: &StreamEnd) -> String {
    format!("{}.{}", end.compute_unit, end.argument)
}
