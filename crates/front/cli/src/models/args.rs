//! The arguments of the commands that take a model. Scripts depend on them: add to them, and keep what is here.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, Subcommand};
use kernway::{Library, Precision, Records, Stage, Target};

use crate::device_args::{DeviceName, NetworkArgs};

#[derive(Subcommand)]
pub enum ModelCommand {
    /// Compile a model to a module file
    Compile {
        #[command(flatten)]
        model: ModelArgs,
        /// The module to write
        #[arg(short, long, value_name = "OUT.kwm", required_unless_present = "emit")]
        output: Option<PathBuf>,
    },
    /// Run a model once, and print or save its outputs
    Run {
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        dump: DumpArgs,
    },
    /// Compare a run with the reference interpreter, and name the first node that departs or turns NaN
    Check(CheckArgs),
    /// Continue a list of tokens with a language model, always taking the likeliest
    Generate(GenerateArgs),
    /// Time a model
    Bench(TimingArgs),
    /// Time each step of a model, and say how near it comes to the device's limits
    Profile(ProfileArgs),
    /// Find faster kernels for a model by measuring them, and keep them for later compiles
    Tune(super::tune::TuneArgs),
    #[command(hide = true)]
    TuneWorker,
    /// List, export or merge what tuning has found
    Records(super::tune::RecordsArgs),
    /// Describe a model, a module or a kernel container, and verify all of a module
    Inspect {
        /// An .onnx or .kw file, a .kwm module, an .xclbin container, TVM's .params or hf://OWNER/REPO[/FILE]
        file: PathBuf,
        /// Fix the shape of an input of an ONNX model. May be repeated
        #[arg(long = "shape", value_name = "NAME=1x3x224x224", value_parser = named_shape)]
        shapes: Vec<(String, Vec<usize>)>,
        /// Have a .kw program stand for an ONNX operator, such as com.example.Swish=swish.kw. May be repeated
        #[arg(long = "operator", value_name = "NAME=FILE.kw", value_parser = named_file)]
        operators: Vec<(String, PathBuf)>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Make a Gramine application that runs a module in an SGX enclave
    Enclave(super::enclave::EnclaveArgs),
    /// Say what works here, what is missing and how to get it
    Doctor(DoctorArgs),
}

#[derive(Args)]
pub struct DoctorArgs {
    /// Also check every kind of kernel on this device against the reference interpreter
    #[arg(long, value_name = "D", group = "place")]
    pub device: Option<DeviceName>,
    /// Check only this precision [default: all that the device has]
    #[arg(long, value_name = "P", requires = "device")]
    pub precision: Option<Precision>,
    /// Check with these outside libraries, as when compiling
    #[arg(long = "libs", value_name = "L,L", value_delimiter = ',', requires = "device")]
    pub libraries: Vec<Library>,
    /// Check only the cases whose names start with this. May be repeated
    #[arg(long = "case", value_name = "NAME", requires = "place")]
    pub cases: Vec<String>,
    /// Only check every kind of kernel, through this command that starts a kernway-run, such as under an emulator
    #[arg(long, value_name = "COMMAND", group = "place", requires = "target")]
    pub runner: Option<String>,
    /// The processor that --runner has
    #[arg(long, value_name = "T", requires = "runner")]
    pub target: Option<Target>,
    #[command(flatten)]
    pub network: NetworkArgs,
}

#[derive(Args)]
pub struct ModelArgs {
    /// An .onnx file, a .kw program of tensor expressions, a .kwm module or hf://OWNER/REPO[/FILE]
    pub model: PathBuf,
    /// cpu, cuda:N, hip:N, opencl:N or wgpu:N (also vulkan:N and metal:N), here or after HOST[:PORT]/; or any/cpu,
    /// any/cuda and so on, the least busy among --nodes. Without --target, it decides what is compiled
    #[arg(long, value_name = "D", default_value = "cpu", action = ArgAction::Set)]
    pub device: Vec<DeviceName>,
    /// cpu (this machine), x86-64, x86-64-v3, x86-64-v4, aarch64, aarch64-dot, cuda:sm_NN, hip:gfxNNN, opencl or wgpu.
    /// Repeat it for a module that picks at load. TVM's strings, such as "llvm -mcpu=skylake-avx512", are taken too
    #[arg(long = "target", value_name = "T", value_parser = kernway::tvm::parse_target)]
    targets: Vec<(Target, Vec<Library>)>,
    /// Fix the shape of an input. May be repeated
    #[arg(long = "shape", value_name = "NAME=1x3x224x224", value_parser = named_shape)]
    pub shapes: Vec<(String, Vec<usize>)>,
    /// Arrays named as the model's inputs, which also fix their shapes. May be repeated
    #[arg(long, value_name = "IN.npz|IN.params|NAME=FILE.npy")]
    pub inputs: Vec<PathBuf>,
    /// f32, or on cuda:sm_80 and later tf32, f16 or bf16: what products, convolutions and attention read. A CPU with
    /// AVX-512 BF16 takes bf16 too, HIP takes f16 and bf16, and wgpu f16
    #[arg(long, value_name = "P", default_value = "f32")]
    pub precision: Precision,
    /// Hand products and convolutions to outside libraries: blas or xnnpack on a CPU, cublas or cudnn on CUDA,
    /// rocblas or miopen on HIP, mps on Metal
    #[arg(long = "libs", value_name = "L,L", value_delimiter = ',')]
    libraries: Vec<Library>,
    /// Have a .kw program stand for an ONNX operator, such as com.example.Swish=swish.kw. May be repeated
    #[arg(long = "operator", value_name = "NAME=FILE.kw", value_parser = named_file)]
    pub operators: Vec<(String, PathBuf)>,
    /// Keep a decoder's past keys and values on the device, in place of those inputs and outputs
    #[arg(long)]
    pub keep_cache: bool,
    /// Print the compiler's state at a stage: graph, optimized, packed, plan, kir; llvm or asm; source or ptx
    #[arg(long, value_name = "STAGE")]
    pub emit: Option<Stage>,
    /// Neither read nor write the compile cache
    #[arg(long)]
    pub no_cache: bool,
    /// Use the tuning records in this file, not those in the cache folder
    #[arg(long, value_name = "F")]
    pub records: Option<PathBuf>,
    /// Use no tuning records
    #[arg(long, conflicts_with = "records")]
    pub no_tuning: bool,
    #[command(flatten)]
    pub network: NetworkArgs,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// [default: the cores that this process, or the node, may use]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Save the outputs as arrays
    #[arg(short, long, value_name = "OUT.npz")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct GenerateArgs {
    #[command(flatten)]
    pub run: RunArgs,
    /// The numbers of the prompt's tokens
    #[arg(long, value_name = "ID,ID", value_delimiter = ',', required = true, value_parser = token)]
    pub prompt: Vec<i64>,
    /// The most tokens to add
    #[arg(long, value_name = "N", default_value = "64")]
    pub count: NonZeroUsize,
    /// Tokens that end the text
    #[arg(long, value_name = "ID,ID", value_delimiter = ',')]
    pub stop: Vec<i64>,
    /// Print one JSON object, with the tokens and their times
    #[arg(long)]
    pub json: bool,
}

fn token(text: &str) -> Result<i64, String> {
    let remedy = "give the tokens' numbers, such as 504,3575; examples/generate/generate.py takes text";
    text.trim().parse().map_err(|_| remedy.into())
}

#[derive(Args)]
pub struct TimingArgs {
    #[command(flatten)]
    pub run: RunArgs,
    /// How long to keep running, after a warm-up
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    pub seconds: Duration,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct ProfileArgs {
    #[command(flatten)]
    pub timing: TimingArgs,
    /// Write a timeline that Perfetto opens
    #[arg(long, value_name = "T.json")]
    pub trace: Option<PathBuf>,
    /// Write one self-contained page, with a roofline plot
    #[arg(long, value_name = "R.html")]
    pub report: Option<PathBuf>,
}

#[derive(Args)]
pub struct DumpArgs {
    /// Add to the outputs the tensors of this name, or of the nodes of this name; * is any text. May be repeated
    #[arg(long = "dump", value_name = "NAME")]
    pub patterns: Vec<String>,
}

#[derive(Args)]
pub struct CheckArgs {
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub dump: DumpArgs,
    /// The model to interpret, if MODEL is a module that was compiled from it
    #[arg(long, value_name = "MODEL.onnx")]
    pub reference: Option<PathBuf>,
    /// The most that a value's error may be, as a fraction of its norm [default: by the precision and quantisation]
    #[arg(long, value_name = "E", value_parser = fraction)]
    pub tolerance: Option<f64>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

impl ModelArgs {
    pub fn records(&self) -> Option<Records> {
        self.records.clone().map(Records::at).or_else(Records::of_user).filter(|_| !self.no_tuning)
    }

    pub fn targets(&self) -> Vec<Target> {
        self.targets.iter().map(|(target, _)| target.clone()).collect()
    }

    /// Those of `--libs`, and those that a target string names.
    pub fn libraries(&self) -> BTreeSet<Library> {
        self.targets.iter().flat_map(|(_, libraries)| libraries).chain(&self.libraries).copied().collect()
    }
}

/// Nothing after the `=` is the shape of a scalar.
fn named_shape(text: &str) -> Result<(String, Vec<usize>), String> {
    let (name, extents) = text.rsplit_once('=').ok_or("write it as NAME=1x3x224x224")?;
    let extents = extents.split('x').filter(|_| !extents.is_empty());
    let shape = extents.map(|extent| extent.parse().map_err(|_| format!("{extent:?} is not a size")));
    Ok((name.to_owned(), shape.collect::<Result<_, _>>()?))
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(name, file)| !name.is_empty() && !file.is_empty());
    parts.map(|(name, file)| (name.into(), file.into())).ok_or("write it as com.example.Swish=swish.kw")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or("give seconds, such as 0.5")
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value| (0.0..f64::INFINITY).contains(value)).ok_or("give a fraction, such as 1e-3")
}
