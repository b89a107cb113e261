//! One kernel launch or library call with its parameters worked out, and the capture of a list of them as a graph.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use kernway_base::{GpuGrid, TensorMap};
use kernway_device::{Error, Result};

use super::api::{self, Driver, EncodedMap, LaunchAttribute, LaunchConfig};
use super::buffer::CudaBuffer;
use super::context::{Context, Owned};
use super::executable::{Kernel, Loaded, Routine};
use super::libraries::{Connections, Plan};
use super::stamps::STAMP_BYTES;
use super::tensor_map::encode;
use crate::gpu::check_limit;
use crate::gpu::layout::{Call, Layout, NO_SUCH_BUFFER, Word};
use crate::gpu::library::Handle;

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
            Routine::Kernel(kernel) => Work::Grid(Grid::new(&loaded.context, kernel, call, words, &symbols)?),
            Routine::Library { name, call } => {
                Work::Library(libraries.plan(name, call, &words[..buffers], &symbols)?)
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
        let enqueued = match &self.work {
            Work::Grid(grid) => grid.enqueue(loaded.context.driver, stream, may_overlap, stamp),
            Work::Library(plan) => plan(),
        };
        let name = loaded.kernels[self.kernel].name();
        enqueued.map_err(|cause| Error::Refused(format!("cannot launch kernel {name:?}: {cause}")))
    }
}

impl Grid {
    /// `words` are the buffers' addresses, and then `symbols`.
    fn new(context: &Context, kernel: &Kernel, call: &Call, words: Vec<u64>, symbols: &[i64]) -> Result<Grid> {
        check_limit(&kernel.name, call.shared_bytes, kernel.max_shared_bytes, "bytes of shared memory", &context.name)?;
        let buffers = words.len() - symbols.len();
        let encode = |map: &TensorMap| {
            let address = words[..buffers].get(map.buffer as usize).ok_or("it names no buffer")?;
            encode(context.driver, map, *address, symbols)
        };
        let maps = kernel.tensor_maps.iter().map(encode).collect::<Result<Vec<_>, String>>().map_err(|cause| {
            Error::Refused(format!("cannot make a tensor map for kernel {:?}: {cause}; please report it", kernel.name))
        })?;
        let [blocks, threads] = GpuGrid::extents(kernel.grid.as_ref(), call.blocks, kernel.threads, symbols);
        let (&Kernel { function, starts_early, takes_stamp, .. }, shared_bytes) = (kernel, call.shared_bytes as u32);
        Ok(Grid { function, starts_early, blocks, threads, shared_bytes, takes_stamp, words, maps })
    }

    fn enqueue(&self, driver: &Driver, stream: Handle, may_overlap: bool, stamp: u64) -> Result<(), String> {
        let mut early =
            LaunchAttribute { id: api::LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION, padding: 0, value: [0; 16] };
        early.value[0] = 1;
        let config = LaunchConfig {
            grid: self.blocks,
            block: self.threads,
            shared_bytes: self.shared_bytes,
            stream,
            attributes: &early,
            attribute_count: (may_overlap && self.starts_early).into(),
        };
        let words = self.words.iter().chain(self.takes_stamp.then_some(&stamp)).map(address_of);
        let parameters: Vec<_> = words.chain(self.maps.iter().map(address_of)).collect();
        // SAFETY: the kernel is trusted to take these parameters and to stay within its buffers. The driver copies the
        // values before it returns.
        match unsafe { (driver.api.cuLaunchKernelEx)(&config, self.function, parameters.as_ptr(), ptr::null()) } {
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
    const ACTION: &str = "record a CUDA graph";
    let (context, functions) = (&loaded.context, &loaded.context.driver.api);
    // SAFETY: the stream is alive, and this thread ends the capture on every path.
    let status = unsafe { (functions.cuStreamBeginCapture_v2)(stream, api::CAPTURE_MODE_THREAD_LOCAL) };
    context.driver.check(ACTION, status)?;
    // Only a kernel of ours may be overlapped: a library's work need not even end with a kernel.
    let may_overlap = [false].into_iter().chain(launches.clone().map(|before| !before.is_library()));
    let enqueued = launches.zip(may_overlap).enumerate().try_for_each(|(position, (launch, may))| {
        launch.enqueue_with(loaded, stream, may, stamps.map_or(0, |first| first + (position * STAMP_BYTES) as u64))
    });
    // SAFETY: it writes one handle.
    let graph = context
        .create(ACTION, functions.cuGraphDestroy, |api, graph| unsafe { (api.cuStreamEndCapture)(stream, graph) });
    let graph = enqueued.and(graph)?;
    // SAFETY: it writes one handle, which does not depend on `graph` afterwards.
    context.create(ACTION, functions.cuGraphExecDestroy, |api, executable| unsafe {
        (api.cuGraphInstantiateWithFlags)(executable, graph.handle, 0)
    })
}
