//! A tuning worker's model and device, and how the tuner describes them to it.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use kernway_expr::Program;
use kernway_graph::Tuning;
use kernway_onnx::Model;
use kernway_tune::{Refusal, Step};
use serde::{Deserialize, Serialize};

use crate::{Compiler, DType, DeviceKind, Error, ErrorKind, LoadOptions, Module, Precision, Result, Session, Tensor};

/// A refusal's code is a position here.
const KINDS: [ErrorKind; 8] = {
    use ErrorKind::*;
    [Unavailable, Io, InvalidModel, InvalidModule, InvalidInput, Unsupported, Limit, Internal]
};

type Inputs = Arc<[(String, Tensor)]>;

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    model: OsString,
    device: String,
    threads: Option<usize>,
    precision: String,
    libraries: Vec<String>,
    shapes: Vec<(String, Vec<usize>)>,
    /// Each with the file of its program.
    operators: Vec<(String, OsString)>,
    values: Vec<Array>,
    inputs: Vec<Array>,
}

type Array = (String, DType, Vec<usize>, serde_bytes::ByteBuf);

pub(super) struct Bench {
    /// Already optimised, which no knob affects.
    model: Model,
    target: kernway_pipeline::Target,
    precision: Precision,
    options: LoadOptions,
    overlaps_steps: bool,
    inputs: Inputs,
}

pub(super) struct Loaded {
    session: Session,
    inputs: Inputs,
}

impl Job {
    pub(super) fn encode(
        compiler: &Compiler,
        model: OsString,
        threads: Option<usize>,
        inputs: &[(&str, &Tensor)],
    ) -> Vec<u8> {
        let input = |(name, tensor): &(&str, &Tensor)| {
            (name.to_string(), tensor.dtype(), tensor.shape().to_vec(), tensor.bytes().to_vec().into())
        };
        let file = |(name, program): &(String, Program)| Some((name.clone(), program.files().first()?.into()));
        let job = Job {
            model,
            device: compiler.device.to_string(),
            threads,
            precision: compiler.precision.to_string(),
            libraries: compiler.libraries.iter().map(ToString::to_string).collect(),
            shapes: compiler.shapes.clone(),
            operators: compiler.operators.iter().filter_map(file).collect(),
            values: compiler.values.iter().map(|(name, value)| input(&(name, value))).collect(),
            inputs: inputs.iter().map(input).collect(),
        };
        postcard::to_stdvec(&job).expect("every list in a job has a known length")
    }
}

impl Bench {
    pub(super) fn open(job: &[u8]) -> Result<Bench> {
        let job: Job = postcard::from_bytes(job).map_err(|cause| {
            Error::new(ErrorKind::Unsupported, format!("the worker is not of the tuner's build: {cause}"))
        })?;
        let read = |(name, file): (String, OsString)| Ok((name, Program::read(file)?));
        let input = |(name, dtype, shape, bytes): Array| Ok((name, Tensor::from_bytes(dtype, &shape, &bytes)?));
        let compiler = Compiler {
            device: job.device.parse()?,
            precision: job.precision.parse()?,
            libraries: job.libraries.iter().map(|name| name.parse()).collect::<Result<_>>()?,
            shapes: job.shapes,
            operators: job.operators.into_iter().map(read).collect::<Result<_>>()?,
            values: job.values.into_iter().map(input).collect::<Result<_>>()?,
            ..Compiler::new()
        };
        let options = LoadOptions::new().device(compiler.device.clone());
        let Model { graphs, outline } = compiler.import(job.model.as_ref())?;
        let graphs = graphs.into_iter().map(kernway_pipeline::optimize_once).collect::<Result<_, _>>();
        Ok(Bench {
            model: Model { graphs: graphs.map_err(Error::from_pipeline)?, outline },
            target: compiler.own_target()?.0,
            precision: compiler.precision,
            options: job.threads.into_iter().fold(options, LoadOptions::threads),
            overlaps_steps: overlaps_steps(&compiler),
            inputs: job.inputs.into_iter().map(input).collect::<Result<_>>()?,
        })
    }
}

pub(super) fn overlaps_steps(compiler: &Compiler) -> bool {
    compiler.device.kind() != DeviceKind::Cpu
}

impl kernway_tune::Bench for Bench {
    type Module = Module;
    type Loaded = Loaded;

    fn compile(&self, tuning: &Tuning) -> Result<Module, Refusal> {
        let mut model = self.model.clone();
        model.graphs.iter_mut().for_each(|graph| graph.tuning = tuning.clone());
        let program = crate::compiler::compile(model, &self.target, &|_| ()).map_err(Error::from_pipeline);
        let module = |program| kernway_module::Module::from_programs(vec![program]).map_err(Error::from_module);
        program.and_then(module).map(Module::new).map_err(refusal)
    }

    fn load(&self, module: &Module) -> Result<Loaded, Refusal> {
        Ok(Loaded { session: module.load_with(&self.options).map_err(refusal)?, inputs: self.inputs.clone() })
    }

    fn tolerance(&self) -> f64 {
        if self.precision == Precision::F32 { 1e-4 } else { 1e-2 }
    }

    fn overlaps_steps(&self) -> bool {
        self.overlaps_steps
    }
}

impl kernway_tune::Loaded for Loaded {
    fn run(&self) -> Result<Vec<Tensor>, Refusal> {
        Ok(self.session.run(&self.inputs).map_err(refusal)?.into_tensors())
    }

    fn profile(&self) -> Result<Vec<Step>, Refusal> {
        let step = |crate::StepProfile { mut nodes, kernel, tasks, time, .. }| Step {
            problem: nodes.pop().unwrap_or_default(),
            kernel: kernel + &nodes.concat(),
            tasks,
            time,
        };
        Ok(self
            .session
            .profile(&self.inputs)
            .map_err(refusal)?
            .into_iter()
            .filter(|step| !step.host)
            .map(step)
            .collect())
    }

    fn time(&self, duration: Duration) -> Result<Vec<Duration>, Refusal> {
        self.session.time_on_device(&self.inputs, duration).map_err(refusal)
    }
}

pub(super) fn refusal(error: Error) -> Refusal {
    Refusal { code: KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0), message: error.to_string() }
}

pub(super) fn kind_of(refusal: &Refusal) -> ErrorKind {
    KINDS.get(refusal.code).copied().unwrap_or(ErrorKind::Internal)
}
