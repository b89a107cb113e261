//! Loads a program's cubins or code objects, and uploads its weights.
#![allow(unsafe_code)]

use std::collections::hash_map::{Entry, HashMap};
use std::ffi::CStr;
use std::sync::Arc;

use kernway_base::{CheckedCall, GpuGrid, GpuKernel, GpuLevel, LibraryCall, TensorMap};
use kernway_device::{Buffer, Error, Executable, Image, Loan, Memory, Queue, Result, SharedBytes};

use super::api;
use super::buffer::CudaBuffer;
use super::context::{Context, Owned};
use super::libraries::find_library;
use super::nvidia::FUNCTION_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use super::stream::CudaStream;
use crate::gpu::library::Handle;
use crate::gpu::queue::GpuQueue;
use crate::gpu::{bytes_of, check_limit, checked_call, decode, library_call};

/// As the driver aligns allocations.
pub const ALIGNMENT: usize = 256;

pub struct CudaExecutable(Arc<Loaded>);

pub struct Loaded {
    pub context: Arc<Context>,
    pub kernels: Vec<Routine>,
    pub weight_addresses: Vec<u64>,
    // What the functions and addresses above point into.
    _modules: Vec<Module>,
    _weights: Owned,
}

pub enum Routine {
    Kernel(Kernel),
    Library { name: String, call: Box<LibraryCall> },
    Checked { own: Kernel, checked: Box<CheckedCall> },
}

impl Routine {
    pub fn name(&self) -> &str {
        let (Routine::Kernel(Kernel { name, .. })
        | Routine::Library { name, .. }
        | Routine::Checked { own: Kernel { name, .. }, .. }) = self;
        name
    }
}

pub struct Kernel {
    pub name: String,
    pub function: Handle,
    pub threads: u32,
    pub starts_early: bool,
    pub takes_stamp: bool,
    pub tensor_maps: Vec<TensorMap>,
    pub grid: Option<GpuGrid>,
    /// The most dynamic shared memory that a launch can have.
    pub max_shared_bytes: usize,
}

impl CudaExecutable {
    pub fn load(context: &Arc<Context>, image: &Image<'_>) -> Result<CudaExecutable> {
        let _current = context.enter()?;
        let (mut modules, mut kernels) = (HashMap::new(), Vec::new());
        for entry in &image.kernels {
            if let Some(call) = library_call(image.code, entry) {
                find_library(call.library)?;
                kernels.push(Routine::Library { name: entry.name.into(), call });
                continue;
            }
            let (mut kernel, symbol) = decode(image.code, entry)?;
            let module = match modules.entry(std::mem::take(&mut kernel.image)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let module = load_module(context, entry.name, new.key())?;
                    new.insert(module)
                }
            };
            let kernel = Kernel::find(context, &module.loaded, &symbol, kernel)?;
            kernels.push(match checked_call(image.code, entry) {
                Some(checked) => {
                    find_library(checked.call.library).map(|_| Routine::Checked { own: kernel, checked })?
                }
                None => Routine::Kernel(kernel),
            });
        }
        let (weight_addresses, _weights) = upload_weights(context, &image.weights)?;
        let _modules = modules.into_values().collect();
        Ok(CudaExecutable(Arc::new(Loaded { context: context.clone(), kernels, weight_addresses, _modules, _weights })))
    }
}

impl Executable for CudaExecutable {
    fn open_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(GpuQueue::new(CudaStream::new(self.0.clone())?)))
    }

    fn memory(&self) -> Option<&dyn Memory> {
        Some(self)
    }
}

impl Memory for CudaExecutable {
    fn name(&self) -> &str {
        &self.0.context.name
    }

    fn upload(&self, bytes: &[u8]) -> Result<Box<dyn Buffer>> {
        Ok(Box::new(CudaBuffer::upload(&self.0.context, bytes)?))
    }

    fn borrow(&self, loan: Loan) -> Result<Box<dyn Buffer>> {
        Ok(Box::new(CudaBuffer::borrow(&self.0.context, loan)?))
    }
}

/// HIP reads the image where it lies, so that outlives the module.
struct Module {
    loaded: Owned,
    _image: Vec<u8>,
}

fn load_module(context: &Arc<Context>, name: &str, cubin: &[u8]) -> Result<Module> {
    // The driver takes no length, and reads what is not ELF as a C string.
    let terminated = [cubin, &[0]].concat();
    let (driver, mut status) = (context.driver, api::SUCCESS);
    let module = context.create("load a kernel", driver.api.cuModuleUnload, |api, module| {
        // SAFETY: the image is trusted, as all of a module's code is.
        status = unsafe { (api.cuModuleLoadData)(module, terminated.as_ptr()) };
        status
    });
    let remedy = match status {
        api::SUCCESS => return module.map(|loaded| Module { loaded, _image: terminated }),
        api::OUT_OF_MEMORY => "end other programs that use the GPU".into(),
        api::INVALID_IMAGE | api::NO_BINARY_FOR_GPU | api::INVALID_PTX | api::UNSUPPORTED_PTX | api::INVALID_SOURCE => {
            driver.maker.remedy_for_code(context.info.level)
        }
        _ => "if a kernel has failed before, restart this program".into(),
    };
    Err(Error::Refused(format!(
        "cannot load kernel {name:?} on {}: {}; {remedy}",
        context.name,
        driver.explain(status)
    )))
}

impl Kernel {
    fn find(context: &Context, module: &Owned, symbol: &CStr, kernel: GpuKernel) -> Result<Kernel> {
        let (driver, name) = (context.driver, symbol.to_string_lossy().into_owned());
        let mut function = Handle::default();
        // SAFETY: it writes one handle, and the module is loaded.
        let status = unsafe { (driver.api.cuModuleGetFunction)(&mut function, module.handle, symbol.as_ptr()) };
        if status != api::SUCCESS {
            let cause = driver.explain(status);
            return Err(Error::Refused(format!("cannot load kernel {name:?}: {cause}; compile the model again")));
        }
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: it writes one integer.
            let status = unsafe { (driver.api.cuFuncGetAttribute)(&mut value, attribute, function) };
            driver.check("ask for a kernel's limits", status).map(|()| value as usize)
        };
        let max_threads = get(api::FUNCTION_MAX_THREADS_PER_BLOCK)?;
        check_limit(&name, kernel.threads as usize, max_threads, "threads", &context.name)?;

        let max_shared_bytes = context.info.shared_bytes.saturating_sub(get(api::FUNCTION_SHARED_SIZE_BYTES)?);
        if let Some(nvidia) = driver.maker.nvidia() {
            // Raised once and for all, because queues on other threads share the function. A launch takes only its own size.
            // SAFETY: the function is loaded.
            driver.check("allow a kernel more shared memory", unsafe {
                (nvidia.api.cuFuncSetAttribute)(
                    function,
                    FUNCTION_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    max_shared_bytes as i32,
                )
            })?;
        }

        // Graphs keep early starts from CUDA 12.3 on. Without one, the kernel's own wait returns at once.
        let starts_early = kernel.starts_early
            && matches!(context.info.level, GpuLevel::Cuda(90..))
            && driver.maker.nvidia().is_some_and(|nvidia| nvidia.version >= 12030);
        let GpuKernel { threads, starts_early: takes_stamp, tensor_maps, grid, .. } = kernel;
        Ok(Kernel { name, function, threads, starts_early, takes_stamp, tensor_maps, grid, max_shared_bytes })
    }
}

/// The weights' addresses, and the one allocation that holds them.
fn upload_weights(context: &Arc<Context>, weights: &[SharedBytes]) -> Result<(Vec<u64>, Owned)> {
    let driver = context.driver;
    let padded = |bytes: &[u8]| bytes.len().next_multiple_of(ALIGNMENT);
    let memory =
        context.allocate("loading the weights onto the GPU", weights.iter().map(bytes_of).map(padded).sum())?;
    let stream = context.stream()?;
    let mut next = memory.handle.0 as u64;
    let addresses = weights.iter().map(bytes_of).map(|bytes| {
        let address = next;
        next += padded(bytes) as u64;
        if !bytes.is_empty() {
            // SAFETY: the allocation has room for every weight, and the wait below comes before any can be dropped.
            driver.check("copy the weights to the GPU", unsafe {
                (driver.api.cuMemcpyHtoDAsync_v2)(address, bytes.as_ptr(), bytes.len(), stream.handle)
            })?;
        }
        Ok(address)
    });
    let addresses = addresses.collect::<Result<_>>();
    // SAFETY: the stream is alive.
    driver.check("copy the weights to the GPU", unsafe { (driver.api.cuStreamSynchronize)(stream.handle) })?;
    Ok((addresses?, memory))
}
