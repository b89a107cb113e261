//! Launches with their pipelines built and their buffers bound, and the commands that run them.

use kernway_device::{Error, Result};
use wgpu::{
    BindGroup, BindingResource, BufferBinding, BufferSize, BufferUsages, CommandBuffer, ComputePipeline, QuerySet,
};

use super::buffer::{Region, create};
use super::context::Context;
use super::executable::{Loaded, Variant};
use super::shader::{ARGUMENT_WORDS, Interface};
use super::{bindings, mps};
use crate::gpu::check_limit;
use crate::gpu::layout::NO_SUCH_BUFFER;

#[derive(Clone)]
pub struct Launch {
    pub kernel: usize,
    pub regions: Vec<Region>,
    pub symbols: Vec<i64>,
    pub tasks: u32,
    pub scratch_bytes: usize,
}

pub enum Step {
    Dispatch { pipeline: ComputePipeline, group: BindGroup, grid: [u32; 2] },
    Product(mps::Product),
}

/// A step for each launch. A kernel whose loops were cut leaves one more than its position in `report`.
pub fn dispatches(loaded: &Loaded, launches: &[Launch], report: &Region) -> Result<Vec<Step>> {
    let context = &loaded.context;
    let bound = launches.iter().map(|launch| bind(loaded, launch)).collect::<Result<Vec<_>>>()?;
    let (variants, storage): (Vec<_>, Vec<_>) = bound.into_iter().unzip();
    let pipelines = loaded.pipelines(&variants)?;

    let symbols = launches.iter().map(|launch| launch.symbols.len()).max().unwrap_or(0);
    let size = size_of::<[u32; ARGUMENT_WORDS]>() + symbols * size_of::<i64>();
    let size = size.next_multiple_of(context.limits.min_uniform_buffer_offset_alignment as usize);
    let mut bytes = Vec::new();
    for launch in launches {
        let words: [u32; ARGUMENT_WORDS] = [launch.tasks, launch.kernel as u32 + 1];
        bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        bytes.extend(launch.symbols.iter().flat_map(|symbol| symbol.to_le_bytes()));
        bytes.resize(bytes.len().next_multiple_of(size), 0);
    }
    let memory = create(context, bytes.len(), BufferUsages::UNIFORM | BufferUsages::COPY_DST);
    let arguments = Region { memory, offset: 0, bytes: bytes.len(), is_constant: true };
    arguments.write(context, &bytes)?;

    let step = |(position, ((pipeline, layout), storage)): (usize, (_, Vec<Region>))| {
        let own = arguments.part(position * size, size);
        let regions = storage.iter().chain([&own]).chain(loaded.abilities.cuts_loops.then_some(report));
        let entries = Vec::from_iter((0..).zip(regions).map(|(binding, region)| {
            let (buffer, offset, size) = (&region.memory, region.offset as u64, BufferSize::new(region.bytes as u64));
            wgpu::BindGroupEntry { binding, resource: BindingResource::Buffer(BufferBinding { buffer, offset, size }) }
        }));
        let group = context.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &layout,
            entries: &entries,
        });
        let tasks = launches[position].tasks;
        let rows = tasks.div_ceil(context.limits.max_compute_workgroups_per_dimension).max(1);
        Step::Dispatch { pipeline, group, grid: [tasks.div_ceil(rows), rows] }
    };
    Ok(pipelines.into_iter().zip(storage).enumerate().map(step).collect())
}

/// Refuses what is past the adapter's limits.
fn bind(loaded: &Loaded, launch: &Launch) -> Result<(Variant, Vec<Region>)> {
    let (kernel, Context { name: device, limits, .. }) = (&loaded.kernels[launch.kernel], &*loaded.context);
    let shared_bytes = launch.scratch_bytes + kernel.shader.relay_bytes(&loaded.abilities);
    let most_shared_bytes = limits.max_compute_workgroup_storage_size as usize;
    check_limit(&kernel.name, shared_bytes, most_shared_bytes, "bytes of shared memory", device)?;

    let regions = kernel.shader.buffers().map(|position| launch.regions.get(position).ok_or(NO_SUCH_BUFFER));
    let span = 1 << limits.max_storage_buffer_binding_size.ilog2();
    // Metal counts the arguments among the same buffers.
    let most = limits.max_buffers_and_acceleration_structures_per_shader_stage.saturating_sub(1);
    let most =
        (limits.max_storage_buffers_per_shader_stage.min(most) - u32::from(loaded.abilities.cuts_loops)) as usize;
    let (storage, reaches) = bindings::deal(&regions.collect::<Result<Vec<_>>>()?, span, most);
    if storage.len() > most {
        let (name, needed, span) = (&kernel.name, storage.len(), span >> 20);
        return Err(Error::Limit(format!(
            "kernel {name:?} needs {needed} bindings of {span} MiB, but {device} has {most}"
        )));
    }
    let is_constant = storage.iter().map(|region| region.is_constant).collect();
    let interface =
        Interface { reaches, is_constant, span, scratch_bytes: launch.scratch_bytes, symbols: launch.symbols.len() };
    Ok(((launch.kernel, interface), storage))
}

/// With a `clock`, its two queries take the times before and after a run of dispatches.
pub fn encode(context: &Context, steps: &[Step], clock: Option<&QuerySet>) -> Vec<CommandBuffer> {
    let runs = steps.chunk_by(|a, b| matches!((a, b), (Step::Dispatch { .. }, Step::Dispatch { .. })));
    let encode_run = |run: &[Step], encoder: &mut wgpu::CommandEncoder| {
        // wgpu lets an encoder take either its own commands or Metal's.
        if let [Step::Product(product)] = run {
            return product.encode(encoder);
        }
        let timestamp_writes = clock.map(|query_set| wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: Some(1),
        });
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        for step in run {
            if let Step::Dispatch { pipeline, group, grid: [columns, rows] } = step {
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, group, &[]);
                pass.dispatch_workgroups(*columns, *rows, 1);
            }
        }
    };
    runs.map(|run| context.encode(|encoder| encode_run(run, encoder))).collect()
}
