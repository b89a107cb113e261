//! The safe core: a module on the CPU, and its runs.

use std::ffi::CString;
use std::sync::Arc;

use kernway_base::{DType, Tensor};
use kernway_cpu::Cpu;
use kernway_executor::Executor;
use kernway_module::Module;

use crate::failure::{Failure, Result, c_string};
use crate::outputs::Outputs;
use crate::port::{Described, Kind};

/// A module that is ready to run. Any number of threads can run it at once.
pub struct Session {
    executor: Executor,
    pub(crate) inputs: Vec<Described>,
    pub(crate) outputs: Vec<Described>,
    pub(crate) target: CString,
    output_names: Arc<[CString]>,
}

/// A decoder's past keys and values for one batch of sequences. One thread uses it at a time.
pub struct Cache {
    pub(crate) held: kernway_executor::Cache,
    /// Those of its session, by which that is known.
    output_names: Arc<[CString]>,
}

impl Session {
    /// `threads` counts the caller. The default is one for each core that this process may use.
    pub fn load(module: &Module, threads: Option<usize>) -> Result<Session> {
        let executor = Executor::load(module, &Cpu::new(threads)?)?;
        let (plan, script) = (executor.plan(), executor.script());
        let inputs = Described::list(&plan.inputs, &plan.symbols, script.map_or(&[], |script| &script.inputs));
        let outputs = Described::list(&plan.outputs, &plan.symbols, script.map_or(&[], |script| &script.outputs));
        let output_names = outputs.iter().map(|output| output.name.clone()).collect();
        Ok(Session { target: c_string(&executor.target().to_string()), executor, inputs, outputs, output_names })
    }

    pub fn input_types(&self) -> impl Iterator<Item = (&str, DType)> {
        self.executor.inputs().iter().map(|port| (port.name.as_str(), port.dtype))
    }

    pub fn run(&self, inputs: &[(String, Tensor)], outputs: &mut Outputs) -> Result<()> {
        self.run_with(None, inputs, outputs).inspect_err(|_| outputs.clear())
    }

    pub(crate) fn cache(&self, capacity: usize) -> Result<Cache> {
        Ok(Cache { held: self.executor.cache(capacity)?, output_names: self.output_names.clone() })
    }

    /// After a failure, the caller must clear `outputs`.
    pub(crate) fn run_with(
        &self,
        cache: Option<&mut Cache>,
        inputs: &[(String, Tensor)],
        outputs: &mut Outputs,
    ) -> Result<()> {
        match cache {
            None => self.executor.run_into(inputs, &mut outputs.tensors)?,
            Some(cache) if Arc::ptr_eq(&cache.output_names, &self.output_names) => {
                self.executor.run_cached(&mut cache.held, inputs, &mut outputs.tensors)?;
            }
            Some(_) => return Err(Failure::argument("the cache belongs to another session")),
        }
        let is_counted = self.executor.script().is_some_and(|script| script.counts_outputs());
        let names = match outputs.tensors.pop_if(|_| is_counted) {
            Some(counts) => self.names_of_parts(counts.values()?),
            None => self.output_names.clone(),
        };
        outputs.publish(names);
        Ok(())
    }

    /// `counts` says how many tensors each output came to.
    fn names_of_parts(&self, counts: &[i64]) -> Arc<[CString]> {
        let name = |output: &Described, index| match output.port.kind {
            Kind::KERNWAY_SEQUENCE => c_string(&format!("{}.{index}", output.name.to_string_lossy())),
            _ => output.name.clone(),
        };
        let outputs = self.outputs.iter().zip(counts);
        outputs.flat_map(|(output, &count)| (0..count).map(move |index| name(output, index))).collect()
    }
}
