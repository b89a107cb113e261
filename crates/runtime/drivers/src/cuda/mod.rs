//! NVIDIA GPUs, through the driver alone. Each recorded schedule is one CUDA graph.
//!
//! HIP copies this API, so the same code drives AMD's GPUs: [`crate::hip`] gives it another `Maker`.

pub(crate) mod api;
mod buffer;
pub(crate) mod context;
mod executable;
mod launch;
pub(crate) mod libraries;
mod nvidia;
mod stamps;
mod stream;
mod tensor_map;

use std::fmt;
use std::sync::Arc;

use api::Driver;
use context::Context;
use kernway_base::GpuLevel;
use kernway_device::{Device, Executable, Image, Result};
pub(crate) use libraries::find_library;

pub use crate::gpu::Info;
use crate::gpu::no_such_device;

/// The devices, in the order of their numbers. It fails if there is no working driver.
pub fn list() -> Result<Vec<Info>> {
    let driver = nvidia::driver()?;
    (0..driver.devices).map(|index| Ok(context::query(driver, index)?.1)).collect()
}

#[derive(Clone)]
pub struct Cuda(Arc<Context>);

impl Cuda {
    pub fn open(index: usize) -> Result<Cuda> {
        Cuda::open_with(nvidia::driver()?, index)
    }

    pub(crate) fn open_with(driver: &'static Driver, index: usize) -> Result<Cuda> {
        if index >= driver.devices {
            let terms = driver.maker.terms();
            return Err(no_such_device(terms.family, index, driver.devices, terms.remedy_for_no_device));
        }
        Ok(Cuda(Arc::new(Context::retain(driver, index)?)))
    }

    pub fn info(&self) -> &Info {
        &self.0.info
    }
}

impl Device for Cuda {
    fn description(&self) -> String {
        format!("{} ({})", self.0.name, self.info().name)
    }

    fn targets(&self) -> Vec<String> {
        match self.info().level {
            GpuLevel::Cuda(capability) => targets(capability),
            level => vec![level.to_string()],
        }
    }

    fn host_memory(&self) -> u64 {
        crate::cpu::memory_limit()
    }

    fn load(&self, image: Image<'_>) -> Result<Box<dyn Executable>> {
        Ok(Box::new(executable::CudaExecutable::load(&self.0, &image)?))
    }
}

pub(crate) fn targets(capability: u32) -> Vec<String> {
    runnable(capability).map(|capability| GpuLevel::Cuda(capability).to_string()).collect()
}

/// A cubin runs on later minor versions too, except ours for 9.0, which use instructions that only 9.0 has.
fn runnable(capability: u32) -> impl Iterator<Item = u32> {
    (capability / 10 * 10..=capability).rev().filter(move |&code| code != 90 || capability == 90)
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cuda").field(&self.0.name).field(self.info()).finish()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn code_runs_only_within_its_major_version() {
        let runnable = |capability| super::runnable(capability).collect::<Vec<_>>();
        assert_eq!(runnable(86), [86, 85, 84, 83, 82, 81, 80]);
        assert_eq!(runnable(90), [90]);
        assert_eq!(runnable(91), [91]);
        assert_eq!(runnable(121), [121, 120]);
    }
}
