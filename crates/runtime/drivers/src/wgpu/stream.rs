//! Runs recordings on the adapter's one queue.

use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernway_device::{Buffer, Error, HostBuffers, Result};
use wgpu::{BufferUsages, CommandBuffer, Features, QuerySetDescriptor, QueryType};

use super::buffer::{Region, Staging, WgpuBuffer, create};
use super::executable::Loaded;
use super::library::{self, Choice};
use super::steps::{self, Launch, Step};
use crate::gpu::layout::{Call, Layout, NO_SUCH_BUFFER, Place, Room, Rules, Word};
use crate::gpu::own_buffer;
use crate::gpu::queue::Stream;

pub struct WgpuStream {
    kept: Vec<Region>,
    /// Where a kernel says that its loops were cut.
    report: Region,
    loaded: Arc<Loaded>,
}

pub struct Workspace {
    blocks: Vec<Region>,
    staging: Staging,
    /// wgpu runs commands only once. So while the device works, those of the same recording are encoded again.
    ahead: Option<(Recording, Vec<CommandBuffer>)>,
}

/// A step for each of the layout's calls.
type Recording = Arc<[Step]>;

impl Stream for WgpuStream {
    type Workspace = Workspace;
    type Recording = Recording;

    fn rules(&self) -> Rules {
        self.loaded.context.rules()
    }

    fn counts(&self) -> (usize, usize) {
        (self.loaded.kernels.len(), self.loaded.weights.len())
    }

    fn allocate(&self, room: &Room) -> Result<Workspace> {
        let context = &self.loaded.context;
        let needed = room.blocks.iter().fold(0u64, |sum, bytes| sum.saturating_add(*bytes as u64));
        let weight_bytes = self.loaded.weights.iter().map(|weight| weight.bytes as u64).sum();
        let available = context.info.memory_bytes.saturating_sub(weight_bytes);
        if needed > available {
            return Err(Error::OutOfMemory { what: "a run with these inputs on the device", needed, available });
        }
        Ok(Workspace { blocks: self.cleared(&room.blocks)?, staging: Staging::default(), ahead: None })
    }

    fn keep(&mut self, bytes: &[usize]) -> Result<()> {
        let (context, kept) = (&self.loaded.context, self.cleared(bytes)?);
        context.attempt("grow a cache", || {
            context.submit(|encoder| self.kept.iter().zip(&kept).for_each(|(old, new)| old.copy_to(encoder, new)));
            self.wait(&[])
        })?;
        self.kept = kept;
        Ok(())
    }

    fn prepare(&self, layout: &Layout, workspace: &Workspace) -> Result<Recording> {
        self.loaded.context.attempt("prepare a run", || {
            let (mut products, mut launches) = (Vec::new(), Vec::new());
            for (position, call) in layout.calls.iter().enumerate() {
                match library::choose(&self.loaded, self.launch(call, layout, workspace)?, &self.report)? {
                    Choice::Library(step) => products.push((position, step)),
                    Choice::Own(launch) => launches.push(launch),
                }
            }
            let mut steps = steps::dispatches(&self.loaded, &launches, &self.report)?;
            products.into_iter().for_each(|(position, step)| steps.insert(position, step));
            Ok(steps.into())
        })
    }

    fn run(
        &self,
        layout: &Layout,
        recording: &Recording,
        workspace: &mut Workspace,
        host: Option<HostBuffers<'_, '_>>,
        stepwise: bool,
    ) -> Result<()> {
        self.loaded.context.attempt("run the model", || {
            let Some(HostBuffers { inputs, outputs, checks, times }) = host else {
                self.start(layout, recording, workspace, None, stepwise)?;
                return self.finish(layout, recording, workspace, &mut [], None);
            };
            for place in layout.exchanged(&layout.places)[0] {
                workspace.region(place).write(&self.loaded.context, place.matching(inputs.next())?)?;
            }
            self.start(layout, recording, workspace, times, stepwise)?;
            self.finish(layout, recording, workspace, checks, Some(outputs))
        })
    }

    fn run_on_device(
        &self,
        layout: &Layout,
        recording: &Recording,
        workspace: &mut Workspace,
        inputs: &[&dyn Buffer],
        checks: &mut [[i64; 2]],
        stepwise: bool,
    ) -> Result<Vec<Box<dyn Buffer>>> {
        let (context, [input_places, _, output_places]) = (&self.loaded.context, layout.exchanged(&layout.places));
        let inputs = input_places.iter().zip(inputs).map(|(place, input)| {
            own_buffer(*input, |own: &WgpuBuffer| own.region.bytes == place.bytes && Arc::ptr_eq(&own.context, context))
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        context.attempt("run the model", || {
            let outputs = output_places.iter().map(|place| Region::allocate(context, place.bytes));
            let outputs = outputs.collect::<Result<Vec<_>>>()?;
            context.submit(|encoder| {
                (inputs.iter().zip(input_places))
                    .for_each(|(from, to)| from.region.copy_to(encoder, &workspace.region(to)))
            });
            self.start(layout, recording, workspace, None, stepwise)?;
            context.submit(|encoder| {
                output_places.iter().zip(&outputs).for_each(|(from, to)| workspace.region(from).copy_to(encoder, to))
            });
            self.finish(layout, recording, workspace, checks, None)?;
            Ok(outputs
                .into_iter()
                .map(|region| Box::new(WgpuBuffer { region, context: context.clone() }) as _)
                .collect())
        })
    }
}

impl Workspace {
    fn region(&self, place: &Place) -> Region {
        self.blocks[place.block].part(place.offset, place.bytes)
    }
}

impl WgpuStream {
    pub fn new(loaded: Arc<Loaded>) -> Result<WgpuStream> {
        let report = loaded.context.attempt("open a queue", || Region::allocate(&loaded.context, size_of::<u32>()))?;
        Ok(WgpuStream { kept: Vec::new(), report, loaded })
    }

    /// Left alone, wgpu clears memory at the first use that it sees, which may come after a library has written there.
    fn cleared(&self, sizes: &[usize]) -> Result<Vec<Region>> {
        let context = &self.loaded.context;
        context.attempt("allocate a run's memory", || {
            let blocks = sizes.iter().map(|&bytes| Region::allocate(context, bytes)).collect::<Result<Vec<_>>>()?;
            context.submit(|encoder| blocks.iter().for_each(|block| encoder.clear_buffer(&block.memory, 0, None)));
            Ok(blocks)
        })
    }

    fn launch(&self, call: &Call, layout: &Layout, workspace: &Workspace) -> Result<Launch> {
        let (mut regions, mut symbols) = (Vec::new(), Vec::new());
        for word in &call.words {
            match *word {
                Word::Place(place) => regions.push(workspace.region(&layout.places[place])),
                Word::Weight(weight) => regions.push(self.loaded.weights[weight].clone()),
                Word::Kept(index) => regions.push(self.kept.get(index).ok_or(NO_SUCH_BUFFER)?.clone()),
                Word::Value(value) => symbols.push(value),
            }
        }
        Ok(Launch { kernel: call.kernel, regions, symbols, tasks: call.blocks, scratch_bytes: call.shared_bytes })
    }

    /// The commands that clear what kernels report in, and then those of `steps`.
    fn encode(&self, layout: &Layout, workspace: &Workspace, steps: &[Step]) -> Vec<CommandBuffer> {
        let context = &self.loaded.context;
        let reports = self.reports(layout, workspace);
        let clearing = (!reports.is_empty())
            .then(|| context.encode(|encoder| reports.iter().for_each(|report| report.clear(encoder))));
        clearing.into_iter().chain(steps::encode(context, steps, None)).collect()
    }

    /// The stream's own, if it is used, and then the checks.
    fn reports(&self, layout: &Layout, workspace: &Workspace) -> Vec<Region> {
        let checks = layout.exchanged(&layout.places)[1].iter().map(|place| workspace.region(place));
        self.loaded.abilities.cuts_loops.then(|| self.report.clone()).into_iter().chain(checks).collect()
    }

    fn start(
        &self,
        layout: &Layout,
        recording: &Recording,
        workspace: &mut Workspace,
        mut times: Option<&mut [Duration]>,
        stepwise: bool,
    ) -> Result<()> {
        let context = &self.loaded.context;
        if !stepwise && times.is_none() {
            let ahead = workspace.ahead.take().filter(|(of, _)| Arc::ptr_eq(of, recording));
            context
                .queue
                .submit(ahead.map_or_else(|| self.encode(layout, workspace, recording), |(_, commands)| commands));
            return Ok(());
        }
        context.queue.submit(self.encode(layout, workspace, &[]));
        for (call, step) in layout.calls.iter().zip(recording.iter()) {
            match times.as_mut().and_then(|times| times.get_mut(call.step)) {
                Some(time) => *time = self.time(call, step, &mut workspace.staging)?,
                None => self.run_alone(call, step)?,
            }
        }
        Ok(())
    }

    /// Waits, and copies to the host the checks that it has room for, and any outputs.
    fn finish(
        &self,
        layout: &Layout,
        recording: &Recording,
        workspace: &mut Workspace,
        checks: &mut [[i64; 2]],
        mut outputs: Option<&mut dyn Iterator<Item = &mut [u8]>>,
    ) -> Result<()> {
        let (context, output_places) = (&self.loaded.context, layout.exchanged(&layout.places)[2]);
        let mut regions = self.reports(layout, workspace);
        let (first_check, first_output) = (regions.len() - layout.checks, regions.len());
        regions.extend(output_places.iter().filter(|_| outputs.is_some()).map(|place| workspace.region(place)));
        let (mut staging, mut ahead) = (std::mem::take(&mut workspace.staging), None);
        let wait = || {
            ahead = Some((recording.clone(), self.encode(layout, workspace, recording)));
            self.wait(&layout.calls)
        };
        staging.download(context, &regions, wait, |position, bytes| {
            if position < first_check {
                return self.check_loops(bytes);
            } else if let (Some(output), Some(outputs)) = (position.checked_sub(first_output), &mut outputs) {
                output_places[output].matching(outputs.next())?.copy_from_slice(bytes);
            } else if let Some(check) = checks.get_mut(position - first_check) {
                *check = pair(bytes).map(u64::cast_signed);
            }
            Ok(())
        })?;
        (workspace.staging, workspace.ahead) = (staging, ahead);
        Ok(())
    }

    fn check_loops(&self, report: &[u8]) -> Result<()> {
        let mark = report.first_chunk().map_or(0, |word| u32::from_le_bytes(*word) as usize);
        let Some(kernel) = mark.checked_sub(1).and_then(|kernel| self.loaded.kernels.get(kernel)) else {
            return Ok(());
        };
        Err(Error::Limit(format!(
            "kernel {:?} loops more than 65,535 times in one thread, which llvmpipe, the driver of {}, cuts short",
            kernel.name, self.loaded.context.name
        )))
    }

    fn run_alone(&self, call: &Call, step: &Step) -> Result<()> {
        self.loaded.context.queue.submit(steps::encode(&self.loaded.context, slice::from_ref(step), None));
        self.wait(slice::from_ref(call))
    }

    /// By the device's clock if it can be read, and otherwise by the host's.
    fn time(&self, call: &Call, step: &Step, staging: &mut Staging) -> Result<Duration> {
        let context = &self.loaded.context;
        if !context.device.features().contains(Features::TIMESTAMP_QUERY) || matches!(step, Step::Product(_)) {
            self.wait(&[])?;
            let start = Instant::now();
            return self.run_alone(call, step).map(|()| start.elapsed());
        }
        let clock =
            context.device.create_query_set(&QuerySetDescriptor { label: None, ty: QueryType::Timestamp, count: 2 });
        let bytes = size_of::<[u64; 2]>();
        let memory = create(context, bytes, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC);
        context.queue.submit(steps::encode(context, slice::from_ref(step), Some(&clock)));
        self.wait(slice::from_ref(call))?;
        context.submit(|encoder| encoder.resolve_query_set(&clock, 0..2, &memory, 0));
        let mut ticks = 0;
        staging.download(
            context,
            &[Region { memory, offset: 0, bytes, is_constant: false }],
            || Ok(()),
            |_, bytes| {
                let [start, end] = pair(bytes);
                ticks = end.saturating_sub(start);
                Ok(())
            },
        )?;
        Ok(Duration::from_nanos((ticks as f64 * f64::from(context.queue.get_timestamp_period())) as u64))
    }

    fn wait(&self, launched: &[Call]) -> Result<()> {
        self.loaded.context.wait(launched.iter().map(|call| self.loaded.kernels[call.kernel].name.as_str()))
    }
}

fn pair(bytes: &[u8]) -> [u64; 2] {
    [0, 1].map(|position| u64::from_le_bytes(bytes.as_chunks().0[position]))
}
