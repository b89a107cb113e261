//! Paths as other machines wrote them: with backslashes, drive letters, any letter case, and folders that are not here.

use std::ffi::OsStr;
use std::fs;
use std::path::{Component, Path, PathBuf};

/// Where Kernway builds, inside a project's folder.
pub const BUILD_FOLDER: &str = "kernway-build";

/// The file that `spelled` means in `folder`, which its author had at `location`.
pub fn resolve(folder: &Path, location: Option<&str>, spelled: &str) -> PathBuf {
    let spelled = spelled.trim().replace('\\', "/");
    if !is_absolute(&spelled) {
        return join_ignoring_case(folder, &spelled);
    }
    let location = location.map(|location| location.replace('\\', "/"));
    if let Some(inside) = location.as_deref().and_then(|location| strip_folder(&spelled, location)) {
        return join_ignoring_case(folder, inside);
    }
    if Path::new(&spelled).exists() {
        return spelled.into();
    }
    // The author's folder is unknown or was moved, so the longest ending that names a file here is taken.
    let endings = spelled.match_indices('/').map(|(at, _)| &spelled[at + 1..]).filter(|ending| !ending.is_empty());
    let mut candidates = endings.map(|ending| join_ignoring_case(folder, ending));
    candidates.find(|path| path.exists()).unwrap_or_else(|| PathBuf::from(&spelled))
}

pub fn is_absolute(spelled: &str) -> bool {
    matches!(spelled.as_bytes(), [b'/' | b'\\', ..] | [b'a'..=b'z' | b'A'..=b'Z', b':', b'/' | b'\\', ..])
}

fn strip_folder<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let folder = folder.trim_end_matches('/');
    let (start, rest) = path.split_at_checked(folder.len())?;
    let inside = !folder.is_empty() && start.eq_ignore_ascii_case(folder) && (rest.is_empty() || rest.starts_with('/'));
    inside.then_some(rest)
}

/// Each name is taken as written if it exists, and else in the letter case that does.
pub fn join_ignoring_case(folder: &Path, relative: &str) -> PathBuf {
    let mut path = folder.to_owned();
    for name in relative.split(['/', '\\']) {
        match name {
            "" | "." => {}
            ".." => drop(path.pop()),
            _ if path.join(name).exists() => path.push(name),
            _ => {
                let wanted = name.to_lowercase();
                let other_case = entries(&path).into_iter().find(|entry| file_name(entry).to_lowercase() == wanted);
                path = other_case.unwrap_or_else(|| path.join(name));
            }
        }
    }
    path
}

/// What a folder holds, in order. Nothing if it cannot be read.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    entries.sort();
    entries
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)))
}

/// Hidden entries, and the folders that the vendor's tools and Kernway generate.
pub fn is_generated(path: &Path) -> bool {
    let name = file_name(path);
    name.starts_with('.')
        || ["_x.", "_xocc", "build_dir."].iter().any(|start| name.starts_with(start))
        || [BUILD_FOLDER, "_x", "_sds", "_sdx", "_ide", "sd_card", "CMakeFiles"].contains(&name)
}

/// `path` as the model spells it: relative to `folder` if it is in it or in a neighbour.
pub fn spell(folder: &Path, path: &Path) -> String {
    let inside = path.strip_prefix(folder).map(Path::to_owned);
    let beside = || Some(Path::new("..").join(path.strip_prefix(folder.parent()?).ok()?));
    match inside.ok().or_else(beside) {
        Some(relative) if relative.as_os_str().is_empty() => ".".to_owned(),
        relative => relative.as_deref().unwrap_or(path).to_string_lossy().into_owned(),
    }
}

/// A name from a project file as one file name, so that it cannot lead out of the build folder.
pub fn as_file_name(name: &str) -> String {
    let safe = name.replace(|c: char| matches!(c, '/' | '\\') || c.is_control(), "_");
    if matches!(Path::new(&safe).components().next(), Some(Component::Normal(_))) { safe } else { format!("_{safe}") }
}
