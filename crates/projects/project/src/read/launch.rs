//! The host's arguments, from the launch configurations that the vendor's IDE saves.

use std::path::Path;

use super::origin::Origin;
use super::xml::Xml;
use crate::error::Result;
use crate::paths;

/// The arguments of the program `host` in the first launch that has any, the default launch before the others.
pub fn arguments(origin: &Origin, host: &str, warnings: &mut Vec<String>) -> Option<Vec<String>> {
    let folders = ["_sdx/launch", "_ide/launch"].map(|folder| paths::join_ignoring_case(&origin.folder, folder));
    let mut files: Vec<_> = folders.iter().flat_map(|folder| paths::entries(folder)).collect();
    files.retain(|file| paths::has_extension(file, &["launch"]));
    files.sort_by_key(|file| !paths::file_name(file).contains("Default"));
    files.iter().find_map(|file| {
        // A build does not need these files, so a damaged one does not stop it.
        read(file, origin, host, warnings).unwrap_or_else(|error| {
            warnings.push(error.to_string());
            None
        })
    })
}

fn read(file: &Path, origin: &Origin, host: &str, warnings: &mut Vec<String>) -> Result<Option<Vec<String>>> {
    let xml = Xml::read(file, &["launchConfiguration"], warnings)?;
    let document = xml.parse()?;
    let root = xml.root(&document);
    let own = root.children("stringAttribute").find(|it| it.get("key").is_some_and(|key| key.ends_with("ARGUMENTS")));
    let of_members = root.children("mapAttribute").filter(|it| it.get("key") == Some("multilaunch.app_args"));
    let of_host = of_members.flat_map(|map| map.children("mapEntry")).find(|it| it.get("key") == Some(host));
    let Some((line, place)) = own.or(of_host).and_then(|it| Some((it.get("value")?, it.place()))) else {
        return Ok(None);
    };
    // The program starts in a copy of the project's data, where paths relative to the project are valid.
    let portable = |argument: String| {
        let path = paths::resolve(&origin.folder, origin.location.as_deref(), &argument);
        match path.strip_prefix(&origin.folder) {
            Ok(inside) if paths::is_absolute(&argument) => inside.to_string_lossy().into_owned(),
            _ => argument,
        }
    };
    Ok(Some(origin.arguments(line, &place)?.into_iter().map(portable).collect()))
}
