//! Runs recordings on one CUDA stream, with copies through pinned memory.
#![allow(unsafe_code)]

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

use kernway_device::{Buffer, Error, HostBuffers, Result};

use super::api::{self, Driver};
use super::buffer::CudaBuffer;
use super::context::Owned;
use super::executable::{ALIGNMENT, Loaded};
use super::launch::{Launch, capture};
use super::libraries::Connections;
use super::stamps::Stamped;
use crate::gpu::fault::{fault, first_cause};
use crate::gpu::layout::{CHECK_BYTES, Layout, Place, Room, Rules};
use crate::gpu::own_buffer;
use crate::gpu::queue::Stream;

/// A large input leaves in pieces, so that one crosses the bus while the next is staged.
const PIECE_BYTES: usize = 1 << 20;
/// More than the host takes to enqueue a launch and an event.
const ENQUEUE_MICROSECONDS: usize = 30;

pub struct CudaStream {
    /// First, so that it goes before the stream that it uses.
    libraries: RefCell<Connections>,
    stream: Owned,
    kept: Vec<CudaBuffer>,
    driver: &'static Driver,
    loaded: Arc<Loaded>,
}

pub struct Workspace {
    device: Owned,
    /// Mirrors the start of `device`, where the inputs, checks and outputs are.
    pinned: Owned,
    pinned_bytes: usize,
}

pub struct Recording {
    launches: Vec<Launch>,
    /// None if there is nothing to launch.
    graph: Option<Owned>,
    /// Made for the first timed run.
    stamped: OnceCell<Option<Stamped>>,
}

impl Stream for CudaStream {
    type Workspace = Workspace;
    type Recording = Recording;

    fn rules(&self) -> Rules {
        Rules { alignment: ALIGNMENT, max_block_bytes: usize::MAX }
    }

    fn counts(&self) -> (usize, usize) {
        (self.loaded.kernels.len(), self.loaded.weight_addresses.len())
    }

    fn allocate(&self, room: &Room) -> Result<Workspace> {
        let context = &self.loaded.context;
        let [bytes] = room.blocks[..] else {
            return Err(Error::Limit("a run with these inputs needs more memory than can be addressed".into()));
        };
        let device = context.allocate("a run with these inputs on the GPU", bytes)?;
        let pinned_bytes = room.exchanged_bytes.max(1);
        let pinned = context.create(
            "pin host memory for the inputs and outputs",
            self.driver.api.cuMemFreeHost,
            |api, address| {
                // SAFETY: it writes one address.
                unsafe { (api.cuMemHostAlloc)(address, pinned_bytes, 0) }
            },
        )?;
        let workspace = Workspace { device, pinned, pinned_bytes };
        // SAFETY: that many bytes were allocated.
        unsafe { workspace.staging(0).write_bytes(0, pinned_bytes) };
        Ok(workspace)
    }

    fn keep(&mut self, bytes: &[usize]) -> Result<()> {
        let kept = bytes.iter().map(|&bytes| CudaBuffer::allocate(&self.loaded.context, bytes));
        let mut kept = kept.collect::<Result<Vec<_>>>()?;
        kept.iter_mut().zip(&self.kept).try_for_each(|(new, old)| new.copy_from(old))?;
        self.kept = kept;
        Ok(())
    }

    fn prepare(&self, layout: &Layout, workspace: &Workspace) -> Result<Recording> {
        let _current = self.loaded.context.enter()?;
        let (libraries, base) = (&mut *self.libraries.borrow_mut(), workspace.address(0));
        let launches =
            layout.calls.iter().map(|call| Launch::new(&self.loaded, libraries, layout, call, base, &self.kept));
        let launches = launches.collect::<Result<Vec<_>>>()?;
        // A library loads code and allocates at a call's first run, which a capture forbids. Any data will do.
        launches.iter().filter(|launch| launch.is_library()).try_for_each(|launch| self.launch_and_wait(launch))?;
        let graph = (!launches.is_empty()).then(|| capture(&self.loaded, self.stream.handle, launches.iter(), None));
        Ok(Recording { graph: graph.transpose()?, launches, stamped: OnceCell::new() })
    }

    fn run(
        &self,
        layout: &Layout,
        recording: &Recording,
        workspace: &mut Workspace,
        mut host: Option<HostBuffers<'_, '_>>,
        stepwise: bool,
    ) -> Result<()> {
        let _current = self.loaded.context.enter()?;
        let enqueued = self.enqueue(layout, recording, workspace, host.as_mut(), stepwise);
        first_cause(enqueued, self.wait(&recording.launches))?;
        host.map_or(Ok(()), |host| deliver(layout, workspace, host))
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
        let (context, api, stream) = (&self.loaded.context, &self.driver.api, self.stream.handle);
        let _current = context.enter()?;
        let [input_places, check_places, output_places] = layout.exchanged(&layout.places);
        let outputs = output_places.iter().map(|place| CudaBuffer::allocate(context, place.bytes));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let copy = |to, from, bytes| match bytes {
            0 => Ok(()),
            // SAFETY: both sides have that many bytes, and live until the wait below.
            _ => self
                .driver
                .check("copy a tensor within the GPU", unsafe { (api.cuMemcpyDtoDAsync_v2)(to, from, bytes, stream) }),
        };
        // The checks are neighbours, so one command serves them all.
        let span = check_places.first().zip(check_places.last());
        let span = span.map(|(first, last)| (first.offset, last.offset + last.bytes - first.offset));
        let enqueue = || {
            for (place, input) in input_places.iter().zip(inputs) {
                // Sessions on one GPU share its primary context, so its name is enough.
                let input = own_buffer(*input, |own: &CudaBuffer| {
                    own.bytes == place.bytes && own.context.name == context.name
                })?;
                copy(workspace.address(place.offset), input.address(), place.bytes)?;
            }
            if let Some((start, bytes)) = span {
                // SAFETY: the workspace holds the range.
                let status = unsafe { (api.cuMemsetD8Async)(workspace.address(start), 0, bytes, stream) };
                self.driver.check("clear the checks", status)?;
            }
            self.launch(recording, stepwise)?;
            for (place, output) in output_places.iter().zip(&outputs) {
                copy(output.address(), workspace.address(place.offset), place.bytes)?;
            }
            let Some((start, bytes)) = span else { return Ok(()) };
            // SAFETY: both sides hold the range, and the host leaves it alone until the wait below.
            self.driver.check("copy the checks from the GPU", unsafe {
                (api.cuMemcpyDtoHAsync_v2)(workspace.staging(start), workspace.address(start), bytes, stream)
            })
        };
        first_cause(enqueue(), self.wait(&recording.launches))?;
        deliver_checks(check_places, workspace, checks);
        Ok(outputs.into_iter().map(|output| Box::new(output) as _).collect())
    }
}

impl CudaStream {
    pub fn new(loaded: Arc<Loaded>) -> Result<CudaStream> {
        let stream = loaded.context.stream()?;
        let libraries = RefCell::new(Connections::new(loaded.context.clone(), stream.handle));
        Ok(CudaStream { libraries, stream, kept: Vec::new(), driver: loaded.context.driver, loaded })
    }

    fn enqueue(
        &self,
        layout: &Layout,
        recording: &Recording,
        workspace: &mut Workspace,
        host: Option<&mut HostBuffers<'_, '_>>,
        stepwise: bool,
    ) -> Result<()> {
        let Some(host) = host else { return self.launch(recording, stepwise) };
        self.upload(layout, workspace, host)?;
        match &mut host.times {
            Some(times) => self.time(layout, recording, times, stepwise)?,
            None => self.launch(recording, stepwise)?,
        }
        let [_, checks, outputs] = layout.exchanged(&layout.places);
        let Some(first) = checks.iter().chain(outputs).next() else { return Ok(()) };
        let (start, bytes) = (first.offset, layout.room.exchanged_bytes - first.offset);
        // SAFETY: both sides hold the exchanged bytes, and the host leaves them alone until `run` has waited.
        self.driver.check("copy the outputs from the GPU", unsafe {
            (self.driver.api.cuMemcpyDtoHAsync_v2)(
                workspace.staging(start),
                workspace.address(start),
                bytes,
                self.stream.handle,
            )
        })
    }

    /// Sends the inputs and the cleared checks. Small ones go together, as each copy costs microseconds.
    fn upload(&self, layout: &Layout, workspace: &mut Workspace, host: &mut HostBuffers<'_, '_>) -> Result<()> {
        let mut unsent = 0..0;
        let send = |workspace: &Workspace, range: &mut Range<usize>| {
            let (start, bytes) = (range.start, range.len());
            range.start = range.end;
            // SAFETY: both sides hold the range, and the host writes only past it until `run` has waited.
            self.driver.check("copy the inputs to the GPU", unsafe {
                (self.driver.api.cuMemcpyHtoDAsync_v2)(
                    workspace.address(start),
                    workspace.staging(start),
                    bytes,
                    self.stream.handle,
                )
            })
        };
        let [inputs, checks, _] = layout.exchanged(&layout.places);
        let inputs = inputs.iter().map(|place| Ok((place, place.matching(host.inputs.next())?)));
        for buffer in inputs.chain(checks.iter().map(|place| Ok::<_, Error>((place, &[0; CHECK_BYTES][..])))) {
            let (place, bytes) = buffer?;
            for (piece, offset) in bytes.chunks(PIECE_BYTES).zip((place.offset..).step_by(PIECE_BYTES)) {
                workspace.staged(offset, piece.len()).copy_from_slice(piece);
                unsent.end = offset + piece.len();
                if unsent.len() >= PIECE_BYTES {
                    send(workspace, &mut unsent)?;
                }
            }
        }
        if unsent.is_empty() { Ok(()) } else { send(workspace, &mut unsent) }
    }

    fn launch(&self, recording: &Recording, stepwise: bool) -> Result<()> {
        match &recording.graph {
            Some(graph) if !stepwise => self.launch_graph(graph),
            _ => self.launch_one_by_one(recording),
        }
    }

    fn launch_graph(&self, graph: &Owned) -> Result<()> {
        // SAFETY: the queue keeps the graph's workspace and kernels alive.
        let status = unsafe { (self.driver.api.cuGraphLaunch)(graph.handle, self.stream.handle) };
        self.driver.check("launch a graph of kernels", status)
    }

    fn launch_one_by_one(&self, recording: &Recording) -> Result<()> {
        recording.launches.iter().try_for_each(|launch| self.launch_and_wait(launch))
    }

    fn launch_and_wait(&self, launch: &Launch) -> Result<()> {
        let enqueued = launch.enqueue(&self.loaded, self.stream.handle);
        self.wait(slice::from_ref(launch)).and(enqueued)
    }

    fn time(&self, layout: &Layout, recording: &Recording, times: &mut [Duration], stepwise: bool) -> Result<()> {
        if stepwise {
            self.launch_one_by_one(recording)?;
        }
        let measured = self.time_by_stamps(recording)?.map_or_else(|| self.time_by_events(recording), Ok)?;
        for (call, measured) in layout.calls.iter().zip(measured) {
            if let Some(time) = times.get_mut(call.step) {
                *time = measured;
            }
        }
        Ok(())
    }

    fn time_by_stamps(&self, recording: &Recording) -> Result<Option<Vec<Duration>>> {
        if recording.stamped.get().is_none() {
            let stamped = Stamped::capture(&self.loaded, self.stream.handle, &recording.launches)?;
            recording.stamped.get_or_init(|| stamped);
        }
        let Some(Some(stamped)) = recording.stamped.get() else { return Ok(None) };
        self.launch_graph(&stamped.graph)?;
        self.launch(recording, false)?;
        self.wait(&recording.launches)?;
        stamped.times()
    }

    fn time_by_events(&self, recording: &Recording) -> Result<Vec<Duration>> {
        extern "C" fn pause(microseconds: usize) {
            std::thread::sleep(Duration::from_micros(microseconds as u64));
        }
        let (functions, stream) = (&self.driver.api, self.stream.handle);
        let check = |status| self.driver.check("time the kernels", status);
        let events = (0..=recording.launches.len()).map(|_| {
            // SAFETY: it writes one handle.
            self.loaded.context.create("time the kernels", functions.cuEventDestroy_v2, |api, event| unsafe {
                (api.cuEventCreate)(event, 0)
            })
        });
        let events = events.collect::<Result<Vec<_>>>()?;
        // SAFETY: the event and the stream are alive.
        let mark = |event: &Owned| check(unsafe { (functions.cuEventRecord)(event.handle, stream) });

        // The host gets a head start, or a short kernel's time would be that of enqueueing the next.
        // SAFETY: `pause` calls no CUDA function, and its argument is no pointer.
        check(unsafe { (functions.cuLaunchHostFunc)(stream, pause, events.len() * ENQUEUE_MICROSECONDS) })?;
        mark(&events[0])?;
        for (launch, end) in recording.launches.iter().zip(&events[1..]) {
            launch.enqueue(&self.loaded, stream)?;
            mark(end)?;
        }
        self.wait(&recording.launches)?;
        let between = |pair: &[Owned]| {
            let mut milliseconds = 0.0;
            // SAFETY: it writes one number, and both events have happened.
            check(unsafe { (functions.cuEventElapsedTime)(&mut milliseconds, pair[0].handle, pair[1].handle) })?;
            Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
        };
        events.windows(2).map(between).collect()
    }

    /// Waits for the stream, and lays any fault on `launched`.
    fn wait(&self, launched: &[Launch]) -> Result<()> {
        // SAFETY: the stream is alive.
        match unsafe { (self.driver.api.cuStreamSynchronize)(self.stream.handle) } {
            api::SUCCESS => Ok(()),
            status => {
                let names = launched.iter().map(|launch| self.loaded.kernels[launch.kernel].name());
                Err(fault(&self.loaded.context.name, &self.driver.explain(status), names))
            }
        }
    }
}

/// Hands over the checks and outputs that have arrived in pinned memory.
fn deliver(layout: &Layout, workspace: &mut Workspace, host: HostBuffers<'_, '_>) -> Result<()> {
    let [_, checks, outputs] = layout.exchanged(&layout.places);
    deliver_checks(checks, workspace, host.checks);
    for place in outputs {
        place.matching(host.outputs.next())?.copy_from_slice(workspace.staged(place.offset, place.bytes));
    }
    Ok(())
}

fn deliver_checks(places: &[Place], workspace: &mut Workspace, checks: &mut [[i64; 2]]) {
    for (check, &Place { offset, bytes, .. }) in checks.iter_mut().zip(places) {
        let (words, _) = workspace.staged(offset, bytes).as_chunks();
        *check = [0, 1].map(|word| i64::from_ne_bytes(words[word]));
    }
}

impl Workspace {
    fn address(&self, offset: usize) -> u64 {
        (self.device.handle.0 + offset) as u64
    }

    fn staging(&self, offset: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.pinned.handle.0 + offset)
    }

    fn staged(&mut self, offset: usize, bytes: usize) -> &mut [u8] {
        assert!(offset + bytes <= self.pinned_bytes, "a workspace fits its layouts");
        // SAFETY: the range is allocated and initialised, and no caller asks for one that a copy is still using.
        unsafe { slice::from_raw_parts_mut(self.staging(offset), bytes) }
    }
}
