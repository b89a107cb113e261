//! Reads a program's kernels, uploads its weights, and builds pipelines as launches ask for them.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use kernway_base::CheckedCall;
use kernway_device::{Buffer, EntryPoint, Error, Executable, Image, Memory, Queue, Result, SharedBytes};
use wgpu::{BindGroupLayout, BindingType, BufferBindingType, ComputePipeline, ShaderRuntimeChecks, ShaderSource};

use super::buffer::{Region, WgpuBuffer, flush};
use super::context::Context;
use super::mps;
use super::shader::{Abilities, Interface, Shader};
use super::stream::WgpuStream;
use crate::gpu::queue::GpuQueue;
use crate::gpu::{bytes_of, check_limit, checked_call, decode};

/// Weights share allocations of about this size, so that a kernel which reads very many can share bindings.
const WEIGHT_BLOCK_BYTES: usize = 64 << 20;

pub struct WgpuExecutable(Arc<Loaded>);

pub struct Loaded {
    pub kernels: Vec<Kernel>,
    pub weights: Vec<Region>,
    pub abilities: Abilities,
    pub context: Arc<Context>,
    pipelines: Mutex<HashMap<Variant, Pipeline>>,
}

pub struct Kernel {
    pub name: String,
    pub shader: Shader,
    /// The library's call, if the shader only stands by for that.
    pub library: Option<Box<CheckedCall>>,
}

/// A kernel's position, and how it is launched.
pub type Variant = (usize, Interface);
pub type Pipeline = (ComputePipeline, BindGroupLayout);

impl WgpuExecutable {
    pub fn load(context: &Arc<Context>, abilities: Abilities, image: &Image<'_>) -> Result<WgpuExecutable> {
        let needed = image.weights.iter().map(|weight| bytes_of(weight).len() as u64).sum();
        if needed > context.info.memory_bytes {
            let (what, available) = ("loading the weights onto the device", context.info.memory_bytes);
            return Err(Error::OutOfMemory { what, needed, available });
        }
        let kernels =
            image.kernels.iter().map(|entry| read_kernel(context, image.code, entry)).collect::<Result<_>>()?;
        let weights = context.attempt("load the weights", || upload(context, &image.weights))?;
        let (context, pipelines) = (context.clone(), Mutex::default());
        Ok(WgpuExecutable(Arc::new(Loaded { kernels, weights, abilities, context, pipelines })))
    }
}

impl Executable for WgpuExecutable {
    fn open_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(GpuQueue::new(WgpuStream::new(self.0.clone())?)))
    }

    fn memory(&self) -> Option<&dyn Memory> {
        Some(self)
    }
}

impl Memory for WgpuExecutable {
    fn name(&self) -> &str {
        &self.0.context.name
    }

    fn upload(&self, bytes: &[u8]) -> Result<Box<dyn Buffer>> {
        Ok(Box::new(WgpuBuffer::upload(&self.0.context, bytes)?))
    }
}

fn read_kernel(context: &Context, code: &[u8], entry: &EntryPoint<'_>) -> Result<Kernel> {
    let library = checked_call(code, entry);
    if library.is_some() {
        mps::find()?;
    }
    let (kernel, _) = decode(code, entry)?;
    check_limit(entry.name, kernel.threads as usize, context.info.max_threads as usize, "threads", &context.name)?;
    let shader = Shader::new(String::from_utf8_lossy(&kernel.image).into(), kernel.threads);
    Ok(Kernel { name: entry.name.into(), shader, library })
}

/// A shader is whole only here, so `--emit` cannot print it.
fn save_if_asked(source: &str) -> Result<()> {
    let Some(folder) = std::env::var_os("KERNWAY_WGPU_SHADERS").filter(|folder| !folder.is_empty()) else {
        return Ok(());
    };
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(source);
    let path = Path::new(&folder).join(format!("{hash:016x}.wgsl"));
    fs::create_dir_all(&folder).and_then(|()| fs::write(&path, source)).map_err(|error| {
        Error::Unavailable(format!("cannot write {}: {error}; check KERNWAY_WGPU_SHADERS", path.display()))
    })
}

fn upload(context: &Context, weights: &[SharedBytes]) -> Result<Vec<Region>> {
    let room = |weight: &SharedBytes| bytes_of(weight).len().max(1).next_multiple_of(context.rules().alignment);
    let (mut regions, mut rest) = (Vec::new(), weights);
    while let [first, others @ ..] = rest {
        let mut total = room(first);
        let fits = |weight: &&SharedBytes| {
            total += room(weight);
            total <= WEIGHT_BLOCK_BYTES
        };
        let together;
        (together, rest) = rest.split_at(1 + others.iter().take_while(fits).count());
        let block = Region { is_constant: true, ..Region::allocate(context, together.iter().map(room).sum())? };
        let mut offset = 0;
        for weight in together {
            let region = block.part(offset, bytes_of(weight).len());
            region.write(context, bytes_of(weight))?;
            regions.push(region);
            offset += room(weight);
        }
        flush(context)?;
    }
    Ok(regions)
}

impl Loaded {
    /// One for each variant. Those that are new are built in parallel, since that takes most of a first run.
    pub fn pipelines(&self, variants: &[Variant]) -> Result<Vec<Pipeline>> {
        let mut built = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        let mut missing = Vec::new();
        for variant in variants {
            if !built.contains_key(variant) && !missing.contains(&variant) {
                missing.push(variant);
            }
        }
        let (helpers, waiting) = (missing.len().min(crate::cpu::default_threads()), Mutex::new(missing.into_iter()));
        let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || std::iter::from_fn(next).map(|variant| Ok((variant.clone(), self.build(variant)?))).collect();
        let shares: Vec<Result<Vec<_>>> = std::thread::scope(|scope| {
            let threads = (1..helpers).filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok());
            let (threads, own) = (Vec::from_iter(threads), work());
            let joined = threads.into_iter().map(|thread| thread.join().unwrap_or(Err(Error::Misuse("wgpu panicked"))));
            joined.chain([own]).collect()
        });
        for share in shares {
            built.extend(share?);
        }
        Ok(variants.iter().map(|variant| built[variant].clone()).collect())
    }

    fn build(&self, (kernel, interface): &Variant) -> Result<Pipeline> {
        let (Kernel { name, shader, .. }, device) = (&self.kernels[*kernel], &self.context.device);
        let storage = |read_only| BufferBindingType::Storage { read_only };
        let types = interface.is_constant.iter().copied().map(storage).chain([BufferBindingType::Uniform]);
        let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries =
            Vec::from_iter((0..).zip(types.chain(self.abilities.cuts_loops.then_some(storage(false)))).map(entry));
        let source = shader.complete(&self.abilities, interface);
        save_if_asked(&source)?;
        let source = ShaderSource::Wgsl(source.into());
        self.context.attempt(&format!("build kernel {name:?}"), || {
            let group =
                device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
            let layout = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&group)], ..Default::default() };
            let module = wgpu::ShaderModuleDescriptor { label: None, source };
            // SAFETY: a module's code is trusted, as any program is, to end and to stay within its buffers.
            let module = unsafe { device.create_shader_module_trusted(module, ShaderRuntimeChecks::unchecked()) };
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&device.create_pipeline_layout(&layout)),
                module: &module,
                entry_point: Some("main"),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            });
            Ok((pipeline, group))
        })
    }
}
