//! A bundle's folder, which appears whole or not at all.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::manifest::TrustedFile;

pub const FORMAT_VERSION: u64 = 1;
const INDEX: &str = "bundle.json";

pub struct Bundle {
    destination: PathBuf,
    /// Beside the destination. It holds the new bundle, and at the end takes the old one away with it.
    work: TempDir,
    files: BTreeSet<String>,
}

impl Bundle {
    pub fn start(destination: &Path) -> Result<Bundle> {
        let destination = fs::canonicalize(destination).unwrap_or_else(|_| destination.into());
        check_replaceable(&destination)?;
        let parent = destination.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let work = fs::create_dir_all(parent).and_then(|()| TempDir::with_prefix_in(".kernway-", parent));
        let work = work.with_context(|| format!("cannot write to {}", parent.display()))?;
        Ok(Bundle { destination, work, files: BTreeSet::new() })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.work.path().join("new").join(name)
    }

    /// Has `write` make the file, and returns where that is for now.
    pub fn add_with(&mut self, name: &str, write: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let path = self.path(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        write(&path)?;
        self.files.insert(name.into());
        Ok(path)
    }

    pub fn add_text(&mut self, name: &str, text: &str) -> Result<PathBuf> {
        self.add_with(name, |path| fs::write(path, text).with_context(|| format!("cannot write {name}")))
    }

    pub fn add_script(&mut self, name: &str, text: &str) -> Result<()> {
        Ok(fs::set_permissions(self.add_text(name, text)?, Permissions::from_mode(0o755))?)
    }

    pub fn add_trusted(&mut self, name: &str, source: &Path) -> Result<TrustedFile> {
        let copy = |path: &Path| fs::copy(source, path).with_context(|| format!("cannot copy {}", source.display()));
        let contents = fs::read(self.add_with(name, |path| copy(path).map(drop))?)?;
        let hash = ring::digest::digest(&ring::digest::SHA256, &contents);
        Ok(TrustedFile { name: name.into(), sha256: hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect() })
    }

    pub fn add_folders(&self, names: &[&str]) -> Result<()> {
        Ok(names.iter().try_for_each(|name| fs::create_dir_all(self.path(name)))?)
    }

    /// `index` is an object, to which the format's version and the list of files are added.
    pub fn finish(mut self, mut index: Value) -> Result<()> {
        index["format"] = json!(FORMAT_VERSION);
        index["files"] = json!(self.files);
        self.add_text(INDEX, &format!("{index:#}\n"))?;
        check_replaceable(&self.destination)?;
        let (destination, old) = (&self.destination, self.work.path().join("old"));
        let replace = || {
            // An empty folder is renamed over.
            if destination.join(INDEX).exists() {
                fs::rename(destination, &old)?;
            }
            fs::rename(self.path(""), destination).inspect_err(|_| _ = fs::rename(&old, destination))
        };
        replace().with_context(|| format!("cannot write {}", destination.display()))
    }
}

/// Only what this command wrote is ever removed: a bundle in use holds data, and may hold keys.
fn check_replaceable(folder: &Path) -> Result<()> {
    let name = folder.display();
    let mut found = Vec::new();
    match list_files(folder, Path::new(""), &mut found) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        listed => listed.with_context(|| format!("cannot use {name} as a folder"))?,
    }
    if fs::read_dir(folder)?.next().is_none() {
        return Ok(());
    }
    let index = fs::read(folder.join(INDEX)).ok().and_then(|text| serde_json::from_slice::<Value>(&text).ok());
    let Some((version, index)) = index.and_then(|index| Some((index["format"].as_u64()?, index))) else {
        bail!("{name} is neither empty nor a bundle; name another folder");
    };
    ensure!(version <= FORMAT_VERSION, "{name} is a bundle of the newer format {version}; name another folder");
    let listed: Vec<_> = index["files"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    match found.iter().find(|file| !listed.iter().chain([&INDEX]).any(|known| *file == Path::new(known))) {
        Some(added) => bail!("the bundle {name} has gained {}; remove the folder, or name another", added.display()),
        None => Ok(()),
    }
}

/// It stops early in a folder that is far too full to be an unused bundle.
fn list_files(root: &Path, under: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    const ENOUGH: usize = 1000;
    for entry in fs::read_dir(root.join(under))? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            _ if found.len() >= ENOUGH => break,
            true => list_files(root, &under.join(entry.file_name()), found)?,
            false => found.push(under.join(entry.file_name())),
        }
    }
    Ok(())
}
