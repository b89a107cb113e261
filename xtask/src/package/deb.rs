//! The Debian package: the tree for `/usr`, and the files of `packages/debian`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::tree;
use crate::shell::{output_of, root};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// No file is marked as a setting, so that removing the package takes the driver's registration with it.
pub fn make(built: &Path, scratch: &Path) -> Result<PathBuf> {
    let (rough, top) = (scratch.join("rough"), scratch.join("debian/kernway"));
    tree::lay_out(built, "/usr".as_ref(), &rough)?;
    // Copying sets the modes of what other programs wrote.
    tree::copy(&rough, &top)?;
    let files = tree::files_under(&top)?;
    let names = files.iter().map(|file| file.strip_prefix(&top)).collect::<Result<Vec<_>, _>>()?;
    let sums = output_of(Command::new("md5sum").current_dir(&top).args(names))?;
    let kibibytes: u64 = files.iter().flat_map(fs::metadata).map(|file| file.len().div_ceil(1024)).sum();
    let architecture = output_of(Command::new("dpkg").arg("--print-architecture"))?.trim().to_owned();

    tree::copy(&root().join("packages/debian"), &top.join("DEBIAN"))?;
    tree::write(&top.join("DEBIAN/md5sums"), sums)?;
    let control = fs::read_to_string(top.join("DEBIAN/control"))?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", &architecture)
        .replace("@KIBIBYTES@", &kibibytes.to_string())
        .replace("@DEPENDS@", &linked_packages(scratch, &files)?);
    tree::write(&top.join("DEBIAN/control"), control)?;

    let package = scratch.join(format!("kernway_{VERSION}_{architecture}.deb"));
    // A debug build is several times as large, and is not for shipping.
    let compression = if built.ends_with("debug") { "-Znone" } else { "-Zxz" };
    output_of(Command::new("dpkg-deb").args(["--root-owner-group", compression, "--build"]).arg(top).arg(&package))?;
    Ok(package)
}

/// The packages, with their least versions, of the libraries that the programs among `files` are linked with.
fn linked_packages(scratch: &Path, files: &[PathBuf]) -> Result<String> {
    let is_linked = |file: &&PathBuf| {
        file.extension().is_some_and(|extension| extension == "so")
            || tree::COMMANDS.iter().any(|name| file.ends_with(Path::new("bin").join(name)))
    };
    // It insists on a source package.
    tree::write(&scratch.join("debian/control"), "Source: kernway\n\nPackage: kernway\nArchitecture: any\n")?;
    let mut ask = Command::new("dpkg-shlibdeps");
    let answer = output_of(ask.current_dir(scratch).args(["-O", "--warnings=0"]).args(files.iter().filter(is_linked)))?;
    Ok(answer.trim().strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps named no package")?.into())
}
