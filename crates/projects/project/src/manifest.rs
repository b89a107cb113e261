//! `kernway.toml`: the model as a file that people edit.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use crate::error::{Error, Place, Result, cannot};
use crate::model::{Configuration, Host, Project, board_name};
use crate::read::{folder_of, is_manifest};
use crate::text::{self, Text};

pub const FILE_NAME: &str = "kernway.toml";
const VERSION: u32 = 1;

const SHARED_HOST: &str = r#"
# Added to the host of every configuration.
[host]
# arguments = ["binary_container_1.xclbin", "data/input.txt"]
# include_folders = ["include"]
# defines = ["SIZE=1024"]
# libraries = ["png"]
# exclude = ["src/testbench.cpp"]
"#;

pub fn read(file: &Path) -> Result<Project> {
    let text = Text::read(file)?;
    let mut table = DeTable::parse(&text.content).map_err(|error| located(&text, &error))?;
    let version: Option<u32> = take(&text, table.get_mut(), "version")?;
    if version != Some(VERSION) {
        let found = version.map_or("has no version".to_owned(), |version| format!("has version {version}"));
        return Err(text.place(0).error(format!("the file {found}, and this Kernway reads `version = {VERSION}`")));
    }
    let shared: Host = take(&text, table.get_mut(), "host")?.unwrap_or_default();
    let whole = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    let mut project =
        Project::deserialize(ValueDeserializer::from(whole.clone())).map_err(|error| located(&text, &error))?;

    project.file = file.to_owned();
    project.folder = fs::canonicalize(folder_of(file)).map_err(cannot("read", file))?;
    if board_name(&project.platform) != project.platform {
        project.board.file.get_or_insert(project.platform.clone());
        project.platform = board_name(&project.platform).to_owned();
    }
    named(&project.name, text.place(0))?;
    for (configuration, table) in project.configurations.iter_mut().zip(list(&whole, "configurations")) {
        add_shared(&mut configuration.host, shared.clone());
        note_places(configuration, table, &text)?;
    }
    Ok(project)
}

fn take<T: DeserializeOwned>(text: &Text, table: &mut DeTable, key: &str) -> Result<Option<T>> {
    let value = table.remove(key).map(|value| T::deserialize(ValueDeserializer::from(value)));
    value.transpose().map_err(|error| located(text, &error))
}

fn located(text: &Text, error: &toml::de::Error) -> Error {
    text.place(error.span().map_or(0, |span| span.start)).error(error.message())
}

fn list<'a, 'i>(table: &'a Spanned<DeValue<'i>>, key: &str) -> impl Iterator<Item = &'a Spanned<DeValue<'i>>> {
    table.get_ref().get(key).and_then(|value| value.get_ref().as_array()).into_iter().flat_map(|array| array.iter())
}

fn named(name: &str, place: Place) -> Result<Place> {
    if name.is_empty() { Err(place.error("this table lacks its `name`")) } else { Ok(place) }
}

fn note_places(configuration: &mut Configuration, table: &Spanned<DeValue>, text: &Text) -> Result<()> {
    let place = |name: &str, table: &Spanned<DeValue>| named(name, text.place(table.span().start));
    configuration.place = place(&configuration.name, table)?;
    for (accelerator, table) in configuration.accelerators.iter_mut().zip(list(table, "accelerators")) {
        accelerator.place = place(&accelerator.name, table)?;
    }
    for (container, table) in configuration.containers.iter_mut().zip(list(table, "containers")) {
        container.place = place(&container.name, table)?;
        for (kernel, table) in container.kernels.iter_mut().zip(list(table, "kernels")) {
            kernel.place = place(&kernel.name, table)?;
            for (unit, table) in kernel.compute_units.iter().zip(list(table, "compute_units")) {
                place(&unit.name, table)?;
            }
        }
    }
    Ok(())
}

/// Lists are joined. For the rest, the shared table wins, since it is the one that people add to.
fn add_shared(host: &mut Host, shared: Host) {
    host.folder = shared.folder.or(host.folder.take());
    host.sources = shared.sources.or(host.sources.take());
    host.arguments = shared.arguments.or(host.arguments.take());
    host.exclude.extend(shared.exclude);
    host.include_folders.extend(shared.include_folders);
    host.defines.extend(shared.defines);
    host.compile_options.extend(shared.compile_options);
    host.library_folders.extend(shared.library_folders);
    host.libraries.extend(shared.libraries);
    host.link_options.extend(shared.link_options);
}

impl Project {
    /// Writes `kernway.toml` beside the vendor's file, and gives its path. An existing one is never replaced.
    pub fn import(&self) -> Result<PathBuf> {
        let file = crate::paths::join_ignoring_case(folder_of(&self.file), FILE_NAME);
        if is_manifest(&self.file) || file.symlink_metadata().is_ok() {
            let existing = if is_manifest(&self.file) { &self.file } else { &file };
            return Err(Error::new(format!("{} exists\nmove it away to import again", existing.display())));
        }
        text::write(&file, &self.manifest()?)?;
        Ok(file)
    }

    /// Each kind of setting is explained where it first appears.
    fn manifest(&self) -> Result<String> {
        let mut lines = vec![
            "# Kernway reads this file in place of the vendor's. Paths are relative to its folder.".to_owned(),
            format!("version = {VERSION}"),
        ];
        let mut explained = BTreeSet::new();
        for section in self.sections() {
            match (section.path.as_str(), section.repeats) {
                ("", _) => {}
                (path, true) => lines.push(format!("\n[[{path}]]")),
                (path, false) => lines.push(format!("\n[{path}]")),
            }
            for setting in &section.settings {
                if explained.insert((section.path.clone(), setting.key)) {
                    lines.push(format!("# {}.", setting.effect));
                }
                let value = toml::Value::deserialize(&setting.value).map_err(Error::new)?;
                lines.push(format!("{} = {value}", setting.key));
            }
            if section.path.is_empty() {
                lines.push(SHARED_HOST.trim_end().to_owned());
            }
        }
        Ok(lines.join("\n") + "\n")
    }
}
