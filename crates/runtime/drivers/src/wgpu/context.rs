//! An open adapter, which all programs on it share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use kernway_device::{Error, Result};
use wgpu::{Adapter, CommandBuffer, CommandEncoder, DeviceDescriptor, ErrorFilter, Features, Limits, MemoryHints};

use super::adapters;
use crate::gpu::Info;
use crate::gpu::fault::fault;
use crate::gpu::layout::Rules;

/// What kernels assume of every buffer.
const MIN_ALIGNMENT: usize = 64;
/// Kernels' offsets have 32 bits.
const MAX_BUFFER_BYTES: u64 = u32::MAX as u64;

pub struct Context {
    /// `wgpu:0` and so on.
    pub name: String,
    pub info: Info,
    pub limits: Limits,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
}

impl Context {
    pub fn shared(index: usize, adapter: &Adapter) -> Result<Arc<Context>> {
        static OPEN: Mutex<BTreeMap<usize, Arc<Context>>> = Mutex::new(BTreeMap::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(context) = open.get(&index) {
            return Ok(context.clone());
        }
        let context = Arc::new(Context::new(format!("wgpu:{index}"), adapter)?);
        Ok(open.entry(index).or_insert(context).clone())
    }

    fn new(name: String, adapter: &Adapter) -> Result<Context> {
        let (info, limits) = (adapters::info(adapter), adapter.limits());
        let unusable = |cause: &str| Error::Unavailable(format!("cannot use {name} ({}): {cause}", info.name));
        if !adapter.features().contains(Features::SHADER_INT64) {
            return Err(unusable("its shaders have no 64-bit integers; update its driver, or use it through OpenCL"));
        }
        let (device, queue) = pollster::block_on(adapter.request_device(&DeviceDescriptor {
            required_features: adapter.features() & adapters::FEATURES,
            required_limits: limits.clone(),
            memory_hints: MemoryHints::MemoryUsage,
            ..DeviceDescriptor::default()
        }))
        .map_err(|error| unusable(&error.to_string()))?;
        Ok(Context { name, info, limits, device, queue })
    }

    pub fn rules(&self) -> Rules {
        let alignment = MIN_ALIGNMENT.max(self.limits.min_storage_buffer_offset_alignment as usize);
        let most = self.limits.max_buffer_size.min(MAX_BUFFER_BYTES) as usize;
        Rules { alignment, max_block_bytes: most - most % alignment }
    }

    /// Every use of the device goes through this: wgpu reports errors on the side, and panics if none listens.
    pub fn attempt<T>(&self, action: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let scopes = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = scopes.map(|filter| self.device.push_error_scope(filter));
        let result = work();
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        match errors.first() {
            None => result,
            Some(wgpu::Error::OutOfMemory { .. }) => {
                Err(Error::Limit(format!("cannot {action}: {} is out of memory", self.name)))
            }
            Some(error) => Err(Error::Refused(format!("cannot {action} on {}; please report it:\n{error}", self.name))),
        }
    }

    pub fn encode(&self, commands: impl FnOnce(&mut CommandEncoder)) -> CommandBuffer {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        commands(&mut encoder);
        encoder.finish()
    }

    pub fn submit(&self, commands: impl FnOnce(&mut CommandEncoder)) {
        self.queue.submit([self.encode(commands)]);
    }

    /// Waits for all that was submitted, and lays any fault on `launched`.
    pub fn wait<'a>(&self, launched: impl Iterator<Item = &'a str>) -> Result<()> {
        // `wgpu::Device::poll` panics when the device is lost.
        let device = self.device.as_core().ok_or(Error::Misuse("a wgpu device is not a native one"))?;
        let ended = device.poll(wgpu::wgt::PollType::wait_indefinitely());
        ended.map(drop).map_err(|error| fault(&self.name, &error.to_string(), launched))
    }
}
