//! What a step read and wrote when it last succeeded, so that it runs again only if that has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Step;
use crate::error::Result;
use crate::text;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stamp {
    version: u32,
    /// A hash of the step's action and tools.
    recipe: String,
    files: BTreeMap<PathBuf, FileState>,
}

#[derive(Serialize, Deserialize)]
struct FileState {
    bytes: u64,
    /// The inode's time, which unlike the modification time cannot be set back.
    changed: SystemTime,
    /// Spares the step if the file was only touched. The system's headers have none: there are too many.
    hash: Option<String>,
}

fn measure(file: &Path) -> Option<(u64, SystemTime)> {
    let metadata = fs::metadata(file).ok()?;
    let since = Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
    Some((metadata.len(), SystemTime::UNIX_EPOCH + since))
}

fn hash(file: &Path) -> Option<String> {
    Some(blake3::Hasher::new().update_reader(File::open(file).ok()?).ok()?.finalize().to_string())
}

pub struct Freshness<'a> {
    step: &'a Step,
    recipe: String,
    file: PathBuf,
    started: SystemTime,
}

impl<'a> Freshness<'a> {
    /// Make it before the step starts.
    pub fn of(step: &'a Step, tools: &str, folder: &Path) -> Freshness<'a> {
        let recipe = blake3::hash(format!("{tools}{:?}{:?}", step.action, step.inputs).as_bytes()).to_string();
        let name = blake3::hash(step.output.as_os_str().as_encoded_bytes()).to_hex();
        Freshness { step, recipe, file: folder.join(".stamps").join(&name[..24]), started: SystemTime::now() }
    }

    pub fn is_current(&self) -> bool {
        let stamp = fs::read(&self.file).ok().and_then(|bytes| serde_json::from_slice::<Stamp>(&bytes).ok());
        let is_same = |(file, then): (&PathBuf, &FileState)| {
            measure(file) == Some((then.bytes, then.changed)) || then.hash.is_some() && hash(file) == then.hash
        };
        stamp.is_some_and(|it| it.version == VERSION && it.recipe == self.recipe && it.files.iter().all(is_same))
    }

    /// `read` are the files that the step turned out to need. If one changed while it ran, it stays out of date.
    pub fn record(self, read: Vec<PathBuf>) -> Result<()> {
        let known = self.step.inputs.iter().chain([&self.step.output]).cloned();
        let mut files = BTreeMap::new();
        for file in known.chain(read).collect::<BTreeSet<_>>() {
            let hash = if file.starts_with("/usr") { None } else { hash(&file) };
            match measure(&file).filter(|(_, changed)| *changed <= self.started || file == self.step.output) {
                Some((bytes, changed)) => files.insert(file, FileState { bytes, changed, hash }),
                None => return Ok(()),
            };
        }
        // A path that is not UTF-8 cannot be stored, and its step always runs.
        let stamp = serde_json::to_string(&Stamp { version: VERSION, recipe: self.recipe, files });
        stamp.map_or(Ok(()), |stamp| text::write(&self.file, &stamp))
    }
}

/// The prerequisites in a file that `gcc -MD` wrote.
pub fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let list = rule.split_once(": ").map_or("", |(_, list)| list);
    let list = list.replace("\\\n", " ").replace("\\ ", "\0").replace("\\#", "#").replace("$$", "$");
    list.split_ascii_whitespace().map(|file| file.replace('\0', " ").into()).collect()
}
