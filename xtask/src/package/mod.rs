//! `install` and `package`: a build as a tree under a prefix, a wheel or a `.deb`.

mod deb;
mod tree;

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::python;
use crate::shell::{cargo, root, run, succeeds, target_folder};

const PROGRAMS: [&str; 2] = ["kernway-cli", "kernway-icd"];

struct Options {
    profile: String,
    /// If not, the profile's files are taken as they are.
    builds: bool,
    /// `--prefix` or `--out`.
    place: Option<PathBuf>,
}

impl Options {
    fn parse(arguments: &[&str], place_option: &str) -> Result<Options> {
        let mut options = Options { profile: "release".into(), builds: true, place: None };
        let mut rest = arguments.iter().copied();
        while let Some(argument) = rest.next() {
            let (name, attached) =
                argument.split_once('=').map_or((argument, None), |(name, value)| (name, Some(value)));
            let mut value = || {
                let value = attached.or_else(|| rest.next()).filter(|value| !value.is_empty());
                value.with_context(|| format!("{name} needs a value"))
            };
            match name {
                "--profile" => options.profile = value()?.into(),
                "--no-build" => options.builds = false,
                _ if name == place_option => options.place = Some(path::absolute(value()?)?.components().collect()),
                _ => {
                    bail!("unknown argument {argument}; the options are {place_option} DIR, --profile P and --no-build")
                }
            }
        }
        Ok(options)
    }

    /// Returns the folder of the results. One build serves all crates, so that what they share is compiled once.
    fn build(&self, crates: &[&str]) -> Result<PathBuf> {
        if self.builds {
            let mut build = cargo(&["build", "--locked", "--profile", &self.profile]);
            // Other profiles get the C runtime from a build of its own, which is optimised for size.
            build.args((self.profile == "dev").then_some("--package=kernway-capi"));
            run(build.args(crates.iter().map(|name| format!("--package={name}"))))?;
        }
        Ok(target_folder().join(if self.profile == "dev" { "debug" } else { &self.profile }))
    }
}

/// As with `make install`, the files go under `DESTDIR` if that is set.
pub fn install(arguments: &[&str]) -> Result<()> {
    let options = Options::parse(arguments, "--prefix")?;
    let prefix = options.place.clone().context("say where, with --prefix /usr/local or --prefix ~/.local")?;
    let destination = env::var_os("DESTDIR").filter(|folder| !folder.is_empty()).unwrap_or("/".into());
    let built = options.build(&PROGRAMS)?;
    with_scratch_folder(|scratch| {
        tree::lay_out(&built, &prefix, scratch)?;
        tree::copy(scratch, destination.as_ref())
    })?;
    println!("installed under {}", prefix.display());
    if prefix != Path::new("/usr") {
        eprintln!(
            "to offer the OpenCL driver to all programs, run `{}/bin/kernway icd install` as root",
            prefix.display()
        );
    }
    Ok(())
}

/// Prints the path of each package.
pub fn package(arguments: &[&str]) -> Result<()> {
    let (wheel, deb, rest) = match arguments {
        ["wheel", rest @ ..] => (true, false, rest),
        ["deb", rest @ ..] => (false, true, rest),
        rest => (true, true, rest),
    };
    let options = Options::parse(rest, "--out")?;
    ensure!(
        !deb || succeeds("dpkg-shlibdeps", &["--version"]),
        "a .deb needs Debian's tools: apt install dpkg-dev, or run `cargo xtask package wheel`"
    );
    let out = options.place.clone().unwrap_or_else(|| target_folder().join("packages"));
    fs::create_dir_all(&out).with_context(|| format!("cannot make {}", out.display()))?;
    let built = options.build(&[&PROGRAMS[..], if wheel { &["kernway-python"] } else { &[] }].concat())?;
    let deliver = |make: fn(&Path, &Path) -> Result<PathBuf>| {
        with_scratch_folder(|scratch| {
            let made = make(&built, scratch)?;
            let path = out.join(made.file_name().unwrap_or_default());
            tree::copy_file(&made, &path).map(|()| println!("{}", path.display()))
        })
    };
    if wheel {
        deliver(make_wheel)?;
    }
    if deb {
        deliver(deb::make)?;
    }
    Ok(())
}

/// With the pip of `PYTHON`, or else of an environment of its own.
fn make_wheel(built: &Path, scratch: &Path) -> Result<PathBuf> {
    let python = match env::var_os("PYTHON") {
        Some(chosen) => chosen.into(),
        None => python::create(&scratch.join("python")).map(|()| python::interpreter(&scratch.join("python")))?,
    };
    let (wheels, setting) = (scratch.join("wheels"), format!("--config-settings=built={}", built.display()));
    run(python::pip(&python, "wheel").args(["--no-deps", &setting, "--wheel-dir"]).arg(&wheels).arg(root()))?;
    Ok(fs::read_dir(wheels)?.next().context("pip made no wheel")??.path())
}

pub fn with_scratch_folder(work: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let folder = env::temp_dir().join(format!("kernway-xtask-{}", std::process::id()));
    fs::create_dir(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let result = work(&folder);
    fs::remove_dir_all(&folder)?;
    result
}
