//! A project's own options on a vendor's command line, and the files that such a command reads.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use crate::model::Project;
use crate::paths;

const PATH_OPTIONS: [&str; 7] = ["-I", "-L", "--include", "--config", "-include", "-isystem", "-iquote"];

/// Tools run in the build folder, so the paths among a project's options are made absolute.
pub fn with_absolute_paths(project: &Project, options: &[String]) -> Vec<OsString> {
    let mut line: Vec<OsString> = Vec::new();
    for option in options {
        let joined = |start: &str| option.strip_prefix(start).filter(|path| !path.is_empty());
        let split = ["-I", "-L", "--include=", "--config="].into_iter().find_map(|it| Some((it, joined(it)?)));
        let follows_option = line.last().is_some_and(|last| PATH_OPTIONS.iter().any(|it| last == it));
        match split {
            Some((start, path)) => line.extend([start.trim_end_matches('=').into(), project.resolve(path).into()]),
            None if follows_option || project.resolve(option).is_file() => line.push(project.resolve(option).into()),
            None => line.push(option.into()),
        }
    }
    line
}

/// The files that a command line names, and the headers that they reach. The vendor's tools list none themselves.
pub fn files_read(arguments: &[OsString]) -> Vec<PathBuf> {
    let named = arguments.iter().map(PathBuf::from).filter(|path| path.is_absolute());
    let (folders, mut pending): (Vec<_>, Vec<_>) = named.filter(|it| it.exists()).partition(|it| it.is_dir());
    let mut found = BTreeSet::new();
    while let Some(file) = pending.pop() {
        if !found.insert(file.clone()) {
            continue;
        }
        for name in included_names(&file) {
            let searched = file.parent().into_iter().chain(folders.iter().map(PathBuf::as_path));
            pending.extend(searched.map(|folder| paths::join_ignoring_case(folder, &name)).find(|it| it.is_file()));
        }
    }
    found.into_iter().collect()
}

fn included_names(file: &Path) -> Vec<String> {
    let name = |line: &str| {
        let rest = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?;
        rest.split(['"', '<', '>']).nth(1).map(str::to_owned)
    };
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).lines().filter_map(name).collect()
}
