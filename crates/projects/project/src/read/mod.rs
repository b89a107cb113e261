//! From a path to a [`Project`].

mod cproject;
mod launch;
mod origin;
mod system;
mod vendor;
pub(crate) mod xml;

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::model::Project;
use crate::{manifest, paths};

/// The vendor's extensions, a system's first because it stands for its members.
const EXTENSIONS: [&str; 4] = ["sprj", "sdx", "prj", "sdxs"];

/// How far below the folder that was named a workspace's projects may be.
const SEARCH_DEPTH: usize = 3;

impl Project {
    /// Reads a project from its file, its folder, or a workspace that holds just one project or system.
    pub fn open(path: &Path) -> Result<Project> {
        let file = find(path)?;
        if is_manifest(&file) { manifest::read(&file) } else { system::assemble(vendor::read(&file, None)?) }
    }

    /// Whether `path` is a folder, or is named as project files are.
    pub fn may_be_at(path: &Path) -> bool {
        path.is_dir() || is_manifest(path) || paths::has_extension(path, &EXTENSIONS)
    }
}

fn find(path: &Path) -> Result<PathBuf> {
    let named = paths::join_ignoring_case(folder_of(path), paths::file_name(path));
    let path = if path.exists() || !named.exists() { path } else { &named };
    if !path.is_dir() {
        return Ok(path.to_owned());
    }
    let mut level = vec![path.to_owned()];
    for _ in 0..=SEARCH_DEPTH {
        let mut found: Vec<_> = level.iter().flat_map(|folder| project_files(folder).into_iter().next()).collect();
        let best = found.iter().map(|file| rank(file)).min();
        found.retain(|file| Some(rank(file)) == best);
        match &found[..] {
            [] => {}
            [only] => return Ok(only.clone()),
            several => {
                let names: Vec<_> = several.iter().map(|file| file.display().to_string()).collect();
                let (path, names) = (path.display(), names.join("\n"));
                return Err(Error::new(format!("{path} holds several projects; name one of them:\n{names}")));
            }
        }
        let below = level.iter().flat_map(|folder| paths::entries(folder));
        level = below.filter(|it| it.is_dir() && !it.is_symlink() && !paths::is_generated(it)).collect();
    }
    Err(Error::new(format!(
        "{} holds no {}, project.sdx, .sprj or .prj file\n\
         for a makefile project, run `kernway project env -- make` there; `kernway project new DIR` starts a project",
        path.display(),
        manifest::FILE_NAME
    )))
}

/// The project files in a folder, the one that stands for it first.
fn project_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = paths::entries(folder);
    files.retain(|file| rank(file) <= EXTENSIONS.len() && !paths::is_generated(file) && file.is_file());
    // `project.sdx` goes before a copy such as `project (1).sdx`.
    files.sort_by_key(|file| (rank(file), paths::file_name(file).len()));
    files
}

fn rank(file: &Path) -> usize {
    if paths::file_name(file).eq_ignore_ascii_case(manifest::FILE_NAME) {
        return 0;
    }
    1 + EXTENSIONS.iter().position(|it| paths::has_extension(file, &[it])).unwrap_or(EXTENSIONS.len())
}

pub(crate) fn is_manifest(file: &Path) -> bool {
    paths::has_extension(file, &["toml"])
}

pub(crate) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
