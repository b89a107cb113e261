//! A project's own options on a vendor's command line, and the files that such a command reads.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use crate::flags::Flags;
use crate::model::Project;
use crate::{path_options, paths};

pub fn with_absolute_paths(project: &Project, options: &[String]) -> Vec<OsString> {
    path_options::made_absolute(project, options.iter().map(String::as_str), Path::is_file)
}

/// What the options of `xocc` or `v++` come to, as far as they can be read. The tool itself reports their faults.
pub fn read_flags(project: &Project, options: &[String]) -> Flags {
    let mut flags = Flags::default();
    let _ = flags.parse(options, &|path| project.resolve(path));
    flags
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
