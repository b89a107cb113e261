//! Inputs and outputs that stay on the GPU.
#![allow(unsafe_code)]

use std::sync::Arc;

use kernway_device::{Buffer, Error, Loan, Result};

use super::api::{Functions, Status};
use super::context::{Context, Owned};
use crate::gpu::WRONG_DOWNLOAD;
use crate::gpu::library::Handle;

pub struct CudaBuffer {
    memory: Backing,
    pub bytes: usize,
    pub context: Arc<Context>,
}

enum Backing {
    Own(Owned),
    Lent(Loan),
}

impl CudaBuffer {
    pub fn allocate(context: &Arc<Context>, bytes: usize) -> Result<CudaBuffer> {
        let memory = Backing::Own(context.allocate("a tensor on the GPU", bytes)?);
        Ok(CudaBuffer { memory, bytes, context: context.clone() })
    }

    pub fn borrow(context: &Arc<Context>, loan: Loan) -> Result<CudaBuffer> {
        let (Loan { address, bytes, .. }, driver, name) = (&loan, context.driver, &context.name);
        let refuse = |cause: String| Error::Refused(format!("{cause}; pass a host array, or a tensor on that device"));
        let nvidia =
            driver.maker.nvidia().ok_or_else(|| refuse(format!("{name} cannot share memory with other libraries")))?;
        let _current = context.enter()?;
        let is_here = |offset: usize| nvidia.device_at(address.saturating_add(offset as u64)) == Some(context.device);
        if *bytes > 0 && !(is_here(0) && is_here(bytes - 1)) {
            return Err(refuse(format!("the {bytes} bytes at {address:#x} are not in the memory of {name}")));
        }
        // SAFETY: null is the default stream, which always exists.
        let status = unsafe { (driver.api.cuStreamSynchronize)(Handle::default()) };
        driver.check("wait for another library's work", status)?;
        Ok(CudaBuffer { bytes: *bytes, memory: Backing::Lent(loan), context: context.clone() })
    }

    pub fn upload(context: &Arc<Context>, from: &[u8]) -> Result<CudaBuffer> {
        let buffer = CudaBuffer::allocate(context, from.len())?;
        // SAFETY: both sides have that many bytes, and `copy` waits.
        buffer.copy("copy a tensor to the GPU", |api, stream| unsafe {
            (api.cuMemcpyHtoDAsync_v2)(buffer.address(), from.as_ptr(), from.len(), stream)
        })?;
        Ok(buffer)
    }

    /// Copies as much of the start of `from` as fits.
    pub fn copy_from(&mut self, from: &CudaBuffer) -> Result<()> {
        let bytes = self.bytes.min(from.bytes);
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: both sides have that many bytes, and `copy` waits.
        self.copy("copy a tensor within the GPU", |api, stream| unsafe {
            (api.cuMemcpyDtoDAsync_v2)(self.address(), from.address(), bytes, stream)
        })
    }

    pub fn address(&self) -> u64 {
        match &self.memory {
            Backing::Own(memory) => memory.handle.0 as u64,
            Backing::Lent(loan) => loan.address,
        }
    }

    /// Enqueues a copy on a stream of its own, so that it waits for no run, and waits for it.
    fn copy(&self, action: &'static str, enqueue: impl FnOnce(&Functions, Handle) -> Status) -> Result<()> {
        if self.bytes == 0 {
            return Ok(());
        }
        let _current = self.context.enter()?;
        let (driver, stream) = (self.context.driver, self.context.stream()?);
        driver.check(action, enqueue(&driver.api, stream.handle))?;
        // SAFETY: the stream is alive.
        driver.check(action, unsafe { (driver.api.cuStreamSynchronize)(stream.handle) })
    }
}

impl Buffer for CudaBuffer {
    fn address(&self) -> Option<u64> {
        self.context.driver.maker.nvidia().map(|_| CudaBuffer::address(self))
    }

    fn copy_to(&self, loan: Loan) -> Result<()> {
        CudaBuffer::borrow(&self.context, loan)?.copy_from(self)
    }

    fn download(&self, to: &mut [u8]) -> Result<()> {
        if to.len() != self.bytes {
            return Err(WRONG_DOWNLOAD);
        }
        // SAFETY: both sides have that many bytes, and `copy` waits.
        self.copy("copy a tensor from the GPU", |api, stream| unsafe {
            (api.cuMemcpyDtoHAsync_v2)(to.as_mut_ptr(), self.address(), to.len(), stream)
        })
    }
}
