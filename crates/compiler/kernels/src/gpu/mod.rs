//! The GPU's templates. A task is a block of threads, and its scratch memory is shared among them.

mod merge_projections;
mod order;
mod pack;
mod portable;
pub(crate) mod precision;
mod split_sums;
mod tensor;

use kernway_base::{GpuLevel, Libraries, LibraryCall, Precision, TensorMap};
use kernway_graph::{Op, Packed};
use kernway_kir::{Builder, Kernel};
pub use pack::pack;

use crate::fusion::Group;
use crate::template::Launch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gpu {
    pub level: GpuLevel,
    pub precision: Precision,
    /// Each is given the operators that it can take.
    pub libraries: Libraries,
    /// The most that one block may have.
    pub threads: usize,
    pub shared_bytes: usize,
    /// How many multiprocessors to fill. It affects speed only.
    pub processors: usize,
    /// Whether Hopper takes the other generations' templates, so that they can be tested on it.
    pub avoids_wgmma: bool,
}

/// What a template wrote.
#[derive(Default)]
struct Written {
    name: &'static str,
    threads: usize,
    tensor_maps: Vec<TensorMap>,
    launch: Launch,
}

/// Writes the kernel for a group of a graph that [`pack`] has prepared.
pub fn generate(group: &Group, gpu: &Gpu) -> (Kernel, Launch) {
    let b = Builder::new(group.slots.len());
    let Written { name, threads, tensor_maps, launch } = match group.anchor.as_ref().map(|anchor| &anchor.op) {
        Some(Op::Packed(Packed::SortTiles { .. } | Packed::MergeRuns { .. })) => portable::write(&b, group, gpu),
        Some(Op::Packed(_)) => tensor::write(&b, group, gpu),
        _ => portable::write(&b, group, gpu),
    };
    (Kernel { threads: threads as u32, tensor_maps, ..b.finish(name) }, launch)
}

/// Writes a kernel that does what a library's `call` does, on the same buffers.
pub fn stand_in(call: &LibraryCall, gpu: &Gpu) -> (Kernel, Launch) {
    let b = Builder::new(3);
    let Written { name, threads, launch, .. } = portable::stand_in::write(&b, call, gpu);
    (Kernel { threads: threads as u32, ..b.finish(name) }, launch)
}
