//! From what the user named as MODEL to a module: by download, from the cache, or by compiling.

use std::cell::RefCell;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kernway::{Compiler, Device, Module, Precision, Stage};
use kernway_store::{Audience, Built, Cache, ModelFile, OpenedModule, Settings, Source};

use super::args::ModelArgs;
use super::arrays::{self, Arrays};
use crate::terminal;

pub struct Terminal;

impl Audience for Terminal {
    fn note(&self, text: &str) {
        terminal::note(text);
    }

    fn warn(&self, error: anyhow::Error) {
        terminal::warn(&error);
    }

    fn step(&self, name: &str) -> Box<dyn std::any::Any> {
        Box::new(terminal::spinner(name))
    }

    fn download(&self, file: &str, bytes: u64, source: Box<dyn Read>) -> Box<dyn Read> {
        Box::new(terminal::byte_bar(file, bytes).wrap_read(source))
    }
}

/// How the module came to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Given,
    CacheHit,
    CacheMiss,
    Uncached,
}

/// The model options of one command, with their files read.
pub struct Model<'a> {
    args: &'a ModelArgs,
    pub file: ModelFile,
    pub device: Device,
    /// Empty without `--inputs`.
    pub inputs: Arrays,
    shapes: Vec<(String, Vec<usize>)>,
    /// The inputs whose values the compiler has asked for.
    values: RefCell<Arrays>,
}

impl<'a> Model<'a> {
    /// Reads the inputs, finds the model and the device, and carries out `--emit`.
    pub fn prepare(args: &'a ModelArgs) -> Result<Model<'a>> {
        if let Some(path) = args.records.as_ref().filter(|path| !path.exists()) {
            anyhow::bail!("there are no records at {}; `kernway tune` writes them", path.display());
        }
        let inputs = arrays::read(&args.inputs)?;
        let mut shapes: Vec<(String, Vec<usize>)> = Vec::new();
        let of_arrays = inputs.iter().map(|(name, tensor)| (name.clone(), tensor.shape().to_vec()));
        for (name, shape) in args.shapes.iter().cloned().chain(of_arrays) {
            match shapes.iter().find(|(known, _)| *known == name) {
                Some((_, first)) => {
                    ensure!(
                        *first == shape,
                        "input {name:?} is given two shapes, {first:?} and {shape:?}; drop a --shape"
                    );
                }
                None => shapes.push((name, shape)),
            }
        }
        let (file, device) = (ModelFile::locate(&args.model, &Terminal)?, args.network.choose(&args.device[0])?);
        // A node that cannot be reached is waited for once, and not again by each step.
        if let Device::Remote(_) = device {
            let _spinner = terminal::spinner(&format!("reaching {device}"));
            device.info()?;
        }
        let model = Model { args, file, device, inputs, shapes, values: RefCell::default() };
        if let Some(stage) = args.emit {
            terminal::print(model.with_values(|| model.emit(stage))?)?;
        }
        Ok(model)
    }

    /// The module as its file is mapped, which is how it runs once deployed. Nothing of the compile stays in memory.
    pub fn open(&self) -> Result<(OpenedModule, Origin)> {
        let (targets, precision, libraries) = (self.args.targets(), self.args.precision, self.args.libraries());
        if self.file.is_module && targets.is_empty() && precision == Precision::F32 && libraries.is_empty() {
            return Ok((OpenedModule::open(&self.file.path)?, Origin::Given));
        }
        match self.with_values(|| self.build())? {
            Built::Found(opened) => Ok((opened, Origin::CacheHit)),
            Built::Stored(opened) => Ok((opened, Origin::CacheMiss)),
            Built::InMemory(module) => {
                let folder = tempfile::tempdir().context("cannot make a folder for the module; set TMPDIR")?;
                let path = folder.path().join("model.kwm");
                module.save(&path)?;
                Ok((OpenedModule::open(&path)?, Origin::Uncached))
            }
        }
    }

    /// The module wherever it lies, for a caller that times nothing.
    pub fn module(&self) -> Result<Module> {
        if self.file.is_module {
            return Ok(self.open()?.0.module);
        }
        self.compiled()
    }

    pub fn compiled(&self) -> Result<Module> {
        Ok(self.with_values(|| self.build())?.into_module())
    }

    /// Does `work`, and again each time that it fails for want of the values of inputs that `--inputs` gives.
    pub fn with_values<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            let error = match work() {
                Err(error) => error,
                done => return done,
            };
            let wanted = error.downcast_ref().map_or(&[][..], kernway::Error::inputs_to_fix);
            let mut values = self.values.borrow_mut();
            let is_new = |name: &String| wanted.contains(name) && values.iter().all(|(known, _)| known != name);
            let new: Arrays = self.inputs.iter().filter(|(name, _)| is_new(name)).cloned().collect();
            if new.is_empty() {
                return Err(error);
            }
            values.extend(new);
        }
    }

    fn build(&self) -> Result<Built> {
        if self.args.no_cache || self.file.is_module {
            return self.compile().map(Built::InMemory);
        }
        let (source, program) = (Source::File(&self.file.path), this_program()?);
        Cache::build(source, &self.settings(), &program, &Terminal, || self.compile())
    }

    fn compile(&self) -> Result<Module> {
        self.with_compiler("compile", |compiler| compiler.compile(&self.file.path))
    }

    /// Does `work` with a compiler that makes outputs of the tensors that `patterns` name.
    pub fn keeping<T>(&self, patterns: &[String], work: impl Fn(Compiler) -> kernway::Result<T>) -> Result<T> {
        let keep = |compiler| patterns.iter().fold(compiler, |compiler: Compiler, name| compiler.keep_tensors(name));
        self.with_values(|| self.with_compiler("dump tensors of", |compiler| work(keep(compiler))))
    }

    fn emit(&self, stage: Stage) -> Result<String> {
        self.with_compiler("compile", |compiler| compiler.emit(&self.file.path, stage))
    }

    /// `action` is for the error: what cannot be done.
    pub fn with_compiler<T>(&self, action: &str, work: impl FnOnce(Compiler) -> kernway::Result<T>) -> Result<T> {
        let name = self.args.model.display();
        ensure!(
            !self.file.is_module,
            "{name} is already compiled; compile, --target, --precision, --libs, --emit and --dump need the .onnx file"
        );
        let spinner = terminal::spinner("compiling");
        let compiler = self.compiler()?.on_progress(move |step| spinner.set_message(terminal::escaped(step)));
        work(compiler).with_context(|| format!("cannot {action} {name}"))
    }

    pub fn compiler(&self) -> Result<Compiler> {
        self.settings().compiler()
    }

    fn settings(&self) -> Settings {
        Settings {
            device: self.device.clone(),
            targets: self.args.targets(),
            precision: self.args.precision,
            libraries: self.args.libraries(),
            shapes: self.shapes.clone(),
            values: self.values.borrow().clone(),
            operators: self.args.operators.clone(),
            keep_cache: self.args.keep_cache,
            records: self.args.records.clone(),
            no_tuning: self.args.no_tuning,
        }
    }
}

/// The running file itself, which may have been replaced since, by a name that other processes can use too.
pub fn this_program() -> Result<PathBuf> {
    let program = Some(PathBuf::from(format!("/proc/{}/exe", std::process::id()))).filter(|path| path.exists());
    program.map_or_else(std::env::current_exe, Ok).context("cannot find this program")
}
