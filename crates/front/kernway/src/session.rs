use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use kernway_executor::Executor;

use crate::{DeviceTensor, Error, Outputs, Port, Result, Target, Tensor};

/// A module loaded on a device. Any number of threads can run it at once.
#[derive(Debug)]
pub struct Session {
    executor: Executor,
    threads: usize,
    inputs: Vec<Port>,
    outputs: Arc<[Port]>,
}

/// What one kernel launch cost in one run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepProfile {
    /// The kernel's name, as the compiler's printed stages spell it.
    pub kernel: String,
    /// The names of the model's nodes that the step computes.
    pub nodes: Vec<String>,
    /// The pieces that its work was split into.
    pub tasks: u64,
    /// The arithmetic in its convolution, matrix product or attention; zero if it has none.
    pub flops: u64,
    /// From the end of the step before to the end of this one.
    pub time: Duration,
}

impl Session {
    pub(crate) fn new(executor: Executor, threads: usize) -> Session {
        let symbols = &executor.plan().symbols;
        let (inputs, outputs) = (Port::list(executor.inputs(), symbols), Port::list(executor.outputs(), symbols));
        Session { executor, threads, inputs, outputs: outputs.into() }
    }

    /// What a run takes.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What a run gives.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The one of the module's targets that was chosen.
    pub fn target(&self) -> Target {
        Target::of_isa(self.executor.target())
    }

    /// How many of the host's threads work on a run.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Fails as a run would for inputs of these names, types and shapes, or for want of memory. It reads no element.
    pub fn check(&self, inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)]) -> Result<()> {
        self.executor.check(inputs).map_err(Error::from_executor)
    }

    /// Runs the model on named inputs, given in any order.
    pub fn run(&self, inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)]) -> Result<Outputs> {
        let mut outputs = Outputs::default();
        self.run_into(inputs, &mut outputs)?;
        Ok(outputs)
    }

    /// Like [`Session::run`], but reuses the memory of earlier outputs: with the same shapes, it allocates nothing.
    ///
    /// After an error, `outputs` holds none.
    pub fn run_into(&self, inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)], outputs: &mut Outputs) -> Result<()> {
        outputs.ports = self.outputs.clone();
        let result = self.executor.run_into(inputs, &mut outputs.tensors);
        result.map_err(Error::from_executor).inspect_err(|_| outputs.tensors.clear())
    }

    /// Copies `tensor` to this session's device, for [`Session::run_on_device`].
    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        self.executor.upload(tensor).map(DeviceTensor).map_err(Error::from_executor)
    }

    /// Like [`Session::run`], but the inputs and outputs stay on the device, so one run can feed the next.
    ///
    /// The inputs may come from any session on the same device.
    pub fn run_on_device(
        &self,
        inputs: &[(impl AsRef<str>, impl Borrow<DeviceTensor>)],
    ) -> Result<Outputs<DeviceTensor>> {
        let inputs: Vec<_> = inputs.iter().map(|(name, tensor)| (name.as_ref(), &tensor.borrow().0)).collect();
        let tensors = self.executor.run_on_device(&inputs).map_err(Error::from_executor)?;
        Ok(Outputs { ports: self.outputs.clone(), tensors: tensors.into_iter().map(DeviceTensor).collect() })
    }

    /// Runs the model repeatedly for about `duration`, with inputs and outputs left on the device, and times each run.
    pub fn time_on_device(
        &self,
        inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)],
        duration: Duration,
    ) -> Result<Vec<Duration>> {
        self.executor.time_on_device(inputs, duration.as_secs_f64()).map_err(Error::from_executor)
    }

    /// Runs the model once, and reports on each step in order.
    pub fn profile(&self, inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)]) -> Result<Vec<StepProfile>> {
        let steps = self.executor.profile(inputs).map_err(Error::from_executor)?;
        let public = |kernway_executor::StepProfile { kernel, origins, tasks, flops, time }| StepProfile {
            kernel,
            nodes: origins,
            tasks,
            flops,
            time,
        };
        Ok(steps.into_iter().map(public).collect())
    }
}
