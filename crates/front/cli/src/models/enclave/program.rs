//! Finds the program that goes in an enclave, and the shared libraries that it loads.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::manifest::is_plain;

pub struct Runner {
    pub path: PathBuf,
    /// Each by the name under which it is loaded. The loader is among them.
    pub libraries: Vec<(String, PathBuf)>,
    /// Where the program expects its dynamic loader. A static one has none.
    pub loader: Option<String>,
}

impl Runner {
    pub fn find() -> Result<Runner> {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "a bundle holds this machine's kernway-run and C library, so it must be made on x86-64 Linux"
        );
        let path = env::current_exe().context("cannot tell where this program is")?.with_file_name("kernway-run");
        ensure!(
            path.is_file(),
            "{} is missing; it is built and installed with kernway, and belongs in the same folder",
            path.display()
        );
        // With this variable, as under `ldd`, the loader lists what it would load, and runs nothing.
        let mut trace = Command::new(&path);
        trace.arg("--version").env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_PRELOAD");
        let listing = trace.output().with_context(|| format!("cannot start {}", path.display()))?;
        ensure!(listing.status.success(), "{} does not start: {}", path.display(), listing.status);

        let mut runner = Runner { path, libraries: Vec::new(), loader: None };
        String::from_utf8_lossy(&listing.stdout).lines().try_for_each(|line| runner.note(line.trim()))?;
        Ok(runner)
    }

    /// A line is `NAME => PATH (ADDRESS)`, or `PATH (ADDRESS)` for the loader.
    fn note(&mut self, line: &str) -> Result<()> {
        let line = line.rsplit_once(" (0x").map_or(line, |(line, _)| line);
        let (name, path) = match line.split_once(" => ") {
            Some((name, "not found")) => bail!("{} needs {name}, which is not installed", self.path.display()),
            Some(pair) => pair,
            None if line.starts_with('/') => (line, line),
            None => return Ok(()),
        };
        ensure!(is_plain(name), "{} loads {name:?}, which a manifest cannot name", self.path.display());
        if name.starts_with('/') {
            self.loader = Some(name.into());
        }
        self.libraries.push((name.rsplit('/').next().unwrap_or(name).into(), Path::new(path).into()));
        Ok(())
    }
}
