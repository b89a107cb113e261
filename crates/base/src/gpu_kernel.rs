//! What a driver needs to know of a GPU kernel. Modules store these: add fields only with a new format version.

use serde::{Deserialize, Serialize};

use crate::{Dim, LibraryCall};

/// What stands at a kernel's offset in a GPU program's code, encoded with `postcard`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuRecord {
    Kernel(GpuKernel),
    /// Its step has one task, or none if the result is empty.
    Library(Box<LibraryCall>),
    /// Its step is as a library's.
    Checked(Box<CheckedCall>),
}

/// A library's call, with a kernel of ours that a driver compares it with, and runs instead if they disagree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckedCall {
    pub call: LibraryCall,
    /// It has the entry's name, and takes the call's buffers.
    pub own: GpuKernel,
    /// How `own` is launched.
    pub tasks: Dim,
    pub scratch_bytes: Dim,
}

/// A kernel of ours.
///
/// The kernel's parameters are the step's buffers, the free dimensions as `i64`, and then its tensor maps by value in
/// CUDA, or its scratch memory as a `__local` pointer in OpenCL, where each buffer is an allocation followed by an
/// `i64` offset in bytes. A task is a block, and scratch is its shared memory.
/// Every buffer starts on at least 64 bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuKernel {
    /// In one block.
    pub threads: u32,
    /// Whether it waits for the kernel before it by itself, and so may be started before that one ends.
    /// It then takes an address before its tensor maps and, unless that is null, stores there the device's clock in
    /// nanoseconds as its wait ends.
    pub starts_early: bool,
    pub tensor_maps: Vec<TensorMap>,
    /// For a kernel that wraps a user's own.
    pub grid: Option<GpuGrid>,
    /// A cubin, an AMD code object, or source, that defines the kernel under its name.
    pub image: Vec<u8>,
}

/// A launch in three dimensions. The products are the step's tasks and the kernel's threads.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GpuGrid {
    pub blocks: [Dim; 3],
    pub threads: [u32; 3],
}

impl GpuGrid {
    /// The blocks, and the threads of each, for a kernel that may have a `grid` and otherwise takes one dimension.
    /// An extent that overflows is zero, which drivers refuse.
    pub fn extents(grid: Option<&GpuGrid>, tasks: u32, threads: u32, symbols: &[i64]) -> [[u32; 3]; 2] {
        let extent = |blocks: &Dim| blocks.eval(symbols).and_then(|count| count.try_into().ok()).unwrap_or(0);
        grid.map_or([[tasks, 1, 1], [threads, 1, 1]], |grid| [grid.blocks.each_ref().map(extent), grid.threads])
    }
}

/// How Hopper's copy engine sees a dense array. It fills shared memory in rows of 128 swizzled bytes, and reads zero
/// outside the array.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorMap {
    /// A position among the kernel's buffers. The array starts where it does.
    pub buffer: u32,
    /// 2 or 4.
    pub element_bytes: u32,
    /// Innermost first. If one is zero the kernel does not use the map.
    pub extents: Vec<Dim>,
    pub access: TensorAccess,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TensorAccess {
    /// A box of these extents, innermost first.
    Tiled(Vec<u32>),
    /// For `[channels, width, height, batch]`: the same tap of `pixels` consecutive windows. Pairs are width, then
    /// height; the corners are offsets from the image's first and last pixels to the first and last windows' starts.
    Windows { channels: u32, pixels: u32, lower_corner: [Dim; 2], upper_corner: [Dim; 2], strides: [u32; 2] },
}
