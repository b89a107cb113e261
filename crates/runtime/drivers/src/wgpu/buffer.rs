//! The device's memory, and copies between it and the host. wgpu copies only whole words, so every buffer is padded.

use std::iter::empty;
use std::sync::{Arc, mpsc};

use kernway_device::{Buffer, Error, Result};
use wgpu::{BufferDescriptor, BufferSize, BufferUsages, CommandEncoder, MapMode};

use super::context::Context;
use crate::gpu::WRONG_DOWNLOAD;

/// Of the widest access that a kernel makes.
pub const ELEMENT_BYTES: usize = 16;
const WORD_BYTES: usize = wgpu::COPY_BUFFER_ALIGNMENT as usize;
/// What is being uploaded is held twice, so no more than this is at once.
const UPLOAD_BYTES: usize = 32 << 20;

/// Part of an allocation, which shares its last [`ELEMENT_BYTES`] with nothing else in use.
#[derive(Clone)]
pub struct Region {
    pub memory: wgpu::Buffer,
    pub offset: usize,
    pub bytes: usize,
    /// Whether no kernel stores anywhere in the allocation.
    pub is_constant: bool,
}

impl Region {
    pub fn allocate(context: &Context, bytes: usize) -> Result<Region> {
        let most = context.rules().max_block_bytes;
        if bytes > most {
            return Err(Error::OutOfMemory {
                what: "one buffer on the device",
                needed: bytes as u64,
                available: most as u64,
            });
        }
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Ok(Region { memory: create(context, bytes, usage), offset: 0, bytes, is_constant: false })
    }

    pub fn part(&self, offset: usize, bytes: usize) -> Region {
        Region { offset: self.offset + offset, bytes, ..self.clone() }
    }

    /// It takes effect before whatever is submitted next.
    pub fn write(&self, context: &Context, from: &[u8]) -> Result<()> {
        for (position, chunk) in from.chunks(UPLOAD_BYTES).enumerate() {
            if position > 0 {
                flush(context)?;
            }
            let (offset, size) = (self.offset + position * UPLOAD_BYTES, BufferSize::new(whole_words(chunk.len())));
            if let Some(mut view) =
                size.and_then(|size| context.queue.write_buffer_with(&self.memory, offset as u64, size))
            {
                view.slice(..chunk.len()).copy_from_slice(chunk);
            }
        }
        Ok(())
    }

    /// As much as fits.
    pub fn copy_to(&self, encoder: &mut CommandEncoder, to: &Region) {
        let bytes = whole_words(self.bytes.min(to.bytes));
        encoder.copy_buffer_to_buffer(&self.memory, self.offset as u64, &to.memory, to.offset as u64, bytes);
    }

    pub fn clear(&self, encoder: &mut CommandEncoder) {
        encoder.clear_buffer(&self.memory, self.offset as u64, Some(whole_words(self.bytes)));
    }
}

pub fn create(context: &Context, bytes: usize, usage: BufferUsages) -> wgpu::Buffer {
    let size = bytes.max(1).next_multiple_of(ELEMENT_BYTES) as u64;
    context.device.create_buffer(&BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

/// Ends the writes so far, and frees the copies that they hold.
pub fn flush(context: &Context) -> Result<()> {
    context.queue.submit([]);
    context.wait(empty())
}

fn whole_words(bytes: usize) -> u64 {
    bytes.next_multiple_of(WORD_BYTES) as u64
}

/// Memory that the host can read, kept from one download to the next.
#[derive(Default)]
pub struct Staging(Option<wgpu::Buffer>);

impl Staging {
    /// Starts to copy `regions`, has `wait` wait for the device, and gives `receive` each one's position and bytes.
    pub fn download(
        &mut self,
        context: &Context,
        regions: &[Region],
        wait: impl FnOnce() -> Result<()>,
        mut receive: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let total = regions.iter().map(|region| whole_words(region.bytes)).sum::<u64>().max(WORD_BYTES as u64);
        // It is taken out, so that one which a failure leaves mapped is not used again.
        let memory = self.0.take().filter(|memory| memory.size() >= total);
        let memory =
            memory.unwrap_or_else(|| create(context, total as usize, BufferUsages::MAP_READ | BufferUsages::COPY_DST));
        let starts =
            regions.iter().scan(0, |next, region| Some(std::mem::replace(next, *next + whole_words(region.bytes))));
        context.submit(|encoder| {
            for (region, start) in regions.iter().zip(starts.clone()) {
                region.copy_to(encoder, &Region { memory: memory.clone(), offset: start as usize, ..*region });
            }
        });
        // Another thread's wait may be the one that calls back.
        let (sender, mapped) = mpsc::sync_channel(1);
        memory.map_async(MapMode::Read, ..total, move |outcome| drop(sender.send(outcome)));
        wait()?;
        context.wait(empty())?;
        let view =
            mapped.recv().ok().and_then(|outcome| outcome.ok().and_then(|()| memory.get_mapped_range(..total).ok()));
        let view = view.ok_or_else(|| Error::Fault(format!("cannot read results from {}", context.name)))?;
        for (position, (region, start)) in regions.iter().zip(starts).enumerate() {
            receive(position, &view[start as usize..][..region.bytes])?;
        }
        drop(view);
        memory.unmap();
        self.0 = Some(memory);
        Ok(())
    }
}

/// An input or output that stays on the device.
pub struct WgpuBuffer {
    pub region: Region,
    pub context: Arc<Context>,
}

impl WgpuBuffer {
    pub fn upload(context: &Arc<Context>, from: &[u8]) -> Result<WgpuBuffer> {
        context.attempt("copy a tensor to the device", || {
            let region = Region::allocate(context, from.len())?;
            region.write(context, from)?;
            flush(context)?;
            Ok(WgpuBuffer { region, context: context.clone() })
        })
    }
}

impl Buffer for WgpuBuffer {
    fn download(&self, to: &mut [u8]) -> Result<()> {
        if to.len() != self.region.bytes {
            return Err(WRONG_DOWNLOAD);
        }
        self.context.attempt("copy a tensor from the device", || {
            Staging::default().download(
                &self.context,
                std::slice::from_ref(&self.region),
                || Ok(()),
                |_, bytes| {
                    to.copy_from_slice(bytes);
                    Ok(())
                },
            )
        })
    }
}
