//! One kernel launch or library call with its parameters worked out, and the capture of a list of them as a graph.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use kernway_base::{CheckedCall, GpuGrid, TensorMap};
use kernway_device::{Buffer, Error, Result};

use super::api::{self, Dispatch, Driver};
use super::buffer::CudaBuffer;
use super::context::{Context, Owned};
use super::executable::{Kernel, Loaded, Routine};
use super::libraries::{Connections, Plan};
use super::nvidia::EncodedMap;
use super::stamps::STAMP_BYTES;
use super::tensor_map::encode;
use crate::gpu::check_limit;
use crate::gpu::fault::fault;
use crate::gpu::layout::{Call, Layout, NO_SUCH_BUFFER, Word};
use crate::gpu::library::Handle;
use crate::gpu::trial::{Side, own_launch, trust_library};

pub struct Launch {
    pub kernel: usize,
    work: Work,
}

enum Work {
    Grid(Grid),
    Library(Plan),
}

struct Grid {
    function: Handle,
    starts_early: bool,
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
    takes_stamp: bool,
    words: Vec<u64>,
    maps: Vec<EncodedMap>,
}

impl Launch {
    /// `base` is the address of the workspace.
    pub fn new(
        loaded: &Loaded,
        libraries: &mut Connections,
        layout: &Layout,
        call: &Call,
        base: u64,
        kept: &[CudaBuffer],
    ) -> Result<Launch> {
        let words = call.words.iter().map(|word| match *word {
            Word::Place(place) => Ok(base + layout.places[place].offset as u64),
            Word::Weight(weight) => Ok(loaded.weight_addresses[weight]),
            Word::Kept(index) => kept.get(index).map(CudaBuffer::address).ok_or(NO_SUCH_BUFFER),
            Word::Value(value) => Ok(value.cast_unsigned()),
        });
        let words = words.collect::<Result<Vec<_>>>()?;
        let buffers = call.words.iter().take_while(|word| !matches!(word, Word::Value(_))).count();
        let symbols: Vec<_> = words[buffers..].iter().map(|word| word.cast_signed()).collect();
        let work = match &loaded.kernels[call.kernel] {
            Routine::Kernel(kernel) => {
                Work::Grid(Grid::new(&loaded.context, kernel, (call.blocks, call.shared_bytes), words, &symbols)?)
            }
            Routine::Library { name, call } => {
                Work::Library(libraries.plan(name, call, &words[..buffers], &symbols)?)
            }
            Routine::Checked { own, checked } => {
                let mut pair = Pair { context: &loaded.context, libraries, own, checked, symbols: &symbols };
                let run = |side, operands: [&[u8]; 2], result: &mut [u8]| pair.run(side, operands, result);
                let is_trusted = trust_library(&loaded.context.name, &checked.call, &symbols, run)?;
                // A library may refuse a shape near one that it took.
                let planned = is_trusted.then(|| pair.work(Side::Library, &words[..buffers]).ok()).flatten();
                planned.map_or_else(|| pair.work(Side::Own, &words[..buffers]), Ok)?
            }
        };
        Ok(Launch { kernel: call.kernel, work })
    }

    pub fn is_library(&self) -> bool {
        matches!(self.work, Work::Library(_))
    }

    pub fn starts_early(&self) -> bool {
        matches!(self.work, Work::Grid(Grid { starts_early: true, .. }))
    }

    pub fn enqueue(&self, loaded: &Loaded, stream: Handle) -> Result<()> {
        self.enqueue_with(loaded, stream, false, 0)
    }

    /// With `may_overlap`, a kernel that starts early is let in before the one ahead of it has ended.
    fn enqueue_with(&self, loaded: &Loaded, stream: Handle, may_overlap: bool, stamp: u64) -> Result<()> {
        self.work.enqueue(loaded.kernels[self.kernel].name(), loaded.context.driver, stream, may_overlap, stamp)
    }
}

impl Work {
    fn enqueue(&self, name: &str, driver: &Driver, stream: Handle, may_overlap: bool, stamp: u64) -> Result<()> {
        let enqueued = match self {
            Work::Grid(grid) => grid.enqueue(driver, stream, may_overlap, stamp),
            Work::Library(plan) => plan(),
        };
        enqueued.map_err(|cause| Error::Refused(format!("cannot launch kernel {name:?}: {cause}")))
    }
}

/// A checked call and our own kernel for it, at fixed free dimensions.
struct Pair<'a> {
    context: &'a Arc<Context>,
    libraries: &'a mut Connections,
    own: &'a Kernel,
    checked: &'a CheckedCall,
    symbols: &'a [i64],
}

impl Pair<'_> {
    /// `buffers` are addresses.
    fn work(&mut self, side: Side, buffers: &[u64]) -> Result<Work> {
        let Pair { context, own, checked, symbols, .. } = *self;
        if side == Side::Library {
            return Ok(Work::Library(self.libraries.plan(&own.name, &checked.call, buffers, symbols)?));
        }
        let words = buffers.iter().copied().chain(symbols.iter().map(|symbol| symbol.cast_unsigned())).collect();
        Ok(Work::Grid(Grid::new(context, own, own_launch(checked, symbols)?, words, symbols)?))
    }

    /// Runs one side on buffers of its own, while the queue's stream is idle.
    fn run(&mut self, side: Side, [left, right]: [&[u8]; 2], result: &mut [u8]) -> Result<()> {
        let (context, name, stream) = (self.context, self.own.name.as_str(), self.libraries.stream());
        let buffers = [&*result, left, right].into_iter().map(|bytes| CudaBuffer::upload(context, bytes));
        let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
        let work = self.work(side, &Vec::from_iter(buffers.iter().map(CudaBuffer::address)))?;
        let enqueue = || work.enqueue(name, context.driver, stream, false, 0);
        // SAFETY: the stream is alive.
        let wait = |enqueued: Result<()>| match unsafe { (context.driver.api.cuStreamSynchronize)(stream) } {
            api::SUCCESS => enqueued,
            status => Err(fault(&context.name, &context.driver.explain(status), [name].into_iter())),
        };
        wait(enqueue())?;
        if side == Side::Library {
            // Runs replay a graph, so that is what must be right. The first call did what a capture forbids.
            let graph = record(context, stream, enqueue)?;
            buffers[0].copy_from(&CudaBuffer::upload(context, result)?)?;
            // SAFETY: the graph's buffers live until the wait is over.
            let status = unsafe { (context.driver.api.cuGraphLaunch)(graph.handle, stream) };
            wait(context.driver.check("launch a library's graph", status))?;
        }
        buffers[0].download(result)
    }
}

impl Grid {
    /// `words` are the buffers' addresses, and then `symbols`.
    fn new(
        context: &Context,
        kernel: &Kernel,
        (tasks, shared_bytes): (u32, usize),
        words: Vec<u64>,
        symbols: &[i64],
    ) -> Result<Grid> {
        check_limit(&kernel.name, shared_bytes, kernel.max_shared_bytes, "bytes of shared memory", &context.name)?;
        let buffers = words.len() - symbols.len();
        let encode = |map: &TensorMap| {
            let address = words[..buffers].get(map.buffer as usize).ok_or("it names no buffer")?;
            encode(context.driver, map, *address, symbols)
        };
        let maps = kernel.tensor_maps.iter().map(encode).collect::<Result<Vec<_>, String>>().map_err(|cause| {
            Error::Refused(format!("cannot make a tensor map for kernel {:?}: {cause}; please report it", kernel.name))
        })?;
        let [blocks, threads] = GpuGrid::extents(kernel.grid.as_ref(), tasks, kernel.threads, symbols);
        let (&Kernel { function, starts_early, takes_stamp, .. }, shared_bytes) = (kernel, shared_bytes as u32);
        Ok(Grid { function, starts_early, blocks, threads, shared_bytes, takes_stamp, words, maps })
    }

    fn enqueue(&self, driver: &Driver, stream: Handle, may_overlap: bool, stamp: u64) -> Result<(), String> {
        let words = self.words.iter().chain(self.takes_stamp.then_some(&stamp)).map(address_of);
        let parameters: Vec<_> = words.chain(self.maps.iter().map(address_of)).collect();
        let Grid { function, blocks, threads, shared_bytes, .. } = *self;
        let starts_early = may_overlap && self.starts_early;
        let dispatch =
            Dispatch { function, blocks, threads, shared_bytes, stream, parameters: &parameters, starts_early };
        // SAFETY: the kernel is trusted to take these parameters and to stay within its buffers.
        match unsafe { driver.maker.launch(&dispatch) } {
            api::SUCCESS => Ok(()),
            status => Err(driver.explain(status)),
        }
    }
}

fn address_of<T>(value: &T) -> *const c_void {
    ptr::from_ref(value).cast()
}

/// A graph of the launches, ready to launch. The stream must be idle, and its context current.
///
/// `stamps` is the address of a list in which each launch then stores the time of its start.
pub fn capture<'a>(
    loaded: &Loaded,
    stream: Handle,
    launches: impl Iterator<Item = &'a Launch> + Clone,
    stamps: Option<u64>,
) -> Result<Owned> {
    // Only a kernel of ours may be overlapped: a library's work need not even end with a kernel.
    let may_overlap = [false].into_iter().chain(launches.clone().map(|before| !before.is_library()));
    record(&loaded.context, stream, || {
        launches.zip(may_overlap).enumerate().try_for_each(|(position, (launch, may))| {
            launch.enqueue_with(loaded, stream, may, stamps.map_or(0, |first| first + (position * STAMP_BYTES) as u64))
        })
    })
}

fn record(context: &Arc<Context>, stream: Handle, enqueue: impl FnOnce() -> Result<()>) -> Result<Owned> {
    const ACTION: &str = "record a graph of kernels";
    let functions = &context.driver.api;
    // SAFETY: the stream is alive, and this thread ends the capture on every path.
    let status = unsafe { (functions.cuStreamBeginCapture_v2)(stream, api::CAPTURE_MODE_THREAD_LOCAL) };
    context.driver.check(ACTION, status)?;
    let enqueued = enqueue();
    // SAFETY: it writes one handle.
    let graph = context
        .create(ACTION, functions.cuGraphDestroy, |api, graph| unsafe { (api.cuStreamEndCapture)(stream, graph) });
    let graph = enqueued.and(graph)?;
    // SAFETY: it writes one handle, which does not depend on `graph` afterwards.
    context.create(ACTION, functions.cuGraphExecDestroy, |api, executable| unsafe {
        (api.cuGraphInstantiateWithFlags)(executable, graph.handle, 0)
    })
}
