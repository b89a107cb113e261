//! The files of an installation, which are the same under a prefix and in the `.deb`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::c_runtime;
use crate::shell::{output_of, root};

pub const COMMANDS: [&str; 2] = ["kernway", "kernway-run"];
const DRIVER: &str = "libkernway_opencl.so";
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/kernway"),
    ("fish", "share/fish/vendor_completions.d/kernway.fish"),
    ("zsh", "share/zsh/site-functions/_kernway"),
];

/// Writes under `top`, which stands for the root folder, the files that will work from `prefix`.
pub fn lay_out(built: &Path, prefix: &Path, top: &Path) -> Result<()> {
    let tree = top.join(prefix.strip_prefix("/")?);
    let is_system = prefix == Path::new("/usr");
    let prefix = prefix.to_str().context("the prefix must be UTF-8 text")?;
    for name in COMMANDS {
        copy_file(&built.join(name), &tree.join("bin").join(name))?;
    }
    copy_file(&built.join(DRIVER), &tree.join("lib").join(DRIVER))?;
    let settings = if is_system { top } else { &tree };
    write(&settings.join("etc/OpenCL/vendors/kernway.icd"), format!("{prefix}/lib/{DRIVER}\n"))?;
    if built.ends_with("debug") {
        c_runtime::lay_out(built, &tree, "")?;
    } else {
        c_runtime::build(&tree)?;
    }

    let unit = include_str!("../../../packages/kernway.service").replace("@PREFIX@", &prefix.replace('%', "%%"));
    write(&tree.join("lib/systemd/system/kernway.service"), unit)?;
    write(&tree.join("lib/sysusers.d/kernway.conf"), include_str!("../../../packages/kernway.sysusers"))?;

    let kernway = || Command::new(built.join("kernway"));
    for (shell, place) in COMPLETIONS {
        // Debian's zsh looks for `site-functions` only under /usr/local.
        let is_debian = is_system && Path::new("/etc/debian_version").exists();
        let place = if is_debian { place.replace("site-functions", "vendor-completions") } else { place.into() };
        write(&tree.join(place), output_of(kernway().args(["completions", shell]))?)?;
    }
    let manuals = tree.join("share/man/man1");
    output_of(kernway().arg("manuals").arg(&manuals))?;
    output_of(Command::new("gzip").args(["-9", "--no-name", "--recursive"]).arg(&manuals))?;

    let documents = tree.join("share/doc/kernway");
    copy(&root().join("docs"), &documents.join("docs"))?;
    for name in ["README.md", "ARCHITECTURE.md"] {
        copy_file(&root().join(name), &documents.join(name))?;
    }
    let licences = [include_str!("../../../LICENSE-MIT"), include_str!("../../../LICENSE-APACHE")].join("\n\n");
    write(&documents.join("copyright"), format!("Kernway is under either of these licences.\n\n{licences}"))
}

/// The files in all folders of `folder`.
pub fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() { files.extend(files_under(&path)?) } else { files.push(path) }
    }
    files.sort();
    Ok(files)
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    files_under(from)?.iter().try_for_each(|file| copy_file(file, &to.join(file.strip_prefix(from)?)))
}

pub fn copy_file(from: &Path, to: &Path) -> Result<()> {
    write(to, fs::read(from).with_context(|| format!("cannot read {}", from.display()))?)
}

/// Whole or not at all, and never into the old file, which may be running. Whatever the umask, all may read it.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let contents = contents.as_ref();
    let is_program = contents.starts_with(b"#!") || path.parent().is_some_and(|folder| folder.ends_with("bin"));
    let partial = path.with_added_extension("partial");
    let written = make_folder(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(&partial, contents))
        .and_then(|()| fs::set_permissions(&partial, Permissions::from_mode(if is_program { 0o755 } else { 0o644 })))
        .and_then(|()| fs::rename(&partial, path));
    written.inspect_err(|_| _ = fs::remove_file(&partial)).with_context(|| format!("cannot write {}", path.display()))
}

fn make_folder(folder: &Path) -> std::io::Result<()> {
    if folder.as_os_str().is_empty() || folder.is_dir() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), make_folder)?;
    fs::create_dir(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}
