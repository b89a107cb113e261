//! Matrix products by Metal Performance Shaders, encoded among wgpu's own commands.
#![allow(unsafe_code)]

use std::path::Path;

use kernway_device::{Error, Result};
use objc2::AllocAnyThread;
use objc2::rc::{Retained, autoreleasepool};
use objc2_metal_performance_shaders::{
    MPSDataType, MPSMatrix, MPSMatrixDescriptor, MPSMatrixMultiplication, MPSSupportsMTLDevice,
};
use wgpu::hal::api::Metal;

use super::buffer::Region;
use super::context::Context;

const NOT_METAL: Error = Error::Misuse("Metal Performance Shaders were given a device that is not Metal's");

pub struct Product {
    kernel: Retained<MPSMatrixMultiplication>,
    /// The result and the two sides of each call.
    calls: Vec<[Retained<MPSMatrix>; 3]>,
    /// wgpu does not see these uses, and would free the memory.
    _regions: [Region; 3],
}

// SAFETY: a kernel may be used by one thread at a time, and only the queue that recorded this one encodes it.
unsafe impl Send for Product {}
// SAFETY: as above.
unsafe impl Sync for Product {}

/// It is part of the system, and linked to.
pub fn find() -> Result<&'static Path> {
    Ok(Path::new("/System/Library/Frameworks/MetalPerformanceShaders.framework"))
}

impl Product {
    /// The regions are the result and the two sides, in `f32`. No extent is zero.
    pub fn new(
        context: &Context,
        regions: [Region; 3],
        [batches, rows, depth, columns]: [usize; 4],
        shares_left: bool,
    ) -> Result<Product> {
        // SAFETY: nothing is destroyed through it.
        let device = unsafe { context.device.as_hal::<Metal>() }.ok_or(NOT_METAL)?.raw_device().clone();
        // SAFETY: the device is alive.
        if !unsafe { MPSSupportsMTLDevice(Some(&device)) } {
            return Err(Error::Unavailable(format!("Metal Performance Shaders do not support {}", context.name)));
        }
        // A batch needs as many matrices on each side, so a shared left side takes a call for each.
        let (calls, together) = if shares_left { (batches, 1) } else { (1, batches) };
        let call = |batch: usize| {
            let [result, left, right] = &regions;
            Ok([
                matrices(result, batch, together, [rows, columns])?,
                matrices(left, 0, together, [rows, depth])?,
                matrices(right, batch, together, [depth, columns])?,
            ])
        };
        let calls = autoreleasepool(|_| (0..calls).map(call).collect::<Result<_>>())?;
        // SAFETY: the device is supported, and the sizes are those of the matrices.
        let kernel = unsafe {
            MPSMatrixMultiplication::initWithDevice_transposeLeft_transposeRight_resultRows_resultColumns_interiorColumns_alpha_beta(
                MPSMatrixMultiplication::alloc(), &device, false, false, rows, columns, depth, 1.0, 0.0,
            )
        };
        Ok(Product { kernel, calls, _regions: regions })
    }

    /// The encoder must take no other commands. Metal orders these with wgpu's, by the buffers that they use.
    pub fn encode(&self, encoder: &mut wgpu::CommandEncoder) {
        let encode = |raw: Option<&mut <Metal as wgpu::hal::Api>::CommandEncoder>| {
            // There is none once the device is lost, which the next wait reports.
            let Some(commands) = raw.as_deref().and_then(|raw| raw.raw_command_buffer()) else { return };
            for [result, left, right] in &self.calls {
                // SAFETY: the matrices lie within their buffers, and no other encoder is open.
                unsafe {
                    self.kernel.encodeToCommandBuffer_leftMatrix_rightMatrix_resultMatrix(commands, left, right, result)
                };
            }
        };
        // SAFETY: the command buffer is neither ended nor destroyed here.
        autoreleasepool(|_| unsafe { encoder.as_hal_mut::<Metal, _, _>(encode) });
    }
}

/// `count` dense matrices in `region`, from the `first`.
fn matrices(region: &Region, first: usize, count: usize, [rows, columns]: [usize; 2]) -> Result<Retained<MPSMatrix>> {
    let row_bytes = columns * size_of::<f32>();
    let matrix_bytes = rows * row_bytes;
    if (first + count) * matrix_bytes > region.bytes {
        return Err(Error::Misuse("a library call's buffer is smaller than its matrices"));
    }
    // SAFETY: nothing is destroyed through it.
    let buffer = unsafe { region.memory.as_hal::<Metal>() }.ok_or(NOT_METAL)?;
    // SAFETY: the matrices lie within the buffer, which they retain.
    Ok(unsafe {
        let shape = MPSMatrixDescriptor::matrixDescriptorWithRows_columns_matrices_rowBytes_matrixBytes_dataType(
            rows,
            columns,
            count,
            row_bytes,
            matrix_bytes,
            MPSDataType::Float32,
        );
        let offset = region.offset + first * matrix_bytes;
        MPSMatrix::initWithBuffer_offset_descriptor(MPSMatrix::alloc(), buffer.raw_handle(), offset, &shape)
    })
}
