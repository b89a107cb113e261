//! Cross-builds for 64-bit Arm, and checks the result under qemu-user.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::shell::{cargo, output_of, root, run, target_folder};
use crate::{c_runtime, python, system};

const TRIPLE: &str = "aarch64-unknown-linux-gnu";
const LIBRARIES: &str = "/usr/aarch64-linux-gnu";
const EMULATOR: &str = "qemu-aarch64";
const TOOLS: &str = "aarch64-linux-gnu-";
/// One without dot products and one with them, each with its best target.
const PROCESSORS: [(&str, &str); 2] = [("cortex-a53", "aarch64"), ("neoverse-n1", "aarch64-dot")];

/// Builds the command without its compiler, `kernway-run` and the OpenCL driver. Returns their folder, whose
/// `c-runtime` holds the small runtime's libraries.
pub fn build(profile: &str) -> Result<PathBuf> {
    system::install();
    let (target, compiler) = (target_folder().join("arm"), cross_compiler(TRIPLE)?);
    let cross = |mut build: Command| {
        // conda-forge's newest pair of compiler and standard library may be a release behind ours.
        build.args(["--ignore-rust-version", "--target", TRIPLE, "--target-dir"]).arg(&target).env("RUSTC", &compiler);
        run(build.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", format!("{TOOLS}gcc")))
    };
    cross(cargo(&["build", "--locked", "--no-default-features", "--profile", profile]))?;
    cross(c_runtime::compile())?;
    let folder = target.join(TRIPLE).join(if profile == "dev" { "debug" } else { profile });
    c_runtime::install(&target.join(TRIPLE), &folder.join("c-runtime"), TOOLS)?;
    Ok(folder)
}

/// A `rustc` that has the standard library of `triple`: the usual one, or else conda-forge's.
pub fn cross_compiler(triple: &str) -> Result<PathBuf> {
    let libraries = output_of(Command::new("rustc").args(["--print", "target-libdir", "--target", triple]))?;
    if Path::new(libraries.trim()).exists() {
        return Ok("rustc".into());
    }
    let folder = target_folder().join("rust").join(triple);
    if !folder.join("lib/rustlib").join(triple).exists() {
        ensure!(
            python::has_micromamba(),
            "Rust lacks the standard library for {triple}; run `rustup target add {triple}`"
        );
        let packages = [format!("rust-std-{triple}>=1.94"), "rust".into()];
        let options = ["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"];
        run(Command::new("micromamba").args(options).arg(&folder).args(packages))?;
    }
    Ok(folder.join("bin/rustc"))
}

/// Compiles here, and on each emulated processor runs `doctor`'s suite and the models, on the small runtime and then
/// on a node.
pub fn check(models: &[&str]) -> Result<()> {
    let built = build("dev")?;
    // With an example among them, the features are those of the tests, and nothing is compiled twice.
    run(&mut cargo(&["build", "--locked", "--workspace", "--bin", "kernway", "--example", "xtask"]))?;
    let digits = root().join("examples/digits/digits.onnx");
    let models: Vec<_> = [digits].into_iter().chain(models.iter().map(PathBuf::from)).collect();
    for (processor, target) in PROCESSORS {
        let board = Board { built: &built, processor, target, models: &models };
        let checked = board.check_c_example().and_then(|()| board.check_runner()).and_then(|()| board.check_node());
        checked.with_context(|| format!("on an emulated {processor}"))?;
    }
    Ok(())
}

struct Board<'a> {
    built: &'a Path,
    processor: &'a str,
    target: &'a str,
    /// The digits example first.
    models: &'a [PathBuf],
}

impl Board<'_> {
    /// Whatever it starts under the emulator gets this processor.
    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("QEMU_CPU", self.processor).env("QEMU_LD_PREFIX", LIBRARIES);
        command.env("XDG_CONFIG_HOME", self.built.join("settings"));
        command
    }

    fn kernway(&self, subcommand: &str) -> Command {
        let mut command = self.command(target_folder().join("debug/kernway"));
        command.arg(subcommand);
        command
    }

    fn compile(&self, model: &Path) -> Result<PathBuf> {
        let module = self.built.join("checked.kwm");
        run(self.kernway("compile").arg(model).args(["--target", self.target, "-o"]).arg(&module))?;
        Ok(module)
    }

    fn check_c_example(&self) -> Result<()> {
        let (prefix, program) = (self.built.join("c-runtime"), self.built.join("digits"));
        let module = self.compile(&self.models[0])?;
        for library in ["lib/libkernway_runtime.a", "lib/libkernway_runtime.so"] {
            let mut link = Command::new(format!("{TOOLS}gcc"));
            link.arg(root().join("examples/c/digits.c")).arg(prefix.join(library));
            run(link.arg("-I").arg(prefix.join("include")).arg("-o").arg(&program))?;
            let mut example = self.command(EMULATOR);
            let read = output_of(example.arg(&program).arg(&module).env("LD_LIBRARY_PATH", prefix.join("lib")))?;
            ensure!(read == "1\n7\n", "with {library}, the C example read {read:?}");
        }
        Ok(())
    }

    fn check_runner(&self) -> Result<()> {
        let runner = format!("{EMULATOR} ./kernway-run");
        run(self.kernway("doctor").args(["--target", self.target, "--runner", &runner]).current_dir(self.built))?;
        let (python, script) = (python::test_environment()?, root().join("tests/python/through_runner.py"));
        self.models.iter().try_for_each(|model| {
            let mut compare = self.command(&python);
            run(compare
                .arg(&script)
                .arg(model)
                .arg(self.compile(model)?)
                .arg(EMULATOR)
                .arg(self.built.join("kernway-run")))
        })
    }

    fn check_node(&self) -> Result<()> {
        let mut serve = self.command(EMULATOR);
        serve.arg(self.built.join("kernway")).args(["serve", "--listen", "127.0.0.1:0"]).stdout(Stdio::piped());
        let mut server = serve.spawn().context("cannot start qemu-aarch64; install qemu-user")?;
        let checked = self.check_on(server.stdout.take().expect("it is piped"));
        server.kill()?;
        server.wait()?;
        checked
    }

    fn check_on(&self, announcement: impl std::io::Read) -> Result<()> {
        let line = BufReader::new(announcement).lines().next().context("the node did not start")??;
        let device = format!("{}/cpu", line.rsplit(' ').next().unwrap_or_default());
        run(self.kernway("doctor").args(["--device", &device]))?;
        self.models.iter().try_for_each(|model| run(self.kernway("check").arg(model).args(["--device", &device])))
    }
}
