//! Gets the peers, the models and a release build ready, and hands over to `bench/measure.py` or `bench/remote.py`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::python;
use crate::shell::{cargo, root, run, target_folder};

pub fn bench(arguments: &[&str]) -> Result<()> {
    let (python, models) = peers_and_models()?;
    let script = |name: &str| {
        let mut command = Command::new(&python);
        command.arg("-B").arg(root().join("bench").join(name));
        command
    };
    if arguments.contains(&"further") && !models.join("lraspp.npz").exists() {
        run(script("export_further.py").arg(&models))?;
    }
    run(&mut cargo(&["build", "--release", "--locked"]))?;
    let kernway = target_folder().join("release/kernway");
    if let ["remote", rest @ ..] = arguments {
        return run(script("remote.py").arg(kernway).arg(models).args(rest));
    }
    if let ["generation", rest @ ..] = arguments {
        return run(script("generation.py").arg(kernway).args(rest));
    }
    run(script("measure.py").arg(kernway).arg(std::env::current_exe()?).arg(models).args(arguments))
}

/// The interpreter that has the peers, and the folder of the six models.
pub fn peers_and_models() -> Result<(PathBuf, PathBuf)> {
    let folder = folder();
    let (python, models) = (install_peers(&folder.join("env"))?, folder.join("models"));
    // The exporter writes this file last.
    if !models.join("distilbert.npz").exists() {
        run(Command::new(&python).arg("-B").arg(root().join("bench/export_models.py")).arg(&models))?;
    }
    Ok((python, models))
}

pub fn folder() -> PathBuf {
    std::env::var_os("KERNWAY_BENCH_DIR").map_or_else(|| target_folder().join("bench"), PathBuf::from)
}

pub fn install_peers(environment: &Path) -> Result<PathBuf> {
    let (python, stamp) = (python::interpreter(environment), environment.join("ready"));
    if stamp.exists() {
        return Ok(python);
    }
    // PyPI's torch, which timm would bring, carries gigabytes of CUDA libraries; conda-forge has one without.
    if python::has_micromamba() {
        python::create_with_micromamba(environment, &["pytorch-cpu", "torchvision"])?;
    } else {
        python::create(environment)?;
    }
    run(python::pip(&python, "install").arg("--requirement").arg(root().join("bench/requirements.txt")))?;
    run(python::pip(&python, "uninstall").args(["--yes", "openvino-telemetry"]))?;
    std::fs::write(stamp, "")?;
    Ok(python)
}
