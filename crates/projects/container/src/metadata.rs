//! The XML section that describes the kernels.

use roxmltree::{Document, Node, ParsingOptions};

use crate::*;

/// Real files stay under a few megabytes and ten levels.
const MAX_BYTES: usize = 32 << 20;
const MAX_NODES: u32 = 1 << 18;
const MAX_DEPTH: usize = 64;

/// By the vendor's `addressQualifier`.
const KINDS: [ArgumentKind; 5] =
    [ArgumentKind::Scalar, ArgumentKind::Global, ArgumentKind::Constant, ArgumentKind::Local, ArgumentKind::Stream];

pub fn read(section: &[u8]) -> Result<Container, Error> {
    let xml = String::from_utf8_lossy(&section[..section.len().min(MAX_BYTES)]);
    if section.len() > MAX_BYTES || nests_deeper_than(MAX_DEPTH, &xml) {
        return Err(Error::damaged(format!("its XML is over {} MiB or {MAX_DEPTH} levels", MAX_BYTES >> 20)));
    }
    let options = ParsingOptions { nodes_limit: MAX_NODES, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml.trim_end_matches('\0'), options)
        .map_err(|error| Error::damaged(format!("its XML is malformed ({error})")))?;
    let mut container = Container::default();
    for node in document.descendants() {
        match node.tag_name().name() {
            "platform" => container.platform = read_platform(node),
            "kernel" => container.kernels.push(read_kernel(node)),
            "connection" => container.streams.extend(read_stream(node)),
            _ => {}
        }
    }
    Ok(container)
}

/// The parser recurses, so depth is measured before it runs.
fn nests_deeper_than(limit: usize, xml: &str) -> bool {
    let (mut rest, mut depth) = (xml, 0_usize);
    while let Some((_, tag)) = rest.split_once('<') {
        let skipped = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>")];
        if let Some((body, end)) = skipped.iter().find_map(|(start, end)| Some((tag.strip_prefix(start)?, end))) {
            rest = body.split_once(end).map_or("", |(_, after)| after);
            continue;
        }
        let mut quote = None;
        let end = tag.find(|letter| {
            if quote.is_none() && matches!(letter, '"' | '\'') {
                quote = Some(letter);
            } else if quote == Some(letter) {
                quote = None;
            }
            quote.is_none() && letter == '>'
        });
        let (tag, after) = tag.split_at(end.unwrap_or(tag.len()));
        depth = if tag.starts_with('/') { depth.saturating_sub(1) } else { depth + usize::from(!tag.ends_with('/')) };
        if depth > limit {
            return true;
        }
        rest = after;
    }
    false
}

fn children<'a, 'x>(node: Node<'a, 'x>, name: &'static str) -> impl Iterator<Item = Node<'a, 'x>> {
    node.children().filter(move |child| child.has_tag_name(name))
}

fn text(node: Node, attribute: &str) -> String {
    node.attribute(attribute).unwrap_or_default().to_owned()
}

fn number(node: Node, attribute: &str) -> Option<usize> {
    let text = node.attribute(attribute)?;
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| usize::from_str_radix(digits, 16)).ok()
}

fn read_platform(node: Node) -> String {
    let version = children(node, "version").flat_map(|version| ["major", "minor"].map(|part| text(version, part)));
    let parts = ["vendor", "boardid", "name"].map(|part| text(node, part)).into_iter().chain(version);
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_")
}

fn read_kernel(node: Node) -> Kernel {
    let argument = |node| Argument {
        name: text(node, "name"),
        type_name: text(node, "type"),
        kind: number(node, "addressQualifier").and_then(|index| KINDS.get(index).copied()).unwrap_or_default(),
        size: number(node, "hostSize").unwrap_or(0),
        is_integer: false,
    };
    // The runtime's own arguments have no id, and each component of a vector repeats its argument's.
    let mut parts: Vec<_> = children(node, "arg").filter_map(|arg| Some((number(arg, "id")?, argument(arg)))).collect();
    parts.sort_by_key(|(id, _)| *id);
    let whole = |parts: &[(usize, Argument)]| Argument {
        size: parts.iter().fold(0, |size, (_, part)| part.size.saturating_add(size)),
        ..parts[0].1.clone()
    };
    let unit = |node| ComputeUnit { name: text(node, "name"), ..ComputeUnit::default() };
    let size = |node| ["x", "y", "z"].map(|axis| number(node, axis).unwrap_or(0));
    Kernel {
        name: text(node, "name"),
        language: match node.attribute("language") {
            Some("clc") => Language::OpenCl,
            Some("c" | "cpp") => Language::Hls,
            _ => Language::Rtl,
        },
        arguments: parts.chunk_by(|left, right| left.0 == right.0).map(whole).collect(),
        compute_units: children(node, "instance").map(unit).collect(),
        work_group_size: children(node, "compileWorkGroupSize").map(size).find(|size| !size.contains(&0)),
        free_running: node.attribute("hwControlProtocol") == Some("ap_ctrl_none"),
        code: Code::Vendor,
    }
}

fn read_stream(node: Node) -> Option<StreamConnection> {
    let end = |unit, port| StreamEnd { compute_unit: text(node, unit), argument: text(node, port) };
    (node.attribute("srcType") == Some("kernel") && node.attribute("dstType") == Some("kernel")).then(|| {
        StreamConnection {
            from: end("srcInst", "srcPort"),
            to: end("dstInst", "dstPort"),
            depth: number(node, "depth"),
        }
    })
}

pub fn write(container: &Container) -> String {
    let mut units = 0..;
    let kernels: String = container.kernels.iter().map(|kernel| write_kernel(kernel, &mut units)).collect();
    let streams: String = container.streams.iter().map(write_stream).collect();
    let target = match container.target {
        Target::SoftwareEmulation => "csim",
        Target::HardwareEmulation => "hw_em",
        Target::Hardware => "bitstream",
    };
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<project name="container">
<platform name="{}">
<device name="fpga0">
<core name="OCL_REGION_0" target="{target}" type="clc_region">
{kernels}{streams}</core>
</device>
</platform>
</project>
"#,
        escape(&container.platform)
    )
}

fn write_kernel(kernel: &Kernel, unit_indices: &mut impl Iterator<Item = usize>) -> String {
    let language = match kernel.language {
        Language::OpenCl => "clc",
        Language::Hls => "c",
        Language::Rtl => "ip_c",
    };
    let control = if kernel.free_running { "ap_ctrl_none" } else { "ap_ctrl_hs" };
    let name = escape(&kernel.name);
    let mut xml = format!("<kernel name=\"{name}\" language=\"{language}\" hwControlProtocol=\"{control}\">\n");
    for (id, (argument, offset)) in kernel.arguments.iter().zip(kernel.register_offsets()).enumerate() {
        let (name, type_name, size) = (escape(&argument.name), escape(&argument.type_name), argument.size);
        let qualifier = KINDS.iter().position(|kind| *kind == argument.kind).unwrap_or(0);
        let port = match argument.kind {
            ArgumentKind::Global | ArgumentKind::Constant => "M_AXI_GMEM",
            ArgumentKind::Scalar | ArgumentKind::Local => "S_AXI_CONTROL",
            ArgumentKind::Stream => &name,
        };
        xml += &format!(
            "  <arg name=\"{name}\" addressQualifier=\"{qualifier}\" id=\"{id}\" port=\"{port}\" size=\"{size:#x}\" \
             offset=\"{offset:#x}\" hostOffset=\"0x0\" hostSize=\"{size:#x}\" type=\"{type_name}\"/>\n"
        );
    }
    if let Some([x, y, z]) = kernel.work_group_size {
        xml += &format!("  <compileWorkGroupSize x=\"{x}\" y=\"{y}\" z=\"{z}\"/>\n");
    }
    for (unit, index) in kernel.compute_units.iter().zip(unit_indices) {
        let (name, base) = (escape(&unit.name), ComputeUnit::base_address(index));
        xml +=
            &format!("  <instance name=\"{name}\"><addrRemap base=\"{base:#x}\" port=\"S_AXI_CONTROL\"/></instance>\n");
    }
    xml + "</kernel>\n"
}

fn write_stream(stream: &StreamConnection) -> String {
    let end = |side, end: &StreamEnd| {
        let (unit, port) = (escape(&end.compute_unit), escape(&end.argument));
        format!("{side}Type=\"kernel\" {side}Inst=\"{unit}\" {side}Port=\"{port}\"")
    };
    let depth = stream.depth.map_or(String::new(), |depth| format!(" depth=\"{depth}\""));
    format!("<connection {} {}{depth}/>\n", end("src", &stream.from), end("dst", &stream.to))
}

fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    text.replace(char::is_control, " ")
}
