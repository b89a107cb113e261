//! The options of compilers and linkers that name files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::model::Project;

/// Options that take a path, and what stands between the two when they are one word.
const PATH_OPTIONS: [(&str, &str); 7] = [
    ("-I", ""),
    ("-L", ""),
    ("--include", "="),
    ("--config", "="),
    ("-include", "="),
    ("-isystem", ""),
    ("-iquote", ""),
];

/// The option that `word` is and its path, which may be the first of `rest`.
pub fn split<'a>(word: &'a str, rest: &mut impl Iterator<Item = &'a str>) -> Option<(&'static str, &'a str)> {
    PATH_OPTIONS.iter().find_map(|&(option, joint)| match word.strip_prefix(option)? {
        "" => Some((option, rest.next()?)),
        joined => Some((option, joined.strip_prefix(joint)?)),
    })
}

/// Tools run in the build folder, so paths are made absolute: those of options, and words that name an input.
pub fn made_absolute<'a>(
    project: &Project,
    mut options: impl Iterator<Item = &'a str>,
    is_input: impl Fn(&Path) -> bool,
) -> Vec<OsString> {
    let mut line = Vec::new();
    while let Some(word) = options.next() {
        match split(word, &mut options) {
            // The compiler looks for it among its include folders.
            Some((option @ "-include", name)) if !project.resolve(name).exists() => {
                line.extend([option.into(), name.into()]);
            }
            Some((option, path)) => line.extend([option.into(), project.resolve(path).into()]),
            None if is_input(&project.resolve(word)) => line.push(project.resolve(word).into()),
            None => line.push(word.into()),
        }
    }
    line
}

/// The archives that the `-l` options of a link may find in its `-L` folders, each of which is a word of its own.
pub fn archives(line: &[OsString]) -> Vec<PathBuf> {
    let values = |option: &'static str| line.windows(2).filter(move |pair| pair[0] == option).map(|pair| &pair[1]);
    let words = line.iter().filter_map(|word| word.to_str());
    let joined = words.flat_map(|word| word.split(',')).filter_map(|word| word.strip_prefix("-l"));
    let find = |name: &str| {
        let file = name.strip_prefix(':').map_or_else(|| format!("lib{name}.a"), str::to_owned);
        values("-L").map(|folder| Path::new(folder).join(&file)).find(|archive| archive.is_file())
    };
    joined.chain(values("-l").filter_map(|name| name.to_str())).filter_map(find).collect()
}
