//! Carries out a script's instructions.

use std::time::{Duration, Instant};

use kernway_base::{Requirement, Symbol};
use kernway_device::{Memory, Queue};
use kernway_module::flow::{Action, Function, Literal, Property, Register};

use super::profile::Profile;
use super::segments::{Call, Runner};
use super::sequences::Allowance;
use super::value::{DAMAGED, Held, Spares, Value, integer, refuse};
use super::{Loaded, functions};
use crate::Error;

/// All that one run changes.
pub(super) struct Machine {
    pub registers: Vec<Value>,
    pub symbols: Vec<i64>,
    spares: Spares,
    allowance: Allowance,
    runner: Runner,
    // Lists that are kept for their memory.
    operands: Vec<Value>,
    segment_symbols: Vec<i64>,
    times: Vec<Duration>,
}

impl Machine {
    pub fn new(flow: &Loaded, queue: Box<dyn Queue>) -> Machine {
        Machine {
            registers: vec![Value::Nothing; flow.script.registers as usize],
            symbols: Vec::new(),
            spares: Spares::default(),
            allowance: Allowance::new(flow.host_memory),
            runner: Runner::new(queue, flow.segments.len()),
            operands: Vec::new(),
            segment_symbols: Vec::new(),
            times: Vec::new(),
        }
    }

    /// Lets go of what a run has left, even one that failed.
    pub fn clear(&mut self) {
        self.registers.fill(Value::Nothing);
        self.operands.clear();
        self.spares.trim();
    }

    pub fn run(
        &mut self,
        flow: &Loaded,
        memory: Option<&dyn Memory>,
        mut profile: Option<&mut Profile>,
    ) -> Result<(), Error> {
        let mut position = 0;
        while let Some(instruction) = flow.script.instructions.get(position) {
            let started = profile.is_some().then(Instant::now);
            self.release(&flow.releases[position]);
            let outcome = self.step(flow, position, memory, profile.is_some());
            let jump = outcome.map_err(|error| match error {
                Error::Host { problem, .. } => {
                    Error::Host { node: flow.script.origins[instruction.origin as usize].node.clone(), problem }
                }
                error => error,
            })?;
            if let (Some(profile), Some(started)) = (&mut profile, started) {
                let mut time = started.elapsed();
                if let Action::Run { segment, .. } = instruction.action {
                    time = time.saturating_sub(self.times.iter().sum());
                    profile.add_segment(position, &flow.segments[segment as usize], &self.segment_symbols, &self.times);
                }
                profile.add_host(position, time, jump.is_some());
            }
            if jump.is_some() && kernway_base::is_interrupted() {
                return Err(kernway_device::Error::Interrupted.into());
            }
            position = jump.unwrap_or(position + 1);
        }
        Ok(())
    }

    /// Gives the position to go on at, unless that is the next.
    fn step(
        &mut self,
        flow: &Loaded,
        position: usize,
        memory: Option<&dyn Memory>,
        is_timed: bool,
    ) -> Result<Option<usize>, Error> {
        match &flow.script.instructions[position].action {
            Action::Run { segment, symbols, inputs, outputs } => {
                let number = *segment as usize;
                let segment = &flow.segments[number];
                self.segment_symbols.clear();
                self.segment_symbols.extend(symbols.iter().map(|symbol| self.symbols[symbol.0 as usize]));
                let times = is_timed.then(|| {
                    self.times.resize(segment.plan.steps.len(), Duration::ZERO);
                    &mut self.times[..]
                });
                let (symbols, spares) = (&self.segment_symbols, &mut self.spares);
                let call = Call { number, segment, symbols, inputs, outputs, times, spares };
                self.runner.run(call, &mut self.registers, memory)?;
            }
            Action::Require(requirement) => self.require(requirement, flow)?,
            Action::Expect { input, name, value } => expect(self.registers[input.0 as usize].tensor()?, name, value)?,
            Action::Set { symbol, value } => self.set(*symbol, value.eval(&self.symbols).unwrap_or(i64::MAX))?,
            Action::Measure { symbol, of, property } => {
                self.set(*symbol, measure(&self.registers[of.0 as usize], *property)?)?;
            }
            Action::Jump { to, unless } => return Ok((unless.eval(&self.symbols) == Some(0)).then_some(*to as usize)),
            Action::Call { function, inputs, outputs } => {
                if let (Function::Insert, [_, tensor, ..]) = (function, &inputs[..]) {
                    self.allowance.admit(self.registers[tensor.0 as usize].tensor()?, &self.registers)?;
                }
                self.operands.clear();
                self.operands.extend(inputs.iter().map(|input| self.registers[input.0 as usize].clone()));
                // A sequence that is read for the last time, or written over, is then unshared and changes in place.
                self.release(&flow.releases[position + 1]);
                self.release(outputs);
                functions::call(function, &mut self.operands, &self.symbols, &mut self.spares)?;
                for (output, value) in outputs.iter().zip(self.operands.drain(..)) {
                    self.registers[output.0 as usize] = value;
                }
            }
        }
        Ok(None)
    }

    fn release(&mut self, registers: &[Register]) {
        registers.iter().for_each(|register| self.spares.reclaim(&mut self.registers[register.0 as usize]));
    }

    fn require(&self, Requirement { zero, reason }: &Requirement, flow: &Loaded) -> Result<(), Error> {
        if zero.eval(&self.symbols) == Some(0) {
            return Ok(());
        }
        let value = |Symbol(index)| format!("{} = {}", flow.symbol_names[index as usize], self.symbols[index as usize]);
        let values: Vec<_> = zero.symbols().into_iter().map(value).collect();
        let at = if values.is_empty() { String::new() } else { format!(" ({})", values.join(", ")) };
        Err(match zero.symbols().into_iter().any(|symbol| flow.ports.gives(symbol)) {
            true => Error::Requirement { reason: reason.clone(), at },
            false => Error::Assumption { reason: reason.clone(), at },
        })
    }

    fn set(&mut self, symbol: Symbol, value: i64) -> Result<(), Error> {
        if !(0..=Symbol::MAX).contains(&value) {
            return Err(refuse(format!("a size or count comes to {value}, which is outside 0 to {}", Symbol::MAX)));
        }
        self.symbols[symbol.0 as usize] = value;
        Ok(())
    }
}

fn measure(value: &Value, property: Property) -> Result<i64, Error> {
    Ok(match property {
        Property::Element(index) => integer(value.tensor()?.host()?, index as usize)?,
        Property::Extent(axis) => *value.tensor()?.shape().get(axis as usize).ok_or(DAMAGED)? as i64,
        Property::Length => value.sequence()?.len() as i64,
        Property::Presence => i64::from(!matches!(value, Value::Nothing)),
    })
}

fn expect(input: &Held, name: &str, value: &Literal) -> Result<(), Error> {
    if input.host()?.bytes() == value.bytes { Ok(()) } else { Err(Error::InputValue { name: name.into() }) }
}
