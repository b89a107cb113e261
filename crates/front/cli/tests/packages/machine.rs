//! A user's shell, in an empty folder.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::node::KERNWAY;
use crate::skip::skip;
use crate::workshop::{Run, Workshop};

pub const DIGITS: &str = "0 1 2 3 4 5 6 7 8 9";
pub const RUN_DIGITS: &str = "kernway run examples/digits/digits.onnx --inputs examples/digits/zero_to_nine.npz";

/// What scripts may call.
const FUNCTIONS: &str = r#"
xtask() { "$DEBUG/examples/xtask" "$@" $XTASK_OPTIONS; }

# The working tree as a repository of one commit. Its files keep their times, so that Cargo builds nothing again.
copy_checkout() {
    mkdir "$1"
    git -C "$ROOT" ls-files -zco --exclude-standard | tar -cC "$ROOT" --null -T - --ignore-failed-read | tar -xC "$1"
    git -C "$1" init -q && git -C "$1" add -A
    git -C "$1" -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qnm copy
}

enter_new_environment() {
    if [ -n "${KERNWAY_TEST_FROM_SOURCE-}" ]; then
        "$KERNWAY_TEST_PYTHON" -m venv environment
    else
        "$KERNWAY_TEST_PYTHON" -m venv --without-pip environment
        "$KERNWAY_TEST_PYTHON" -c 'import sys; print(*(p for p in sys.path if "-packages" in p), sep="\n")' \
            > "$(echo environment/lib/python3*)/site-packages/borrowed.pth"
        pip() { python -m pip "$@"; }
    fi
    export PATH="$PWD/environment/bin:$PATH"
}
"#;

pub struct Machine(pub Workshop);

pub fn root() -> PathBuf {
    fs::canonicalize(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..")).unwrap()
}

pub fn is_from_source() -> bool {
    env::var_os("KERNWAY_TEST_FROM_SOURCE").is_some()
}

fn debug_folder() -> &'static Path {
    Path::new(KERNWAY).parent().unwrap()
}

impl Machine {
    /// `None`, and a skip, unless OpenCL, the tests' Python and these programs are here.
    pub fn with(programs: &[&str]) -> Option<Machine> {
        let machine = Machine(Workshop::with_opencl()?);
        if env::var_os("KERNWAY_TEST_PYTHON").is_none() || !debug_folder().join("examples/xtask").exists() {
            skip("this needs what `cargo xtask test` sets up");
            return None;
        }
        for program in programs.iter().chain(&["clinfo", "git"]) {
            if !machine.can(&format!("command -v {program}")) {
                skip(&format!("this needs {program}"));
                return None;
            }
        }
        machine.shell("cp -r \"$ROOT/examples\" .").succeeds();
        Some(machine)
    }

    pub fn can(&self, script: &str) -> bool {
        self.shell(script).output().is_ok_and(|output| output.status.success())
    }

    pub fn shell(&self, script: &str) -> Command {
        self.shell_under(&[], script)
    }

    /// `launcher` is a command that runs the rest of its line.
    pub fn shell_under(&self, launcher: &[&str], script: &str) -> Command {
        let (debug, mut shell) = (debug_folder(), self.0.command("env"));
        shell.args(launcher).args(["bash", "-euo", "pipefail", "-c", &format!("{FUNCTIONS}{script}")]);
        shell.env("ROOT", root()).env("DEBUG", debug).env("CARGO_TARGET_DIR", debug.parent().unwrap());
        forget_cargo(&mut shell);
        shell.env("PIP_DISABLE_PIP_VERSION_CHECK", "1").env("PIP_QUIET", "1").env_remove("PYTHONPATH");
        if is_from_source() {
            shell.env("XTASK_OPTIONS", "");
            return shell;
        }
        let python = PathBuf::from(env::var_os("KERNWAY_TEST_PYTHON").unwrap_or_default());
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(env::split_paths(&inherited).chain(python.parent().map(Path::to_owned)));
        shell.env("PATH", path.unwrap()).env("PYTHON", python).env("XTASK_OPTIONS", "--profile dev --no-build");
        // To pip, "0" switches the isolation off.
        shell.env("PIP_NO_INDEX", "1").env("PIP_NO_BUILD_ISOLATION", "0");
        shell.env("PIP_CONFIG_SETTINGS", format!("built={}", debug.display()));
        shell
    }
}

/// Its library path would help an installed program, and its description of this crate would rerun build scripts.
fn forget_cargo(shell: &mut Command) {
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            shell.env_remove(name);
        }
    }
    let is_cargos = |folder: &Path| {
        folder.starts_with(debug_folder()) || folder.join("rustlib").exists() || folder.iter().any(|it| it == "rustlib")
    };
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    shell.env("LD_LIBRARY_PATH", env::join_paths(env::split_paths(&inherited).filter(|it| !is_cargos(it))).unwrap());
}
