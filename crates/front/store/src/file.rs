//! Files that hold a model or a module.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kernway::Module;

use crate::{Audience, hub};

/// A local file that holds a model or a module.
#[derive(Clone)]
pub struct ModelFile {
    pub path: PathBuf,
    pub is_module: bool,
}

impl ModelFile {
    pub fn locate(name: &Path, audience: &dyn Audience) -> Result<ModelFile> {
        let path = match name.to_str().and_then(|name| name.strip_prefix(hub::SCHEME)) {
            Some(address) => {
                hub::fetch(address, audience).with_context(|| format!("cannot fetch {}", name.display()))?
            }
            None => name.to_owned(),
        };
        let mut start = [0; kernway_module::MAGIC.len()];
        let has_magic = path.is_file()
            && File::open(&path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == kernway_module::MAGIC;
        // The extension counts too, so that a module with a damaged start is still explained as a module.
        let is_module = has_magic || path.extension().is_some_and(|extension| extension == "kwm");
        Ok(ModelFile { path, is_module })
    }
}

/// A module mapped from its file.
pub struct OpenedModule {
    pub module: Module,
    pub open_time: Duration,
}

impl OpenedModule {
    pub fn open(path: &Path) -> Result<OpenedModule> {
        let start = Instant::now();
        Ok(OpenedModule { module: Module::open(path)?, open_time: start.elapsed() })
    }
}
