//! Eclipse's `.cproject`: include paths, defines, libraries, flags and exclusions, for each configuration.

use super::origin::Origin;
use super::xml::{Element, Xml};
use crate::error::Result;
use crate::model::{Configuration, Host};
use crate::paths;

pub fn apply(origin: &Origin, configurations: &mut [Configuration], warnings: &mut Vec<String>) -> Result<()> {
    let file = paths::join_ignoring_case(&origin.folder, ".cproject");
    if !file.exists() {
        return Ok(());
    }
    let xml = Xml::read(&file, &["cproject"], warnings)?;
    let document = xml.parse()?;
    let all: Vec<_> = xml.root(&document).descendants("configuration").collect();
    for configuration in configurations {
        let is_named =
            |it: &&Element| it.get("name").is_some_and(|name| name.eq_ignore_ascii_case(&configuration.name));
        let Some(&settings) = all.iter().find(is_named) else { continue };
        source_entries(settings, origin, &mut configuration.host);
        // Later `folderInfo` and `fileInfo` elements are overrides for single folders and files.
        let tools = settings.children("folderInfo").next().unwrap_or(settings).descendants("tool");
        for tool in tools {
            for option in tool.children("option") {
                read_option(tool, option, origin, configuration)?;
            }
        }
    }
    Ok(())
}

fn source_entries(settings: Element, origin: &Origin, host: &mut Host) {
    let mut sources = Vec::new();
    for entry in settings.descendants("sourceEntries").flat_map(|entries| entries.children("entry")) {
        let folder = origin.spell(&paths::join_ignoring_case(&origin.folder, entry.get("name").unwrap_or_default()));
        let patterns = entry.get("excluding").unwrap_or_default().split('|').filter(|pattern| !pattern.is_empty());
        let patterns = patterns.map(|pattern| pattern.replace('\\', "/"));
        host.exclude.extend(patterns.map(|it| if folder == "." { it } else { format!("{folder}/{it}") }));
        sources.push(folder);
    }
    // With no entry, Eclipse compiles the whole project.
    host.sources = Some(if sources.is_empty() { vec![origin.spell(&origin.folder)] } else { sources });
}

fn read_option(tool: Element, option: Element, origin: &Origin, configuration: &mut Configuration) -> Result<()> {
    let class = |it: Element| it.get("superClass").or(it.get("id")).unwrap_or_default().to_ascii_lowercase();
    let (tool_class, option_class) = (class(tool), class(option));
    if ["assembler", "archiver", "emconfig", "size"].iter().any(|other| tool_class.contains(other)) {
        return Ok(());
    }
    let links = tool_class.contains("link");
    let for_kernels = ["xocc", "vpp", "v++", "vxx", "kernel", "hwlink"].iter().any(|sign| tool_class.contains(sign));

    let listed = option.children("listOptionValue").filter_map(|it| it.get("value"));
    let values: Vec<_> = option.get("value").into_iter().chain(listed).collect();
    let paths = || values.iter().filter_map(|value| origin.path(value)).collect::<Vec<_>>();
    let defines = || values.iter().map(|value| value.replace("\\\"", "\"")).collect::<Vec<_>>();
    let after = |flag: &str, values: Vec<String>| values.into_iter().flat_map(|it| [flag.to_owned(), it]).collect();
    let host = &mut configuration.host;

    let arguments: Vec<String> = match option.get("valueType").unwrap_or_default() {
        "includePath" if for_kernels => after("-I", paths()),
        "definedSymbols" if for_kernels => after("-D", defines()),
        "includePath" => {
            add_new(&mut host.include_folders, paths());
            return Ok(());
        }
        "definedSymbols" => {
            add_new(&mut host.defines, defines());
            return Ok(());
        }
        "libPaths" => {
            add_new(&mut host.library_folders, paths());
            return Ok(());
        }
        "libs" | "libFiles" => {
            // Variables here stand for parts of the vendor's installation.
            let known = values.iter().filter(|it| !it.contains('$'));
            let (flags, names) = known.map(|it| it.to_string()).partition(|it| it.starts_with('-'));
            add_new(&mut host.libraries, names);
            flags
        }
        "includeFiles" => after("-include", paths()),
        "undefDefinedSymbols" => after("-U", defines()),
        "userObjs" => paths(),
        "enumerated" if !for_kernels => values.iter().filter_map(|value| enumerated_flag(value)).collect(),
        "string" | "stringList" if ["flags", "other", "option"].iter().any(|sign| option_class.contains(sign)) => {
            let arguments = origin.options(&values.join(" "), &option.place())?;
            // Other string options hold a bare value, such as a linker script's name.
            if arguments.first().is_some_and(|first| first.starts_with('-')) { arguments } else { Vec::new() }
        }
        _ => Vec::new(),
    };
    let list = match (for_kernels, links) {
        (true, false) => &mut configuration.kernel_options,
        (true, true) => &mut configuration.link_options,
        (false, false) => &mut host.compile_options,
        (false, true) => &mut host.link_options,
    };
    // The C and the C++ compiler usually repeat each other's options.
    if !arguments.is_empty() && !list.windows(arguments.len()).any(|present| present == arguments) {
        list.extend(arguments);
    }
    Ok(())
}

fn add_new(list: &mut Vec<String>, values: Vec<String>) {
    for value in values {
        if !list.contains(&value) {
            list.push(value);
        }
    }
}

/// For values such as `gnu.cpp.compiler.optimization.level.most` and `gnu.cpp.compiler.dialect.c++11`.
fn enumerated_flag(value: &str) -> Option<String> {
    let (kind, choice) = value.rsplit_once('.')?;
    if kind.ends_with("dialect") {
        return (choice != "default").then(|| format!("-std={choice}"));
    }
    let levels = [("none", "-O0"), ("optimize", "-O1"), ("more", "-O2"), ("most", "-O3"), ("size", "-Os")];
    let level = levels.iter().find(|(name, _)| *name == choice).filter(|_| kind.ends_with("optimization.level"));
    level.map(|(_, flag)| flag.to_string())
}
