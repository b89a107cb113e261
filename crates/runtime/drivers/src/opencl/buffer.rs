//! Inputs and outputs that stay on the device.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use kernway_device::{Buffer, Result};

use super::api::Owned;
use super::context::Context;
use crate::gpu::WRONG_DOWNLOAD;

pub struct OpenClBuffer {
    pub memory: Owned,
    pub bytes: usize,
    pub context: Arc<Context>,
}

impl OpenClBuffer {
    pub fn allocate(context: &Arc<Context>, bytes: usize) -> Result<OpenClBuffer> {
        Ok(OpenClBuffer { memory: context.allocate(bytes)?, bytes, context: context.clone() })
    }

    pub fn upload(context: &Arc<Context>, from: &[u8]) -> Result<OpenClBuffer> {
        let memory = context.upload("a tensor on the device", from)?;
        Ok(OpenClBuffer { memory, bytes: from.len(), context: context.clone() })
    }
}

impl Buffer for OpenClBuffer {
    fn download(&self, to: &mut [u8]) -> Result<()> {
        if to.len() != self.bytes {
            return Err(WRONG_DOWNLOAD);
        }
        if to.is_empty() {
            return Ok(());
        }
        let (queue, read) = (self.context.queue(0)?, self.context.api.clEnqueueReadBuffer);
        let (from, no_waits, no_event) = (self.memory.handle, ptr::null(), ptr::null_mut());
        // SAFETY: both sides have that many bytes, and the read blocks.
        let status = unsafe { read(queue.handle, from, 1, 0, to.len(), to.as_mut_ptr(), 0, no_waits, no_event) };
        self.context.check("copy a tensor from the device", status)
    }
}
