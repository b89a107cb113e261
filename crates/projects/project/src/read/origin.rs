//! Turning the paths and option strings of one vendor project into the model's.

use std::env;
use std::path::{Path, PathBuf};

use crate::error::{Place, Result};
use crate::{path_options, paths};

/// One vendor project, which may be a member of the system that was opened.
pub struct Origin {
    /// The folder that the model's paths are relative to.
    pub root: PathBuf,
    pub folder: PathBuf,
    pub name: String,
    pub location: Option<String>,
}

impl Origin {
    /// This project's folder, unless it is the root.
    pub fn member_folder(&self) -> Option<String> {
        (self.folder != self.root).then(|| self.spell(&self.folder))
    }

    pub fn spell(&self, path: &Path) -> String {
        paths::spell(&self.root, path)
    }

    /// A path that the vendor's tools would use from their build folder, one level inside the project's.
    /// `None` if it is in the vendor's own installation, which Kernway replaces.
    pub fn path(&self, spelled: &str) -> Option<String> {
        let expanded = self.expand(spelled.trim().trim_matches('"')).replace('\\', "/");
        if expanded.is_empty() || expanded.contains('$') {
            return None;
        }
        let from_project = if expanded == ".." { "." } else { expanded.strip_prefix("../").unwrap_or(&expanded) };
        Some(self.spell(&paths::resolve(&self.folder, self.location.as_deref(), from_project)))
    }

    /// Splits a string of options into arguments. No shell sees them, so `;` and `$(...)` are ordinary text.
    pub fn arguments(&self, line: &str, place: &Place) -> Result<Vec<String>> {
        // A backslash separates folders on Windows, and is an escape only before a quote or a space.
        let mut literal = String::new();
        let mut characters = line.chars().peekable();
        while let Some(character) = characters.next() {
            literal.push(character);
            if character == '\\' && !matches!(characters.peek(), Some('"' | '\'' | ' ')) {
                literal.push('\\');
            }
        }
        let words = shlex::split(&literal).ok_or_else(|| place.error(format!("a quote is not closed in {line:?}")))?;
        Ok(words.iter().map(|word| self.expand(word)).collect())
    }

    /// A compiler's arguments, with their paths made the model's.
    pub fn options(&self, line: &str, place: &Place) -> Result<Vec<String>> {
        let arguments = self.arguments(line, place)?;
        let mut words = arguments.iter().map(String::as_str);
        let mut options = Vec::new();
        while let Some(word) = words.next() {
            match path_options::split(word, &mut words) {
                Some((option, path)) => options.extend(self.path(path).into_iter().flat_map(|it| [option.into(), it])),
                None if word.starts_with("${") => {}
                None => options.push(word.to_owned()),
            }
        }
        Ok(options)
    }

    /// Replaces Eclipse's variables, innermost first. Unknown ones stay.
    fn expand(&self, text: &str) -> String {
        let mut text = text.to_owned();
        let mut limit = text.len();
        while let Some(start) = text[..limit].rfind("${") {
            if let Some(length) = text[start..].find('}')
                && let Some(value) = self.variable(&text[start + 2..start + length])
            {
                text.replace_range(start..=start + length, &value);
            }
            limit = start;
        }
        text
    }

    fn variable(&self, reference: &str) -> Option<String> {
        let (name, argument) = reference.split_once(':').unwrap_or((reference, ""));
        let path = match name {
            "ProjName" | "project_name" => return Some(self.name.clone()),
            "env_var" if !argument.starts_with("XILINX") => return env::var(argument).ok(),
            "ProjDirPath" | "PROJECT_LOC" => self.folder.clone(),
            "WorkspaceDirPath" | "workspace_loc" if argument.is_empty() => self.folder.parent()?.to_owned(),
            "workspace_loc" | "project_loc" => {
                let argument = argument.trim_start_matches(['/', '\\']);
                let (project, inside) = argument.split_once(['/', '\\']).unwrap_or((argument, ""));
                // A clone's folder seldom has the project's name, and projects get renamed.
                let sibling = paths::join_ignoring_case(self.folder.parent()?, project);
                let is_own = project.is_empty() || project.eq_ignore_ascii_case(&self.name) || !sibling.is_dir();
                paths::join_ignoring_case(if is_own { &self.folder } else { &sibling }, inside)
            }
            _ => return None,
        };
        Some(path.to_string_lossy().into_owned())
    }
}
