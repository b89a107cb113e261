//! A folder with caches of its own, and ways to run the command and Python in it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

pub struct Sandbox {
    folder: TempDir,
}

pub struct Printed {
    pub out: String,
    pub err: String,
}

impl Sandbox {
    /// It starts with the example's `digits.onnx` and `zero_to_nine.npz`.
    pub fn new() -> Sandbox {
        let sandbox = Sandbox { folder: tempfile::tempdir().unwrap() };
        for name in ["digits.onnx", "zero_to_nine.npz"] {
            fs::copy(Path::new("../../../examples/digits").join(name), sandbox.path(name)).unwrap();
        }
        sandbox
    }

    /// Also with `linear.onnx`, and `x.npz` for it.
    pub fn with_linear_model() -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.python("save_linear()");
        sandbox
    }

    /// Also with `digits.kwm`.
    pub fn with_digits_module() -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.kernway("compile digits.onnx -o digits.kwm").succeeds();
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn list(&self, folder: &str) -> Vec<PathBuf> {
        let mut paths: Vec<_> =
            fs::read_dir(self.path(folder)).into_iter().flatten().map(|f| f.unwrap().path()).collect();
        paths.sort();
        paths
    }

    /// The command with these arguments, which are split at spaces.
    pub fn kernway(&self, arguments: &str) -> Kernway {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kernway"));
        command.args(arguments.split_whitespace()).current_dir(&self.folder);
        command.env("XDG_CACHE_HOME", self.path("cache")).env("HF_HOME", self.path("hf"));
        // PoCL's kernels would go under XDG_CACHE_HOME too, and be built again for each test.
        command.env("POCL_CACHE_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("pocl"));
        for name in ["KERNWAY_CPU_LEVEL", "KERNWAY_CACHE_MB", "HF_TOKEN"] {
            command.env_remove(name);
        }
        Kernway(command)
    }

    /// Runs a snippet, which may be indented, with all of `helpers.py` in scope.
    #[track_caller]
    pub fn python(&self, snippet: &str) {
        self.python_with("", snippet);
    }

    /// With the definitions in `more` too.
    #[track_caller]
    pub fn python_with(&self, more: &str, snippet: &str) {
        let helpers = include_str!("helpers.py");
        let script = format!("{helpers}\n{more}\nimport sys, textwrap\nexec(textwrap.dedent(sys.argv[1]))");
        let mut command = Command::new(python());
        let output =
            command.args(["-c", &script, snippet]).env("OPENBLAS_NUM_THREADS", "1").current_dir(&self.folder).output();
        let output = output.expect("these tests need Python with numpy and onnx: run `cargo xtask test`");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    #[track_caller]
    pub fn assert_matches_onnxruntime(&self, model: &str, inputs: &str, outputs: &str) {
        self.python(&format!("assert_matches_onnxruntime({model:?}, {inputs:?}, {outputs:?})"));
    }
}

pub fn python() -> OsString {
    env::var_os("KERNWAY_TEST_PYTHON")
        .unwrap_or_else(|| Path::new(env!("CARGO_TARGET_TMPDIR")).join("../python/bin/python").into())
}

pub struct Kernway(pub Command);

impl Kernway {
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Kernway {
        self.0.env(name, value);
        self
    }

    /// The same command, started by `program`, which takes it after its own `arguments`.
    pub fn under(self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Kernway {
        let mut outer = Command::new(program);
        outer.args(arguments).arg(self.0.get_program()).args(self.0.get_args());
        outer.current_dir(self.0.get_current_dir().unwrap());
        for (name, value) in self.0.get_envs() {
            match value {
                Some(value) => outer.env(name, value),
                None => outer.env_remove(name),
            };
        }
        Kernway(outer)
    }

    /// The most memory that the command touched, whether or not it succeeded.
    pub fn peak_kb(self) -> (u64, Printed) {
        let measure =
            "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)";
        let printed = self.under(python(), &["-c", measure]).succeeds();
        (printed.out.lines().last().unwrap().parse().unwrap(), printed)
    }

    pub fn finish(mut self) -> (Option<i32>, Printed) {
        let Output { status, stdout, stderr } = self.0.output().unwrap();
        (status.code(), Printed { out: String::from_utf8(stdout).unwrap(), err: String::from_utf8(stderr).unwrap() })
    }

    #[track_caller]
    pub fn exits_with(self, expected: i32) -> Printed {
        let line = format!("{:?}", self.0.get_args().collect::<Vec<_>>());
        let (code, printed) = self.finish();
        assert_eq!(code, Some(expected), "kernway {line}\n{}{}", printed.out, printed.err);
        printed
    }

    #[track_caller]
    pub fn succeeds(self) -> Printed {
        self.exits_with(0)
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeds().out).unwrap()
    }

    /// Exit 1, no result, and an error that holds each of `words`.
    #[track_caller]
    pub fn fails_saying(self, words: &[&str]) {
        let printed = self.exits_with(1);
        assert_eq!(printed.out, "");
        assert_mentions(&printed.err, &[&["error: "], words].concat());
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}

pub fn flip_byte(path: &Path, position: impl FnOnce(usize) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let position = position(bytes.len());
    bytes[position] ^= 0x55;
    fs::write(path, bytes).unwrap();
}
