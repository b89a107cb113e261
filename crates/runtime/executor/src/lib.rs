//! Runs a module on a device: chooses the target, checks the inputs, and turns the plan into a schedule of numbers.
//!
//! It knows neither the compiler nor any particular driver.

mod bind;
mod cache;
mod error;
mod flow;
mod idle;
mod inputs;
mod kept;
mod lane;
mod profile;
mod recordings;
mod resident;

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use cache::Cache;
pub use error::Error;
use idle::Idle;
use kernway_base::{DType, Isa, Tensor};
use kernway_device::{Device, EntryPoint, Executable, Image, Loan, Memory, SharedBytes};
use kernway_module::Module;
use kernway_module::flow::Script;
use kernway_module::plan::{Plan, Port};
use lane::Lane;
pub use profile::StepProfile;
pub use recordings::CACHED_SHAPES;
pub use resident::Resident;

/// A module loaded on a device. Any number of threads can run it at once.
pub struct Executor {
    target: Isa,
    plan: Plan,
    /// For a model with a script, which takes the place of the lanes.
    flow: Option<flow::Loaded>,
    executable: Box<dyn Executable>,
    idle_lanes: Idle<Lane>,
}

impl Executor {
    /// Loads the fastest of the module's programs that `device` can run. Both may be dropped afterwards.
    ///
    /// A module holds native code: running one is running a program.
    pub fn load(module: &Module, device: &dyn Device) -> Result<Executor, Error> {
        let runnable = device.targets();
        let programs = module.programs();
        let mut wanted = runnable.iter().filter_map(|name| Isa::parse(name));
        let best = wanted.find_map(|target| programs.iter().find(|program| program.target == target));
        let Some(program) = best else {
            let known = programs.iter().map(|program| program.target.to_string());
            let compiled = known.chain(module.unknown_targets().iter().cloned()).collect();
            return Err(Error::NoTarget { compiled, device: device.description(), runnable });
        };
        let kernels =
            program.plan.kernels.iter().map(|kernel| EntryPoint { name: &kernel.name, offset: kernel.offset });
        let weights = program.weights.iter().map(|weight| Arc::new(weight.clone()) as SharedBytes);
        let image = Image { code: &program.code, kernels: kernels.collect(), weights: weights.collect() };
        let executable = device.load(image)?;
        let flow = program.flow.as_ref().map(|flow| flow::Loaded::new(&program.plan, flow, device.host_memory()));
        Ok(Executor {
            target: program.target,
            plan: program.plan.clone(),
            flow,
            executable,
            idle_lanes: Idle::default(),
        })
    }

    /// The target that was chosen.
    pub fn target(&self) -> Isa {
        self.target
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn script(&self) -> Option<&Script> {
        self.flow.as_ref().map(|flow| &flow.script)
    }

    pub fn inputs(&self) -> &[Port] {
        &self.plan.inputs
    }

    pub fn outputs(&self) -> &[Port] {
        &self.plan.outputs
    }

    /// Fails as a run would for these names, types and shapes. It reads no element and keeps nothing.
    pub fn check(&self, inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)]) -> Result<(), Error> {
        if let Some(flow) = &self.flow {
            return flow.check(inputs);
        }
        Lane::new(&self.plan, self.executable.open_queue()?).check(&self.plan, inputs)
    }

    /// Runs the model on named inputs, given in any order. The results are in the order of [`Executor::outputs`].
    pub fn run(&self, inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)]) -> Result<Vec<Tensor>, Error> {
        let mut outputs = Vec::with_capacity(self.plan.outputs.len());
        self.run_into(inputs, &mut outputs)?;
        Ok(outputs)
    }

    /// Like [`Executor::run`], but overwrites those of `outputs` that already have the right type and shape.
    ///
    /// With shapes seen before and the outputs of such a run, it allocates nothing, unless the model has a script.
    /// After an error, the outputs' values mean nothing.
    pub fn run_into(
        &self,
        inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)],
        outputs: &mut Vec<Tensor>,
    ) -> Result<(), Error> {
        if let Some(flow) = &self.flow {
            return flow.run(&*self.executable, inputs).map(|results| *outputs = results);
        }
        self.with_lane(|lane| lane.run(&self.plan, inputs, outputs, None))
    }

    /// Puts `tensor` where [`Executor::run_on_device`] can take it, for any executor on this device.
    pub fn upload(&self, tensor: &Tensor) -> Result<Resident, Error> {
        Ok(match self.executable.memory() {
            Some(memory) => Resident::in_memory(memory, tensor.dtype(), tensor.shape(), memory.upload(tensor.bytes())?),
            None => Resident::on_host(tensor.clone()),
        })
    }

    /// Like [`Executor::upload`], for a tensor that another library has on this device. `None` on the CPU.
    pub fn borrow_tensor(&self, dtype: DType, shape: &[usize], loan: Loan) -> Option<Result<Resident, Error>> {
        let memory = self.executable.memory()?;
        Some(
            Memory::borrow(memory, loan)
                .map(|buffer| Resident::in_memory(memory, dtype, shape, buffer))
                .map_err(Error::from),
        )
    }

    /// Like [`Executor::run`], but the inputs and outputs never leave the device.
    pub fn run_on_device(&self, inputs: &[(&str, &Resident)]) -> Result<Vec<Resident>, Error> {
        let memory = self.executable.memory();
        let here = memory.map_or(resident::HOST, |memory| memory.name());
        if let Some(&(name, input)) = inputs.iter().find(|(_, input)| input.device() != here) {
            return Err(Error::InputDevice { name: name.into(), expected: here.into(), found: input.device().into() });
        }
        if let Some((flow, memory)) = self.flow.as_ref().zip(memory) {
            return flow.run_on_device(&*self.executable, memory, inputs);
        }
        if let Some(memory) = memory {
            return self.with_lane(|lane| lane.run_on_device(&self.plan, memory, inputs));
        }
        // They are on the host, so this copies no element.
        let inputs = inputs.iter().map(|(name, input)| Ok((name, input.download()?)));
        let outputs = self.run(&inputs.collect::<Result<Vec<_>, Error>>()?)?;
        Ok(outputs.into_iter().map(Resident::on_host).collect())
    }

    /// Runs the model once, as [`Executor::run`] does, and reports on each step in order.
    pub fn profile(&self, inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)]) -> Result<Vec<StepProfile>, Error> {
        if let Some(flow) = &self.flow {
            return flow.profile(&*self.executable, inputs);
        }
        let mut times = vec![Duration::ZERO; self.plan.steps.len()];
        self.with_lane(|lane| {
            lane.run(&self.plan, inputs, &mut Vec::new(), Some(&mut times))?;
            let profiles = self.plan.steps.iter().zip(times).map(|(step, time)| {
                let mut profile = StepProfile::of(&self.plan, step);
                profile.add_call(step, lane.symbols(), time);
                profile
            });
            Ok(profiles.collect())
        })
    }

    /// Runs the model once, then repeats that for `seconds`, at least once, with the inputs and outputs left on the
    /// device. Returns the time of each repeat, from its launch until the host knows that it has ended.
    pub fn time_on_device(
        &self,
        inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)],
        seconds: f64,
    ) -> Result<Vec<Duration>, Error> {
        if let Some(flow) = &self.flow {
            return flow.time_on_device(&*self.executable, inputs, seconds);
        }
        self.with_lane(|lane| {
            let mut outputs = Vec::new();
            lane.run(&self.plan, inputs, &mut outputs, None)?;
            time_repeats(seconds, || lane.repeat(inputs, &mut outputs))
        })
    }

    fn with_lane<T>(&self, work: impl FnOnce(&mut Lane) -> Result<T, Error>) -> Result<T, Error> {
        let mut lane = match self.idle_lanes.pop() {
            Some(lane) => lane,
            None => Lane::new(&self.plan, self.executable.open_queue()?),
        };
        let result = work(&mut lane);
        self.idle_lanes.push(lane);
        result
    }
}

/// Calls `run` for `seconds`, at least once, and returns the time of each call.
fn time_repeats(seconds: f64, mut run: impl FnMut() -> Result<(), Error>) -> Result<Vec<Duration>, Error> {
    let (started, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || started.elapsed().as_secs_f64() < seconds {
        let launched = Instant::now();
        run()?;
        times.push(launched.elapsed());
    }
    Ok(times)
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor").field("target", &self.target).finish_non_exhaustive()
    }
}
