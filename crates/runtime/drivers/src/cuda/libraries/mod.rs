//! Steps that NVIDIA's or AMD's libraries carry out. All that a call needs is made as it is recorded, so that it can be
//! captured into the same graph as our kernels.

pub(crate) mod cublas;
pub(crate) mod cudnn;
pub(crate) mod site;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;
use std::sync::Arc;

use kernway_base::{Library, LibraryCall};
use kernway_device::{Error, Result};

use super::context::{Context, Owned};
use crate::gpu::library::Handle;
use crate::hip::{miopen, rocblas};
use site::Site;

/// Enqueues one call on its queue's stream. It owns what the call needs, and fails with the library's words.
pub type Plan = Box<dyn Fn() -> Result<(), String> + Send>;

/// A library that has been opened.
pub(crate) trait Vendor: Sync {
    fn path(&self) -> &Path;

    /// A handle that works on `stream`.
    fn connect(&self, context: &Arc<Context>, stream: Handle) -> Result<Owned>;

    /// No buffer of the call is empty.
    fn plan(&'static self, call: &LibraryCall, site: Site<'_>) -> Result<Plan>;
}

fn open(library: Library) -> Result<&'static dyn Vendor> {
    Ok(match library {
        Library::Cublas => cublas::get()?,
        Library::Cudnn => cudnn::get()?,
        Library::Rocblas => rocblas::get()?,
        Library::Miopen => miopen::get()?,
        _ => return Err(Error::Misuse("a CUDA program calls another target's library")),
    })
}

/// Opens a library, and says which file it is. The error says where it was sought and how to get it.
pub fn find_library(library: Library) -> Result<&'static Path> {
    Ok(open(library)?.path())
}

/// What the library calls of one queue share. They run one at a time.
pub struct Connections {
    context: Arc<Context>,
    stream: Handle,
    handles: HashMap<Library, Arc<Owned>>,
    /// The largest so far, and its size. Older plans keep the one that they were made with.
    workspace: Option<(Arc<Owned>, usize)>,
}

impl Connections {
    /// The stream must outlive this and its plans.
    pub fn new(context: Arc<Context>, stream: Handle) -> Connections {
        Connections { context, stream, handles: HashMap::new(), workspace: None }
    }

    pub fn stream(&self) -> Handle {
        self.stream
    }

    /// `buffers` are addresses, and `symbols` the free dimensions.
    pub fn plan(&mut self, name: &str, call: &LibraryCall, buffers: &[u64], symbols: &[i64]) -> Result<Plan> {
        let &[result, left, right] = buffers else { return Err(Error::Misuse("a library call needs three buffers")) };
        let [results, operands @ ..] = call.operation.element_counts().map(|count| count.eval(symbols));
        if let (Some(results), true) = (results, operands.contains(&Some(0))) {
            // Libraries refuse empty operands, and a sum of nothing is zero.
            let bytes = usize::try_from(results).ok().and_then(|count| count.checked_mul(call.result.size()));
            let bytes = bytes.ok_or(Error::Misuse("a library call's result has no size"))?;
            return Ok(site::zeros(self.context.driver, self.stream, result, bytes));
        }
        let vendor = open(call.library)?;
        let handle = match self.handles.entry(call.library) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Arc::new(vendor.connect(&self.context, self.stream)?)).clone(),
        };
        let (context, workspace) = (&self.context, &mut self.workspace);
        vendor.plan(call, Site { name, context, handle, buffers: [result, left, right], symbols, workspace })
    }
}
