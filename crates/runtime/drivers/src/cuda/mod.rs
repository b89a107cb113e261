//! NVIDIA GPUs, through the driver alone. Each recorded schedule is one CUDA graph.

mod api;
mod context;

use std::fmt;
use std::sync::Arc;

use api::Driver;
use context::Context;
use kernway_device::Result;

pub use crate::gpu::Info;
use crate::gpu::no_such_device;

/// The devices, in the order of their numbers. It fails if there is no working driver.
pub fn list() -> Result<Vec<Info>> {
    let driver = Driver::get()?;
    (0..driver.devices).map(|index| Ok(context::query(driver, index)?.1)).collect()
}

#[derive(Clone)]
pub struct Cuda(Arc<Context>);

impl Cuda {
    pub fn open(index: usize) -> Result<Cuda> {
        let driver = Driver::get()?;
        if index >= driver.devices {
            return Err(no_such_device("cuda", index, driver.devices, "check `nvidia-smi` and CUDA_VISIBLE_DEVICES"));
        }
        Ok(Cuda(Arc::new(Context::retain(driver, index)?)))
    }

    pub fn info(&self) -> &Info {
        &self.0.info
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cuda").field(&self.0.index).field(self.info()).finish()
    }
}
