//! A copy of all the fixtures, to change and to build in.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::workshop::{Run, Workshop, assert_mentions};

/// What the fixture `scale` prints.
pub const SCALED: &str = "zcu102: 10 13 16\n";

pub struct Workspace(Workshop);

impl Deref for Workspace {
    type Target = Workshop;

    fn deref(&self) -> &Workshop {
        &self.0
    }
}

impl Workspace {
    pub fn new() -> Workspace {
        Workspace::filled(Workshop::new())
    }

    /// `None`, and a skip, on a machine that cannot build or run OpenCL programs.
    pub fn with_opencl() -> Option<Workspace> {
        Workshop::with_opencl().map(Workspace::filled)
    }

    fn filled(workshop: Workshop) -> Workspace {
        let workspace = Workspace(workshop);
        for (name, bytes) in files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/projects/fixtures")) {
            workspace.write(name.to_str().unwrap(), bytes);
        }
        workspace
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{from:?} is not in {name}");
        self.write(name, text.replacen(from, to, 1));
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.kernway(arguments).arg("--json").succeeds().out).unwrap()
    }

    /// The model alone, without what differs between two files that hold it.
    #[track_caller]
    pub fn model(&self, path: &str) -> Value {
        let mut shown = self.json(&format!("project show {path}"));
        shown.as_object_mut().unwrap().retain(|key, _| key != "file" && key != "warnings");
        shown
    }

    /// Builds, and gives the titles of the steps that ran.
    #[track_caller]
    pub fn build(&self, path: &str) -> Vec<String> {
        let built = self.json(&format!("project build {path}"));
        let ran = built["steps"].as_array().unwrap().iter().filter(|step| step["ran"] == true);
        ran.map(|step| step["title"].as_str().unwrap().to_owned()).collect()
    }

    /// Exit 1, no result, and an error that holds each of `words`.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, words: &[&str]) {
        let printed = self.kernway(arguments).exits_with(1);
        assert_eq!(printed.out, "");
        assert_mentions(&printed.err, &[&["error: "], words].concat());
    }
}

/// Every file under `folder` but those that Kernway built, by its relative path.
pub fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![folder.to_owned()]);
    while let Some(path) = pending.pop() {
        if path.is_file() {
            found.insert(path.strip_prefix(folder).unwrap().to_owned(), fs::read(&path).unwrap());
        } else if !path.ends_with("kernway-build") {
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        }
    }
    found
}
