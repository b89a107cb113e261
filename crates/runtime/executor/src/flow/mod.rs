//! Runs a program that has a script: segments on the device, and what lies between them on the host.

mod functions;
mod lifetimes;
mod machine;
mod ports;
mod profile;
mod segments;
mod selection;
mod sequences;
mod value;

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use kernway_base::Tensor;
use kernway_device::{Executable, Memory};
use kernway_module::flow::{Flow, Register, Script};
use kernway_module::plan::Plan;
use machine::Machine;
use ports::{Named, Ports};
use profile::Profile;
use segments::Segment;
use value::{Held, Value};

use crate::idle::Idle;
use crate::{Error, Resident, StepProfile, time_repeats};

pub(crate) struct Loaded {
    pub script: Script,
    segments: Vec<Segment>,
    symbol_names: Vec<String>,
    ports: Ports,
    /// For each position in the script, the registers to empty on coming to it.
    releases: Vec<Vec<Register>>,
    host_memory: u64,
    idle_machines: Idle<Machine>,
}

impl Loaded {
    pub fn new(plan: &Plan, Flow { script, segments }: &Flow, host_memory: u64) -> Loaded {
        Loaded {
            script: script.clone(),
            segments: Segment::list(plan, segments),
            symbol_names: plan.symbols.clone(),
            ports: Ports::new(plan, script),
            releases: lifetimes::releases(script),
            host_memory,
            idle_machines: Idle::default(),
        }
    }

    /// All else that could fail a run may depend on the inputs' elements.
    pub fn check(&self, inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)]) -> Result<(), Error> {
        self.ports.take_in(&from_host(inputs), &mut vec![Value::Nothing; self.script.registers as usize]).map(drop)
    }

    pub fn run(
        &self,
        executable: &dyn Executable,
        inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)],
    ) -> Result<Vec<Tensor>, Error> {
        self.execute(executable, &from_host(inputs), None)?.iter().map(|output| output.host().cloned()).collect()
    }

    pub fn run_on_device(
        &self,
        executable: &dyn Executable,
        memory: &dyn Memory,
        inputs: &[(&str, &Resident)],
    ) -> Result<Vec<Resident>, Error> {
        let inputs: Vec<_> = inputs.iter().map(|&(name, input)| (name, Held::on_device(input.clone()))).collect();
        self.execute(executable, &inputs, None)?.iter().map(|output| output.device(memory).cloned()).collect()
    }

    pub fn profile(
        &self,
        executable: &dyn Executable,
        inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)],
    ) -> Result<Vec<StepProfile>, Error> {
        let mut profile = Profile::new(&self.script, &self.segments);
        self.execute(executable, &from_host(inputs), Some(&mut profile))?;
        Ok(profile.steps)
    }

    /// The first run leaves on the device the inputs that it took there.
    pub fn time_on_device(
        &self,
        executable: &dyn Executable,
        inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)],
        seconds: f64,
    ) -> Result<Vec<Duration>, Error> {
        let inputs = from_host(inputs);
        self.execute(executable, &inputs, None)?;
        time_repeats(seconds, || self.execute(executable, &inputs, None).map(drop))
    }

    fn execute(
        &self,
        executable: &dyn Executable,
        inputs: &[Named<'_>],
        profile: Option<&mut Profile>,
    ) -> Result<Vec<Arc<Held>>, Error> {
        let mut machine = match self.idle_machines.pop() {
            Some(machine) => machine,
            None => Machine::new(self, executable.open_queue()?),
        };
        let outputs = self.ports.take_in(inputs, &mut machine.registers).and_then(|symbols| {
            machine.symbols = symbols;
            machine.run(self, executable.memory(), profile)?;
            ports::take_out(&self.script, &machine.registers)
        });
        machine.clear();
        self.idle_machines.push(machine);
        outputs
    }
}

fn from_host(inputs: &[(impl AsRef<str>, impl Borrow<Tensor>)]) -> Vec<Named<'_>> {
    inputs.iter().map(|(name, tensor)| (name.as_ref(), Held::on_host(tensor.borrow().clone()))).collect()
}
