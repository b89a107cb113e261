//! AMD's headers for the tests, and the slow checks of the HIP back end.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::shell::{cargo, is_root, run, target_folder};
use crate::{bench, python};

const PACKAGE: &str = "libamdhip64-dev";
const MODELS: [&str; 6] = ["resnet18", "resnet50", "mobilenetv2", "vit", "minilm", "distilbert"];

/// Unpacks HIP's headers under `target/rocm`, without all that their package depends on. A failure is only a warning.
pub fn unpack_headers() {
    let folder = target_folder().join("rocm");
    if !folder.join("usr/include/hip").exists()
        && let Err(error) = download(&folder)
    {
        eprintln!("warning: the HIP driver's tests will be skipped without {PACKAGE}: {error:#}");
    }
}

fn download(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let apt = |arguments: &[&str]| run(Command::new("apt-get").arg("--quiet").args(arguments).current_dir(folder));
    if let Err(error) = apt(&["download", PACKAGE]) {
        // A fresh container has no lists of packages.
        if is_root() { apt(&["update"]).and_then(|()| apt(&["download", PACKAGE]))? } else { return Err(error) }
    }
    let mut files = fs::read_dir(folder)?.flatten().map(|file| file.path());
    let package = files.find(|file| file.extension().is_some_and(|kind| kind == "deb")).context("nothing came")?;
    run(Command::new("dpkg").arg("--extract").arg(package).arg(folder))
}

/// Runs the HIP back end's tests on the benchmark's models, or on those named, and on all of `doctor`'s suite.
pub fn check(arguments: &[&str]) -> Result<()> {
    let mut test = cargo(&["test", "--workspace", "--locked", "--test", "rocm", "--", "--nocapture"]);
    let named = match arguments {
        ["--include", folder, rest @ ..] => {
            test.env("KERNWAY_TEST_ROCM_INCLUDE", fs::canonicalize(folder).with_context(|| format!("no {folder}"))?);
            rest
        }
        all => {
            unpack_headers();
            all
        }
    };
    let models: Vec<PathBuf> = match named {
        [] => {
            let (_, folder) = bench::peers_and_models()?;
            MODELS.iter().map(|name| folder.join(name).with_extension("onnx")).collect()
        }
        _ => named.iter().map(std::path::absolute).collect::<Result<_, _>>()?,
    };
    run(test
        .env("KERNWAY_TEST_ROCM_MODELS", env::join_paths(models)?)
        .env("KERNWAY_TEST_PYTHON", python::test_environment()?))
}
