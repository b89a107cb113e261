//! Vulkan and Metal devices, through wgpu. Kernels arrive as WGSL, and are built when they are first launched.

mod adapters;
mod bindings;
mod buffer;
mod context;
mod executable;
mod hardware;
mod library;
#[cfg_attr(not(target_vendor = "apple"), path = "mps_absent.rs")]
mod mps;
mod shader;
mod steps;
mod stream;

use std::path::Path;
use std::sync::Arc;

use context::Context;
use kernway_device::{Device, DeviceId, Executable, Image, Result};
use shader::Abilities;

use crate::gpu::Info;

/// In the order of their numbers. It fails, with what to install, if there is none.
pub fn list() -> Result<Vec<Info>> {
    Ok(adapters::all()?.iter().map(adapters::info).collect())
}

pub fn describe(id: DeviceId) -> Result<Info> {
    Ok(adapters::info(adapters::find(id)?.1))
}

pub fn open(id: DeviceId) -> Result<Box<dyn Device>> {
    match std::env::var("KERNWAY_WGPU_EXTENSIONS").as_deref() {
        Ok("off") => open_without_extensions(id),
        Ok("metal") => Wgpu::open(id, Abilities::at_most_metals),
        _ => Wgpu::open(id, |own| own),
    }
}

/// As if the adapter had no subgroups, `f16` or `f64`, so that what stands in for them can be tested on any.
pub fn open_without_extensions(id: DeviceId) -> Result<Box<dyn Device>> {
    Wgpu::open(id, |Abilities { is_processor, cuts_loops, .. }| Abilities {
        is_processor,
        cuts_loops,
        ..Abilities::default()
    })
}

pub fn find_mps() -> Result<&'static Path> {
    mps::find()
}

struct Wgpu {
    id: DeviceId,
    context: Arc<Context>,
    abilities: Abilities,
}

impl Wgpu {
    fn open(id: DeviceId, used: impl FnOnce(Abilities) -> Abilities) -> Result<Box<dyn Device>> {
        let (index, adapter) = adapters::find(id)?;
        Ok(Box::new(Wgpu {
            id,
            context: Context::shared(index, adapter)?,
            abilities: used(adapters::abilities(adapter)),
        }))
    }
}

impl Device for Wgpu {
    fn description(&self) -> String {
        format!("{} ({})", self.id, self.context.info.name)
    }

    fn targets(&self) -> Vec<String> {
        vec![self.context.info.level.to_string()]
    }

    fn host_memory(&self) -> u64 {
        crate::cpu::memory_limit()
    }

    fn load(&self, image: Image<'_>) -> Result<Box<dyn Executable>> {
        Ok(Box::new(executable::WgpuExecutable::load(&self.context, self.abilities, &image)?))
    }
}
