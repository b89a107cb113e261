//! Chooses between a library and the kernel that stands by for it.

use std::slice;

use kernway_base::{Dim, Operation};
use kernway_device::{Buffer, Error, Result, Side, trust_library};

use super::buffer::{Region, WgpuBuffer};
use super::executable::Loaded;
use super::mps;
use super::steps::{self, Launch, Step};

pub enum Choice {
    Library(Step),
    Own(Launch),
}

pub fn choose(loaded: &Loaded, launch: Launch, report: &Region) -> Result<Choice> {
    let Some(checked) = &loaded.kernels[launch.kernel].library else { return Ok(Choice::Own(launch)) };
    let size = |dim: &Dim| dim.eval(&launch.symbols).and_then(|size| u32::try_from(size).ok());
    let size = |dim: &Dim| size(dim).ok_or_else(|| Error::Limit("a product is too large for wgpu".into()));
    let own = Launch { tasks: size(&checked.tasks)?, scratch_bytes: size(&checked.scratch_bytes)? as usize, ..launch.clone() };
    let Operation::Product(product) = &checked.call.operation else {
        return Err(Error::Misuse("a library was given work that it cannot take"));
    };
    let extents = [size(&product.batches)?, size(&product.rows)?, size(&product.depth)?, size(&product.columns)?];
    // Libraries refuse empty operands.
    if extents.contains(&0) {
        return Ok(Choice::Own(own));
    }
    let context = &loaded.context;
    let call = |regions: &[Region]| {
        let regions = regions.first_chunk().ok_or(Error::Misuse("a library call needs three buffers"))?;
        mps::Product::new(context, regions.clone(), extents.map(|extent| extent as usize), product.shares_left).map(Step::Product)
    };
    let is_trusted = trust_library(&checked.call, &launch.symbols, |side, [left, right], result| {
        let output = WgpuBuffer::upload(context, result)?;
        let regions = vec![output.region.clone(), WgpuBuffer::upload(context, left)?.region, WgpuBuffer::upload(context, right)?.region];
        let steps = match side {
            Side::Library => vec![call(&regions)?],
            Side::Own => steps::dispatches(loaded, slice::from_ref(&Launch { regions, ..own.clone() }), report)?,
        };
        context.queue.submit(steps::encode(context, &steps, None));
        output.download(result)
    })?;
    Ok(if is_trusted { Choice::Library(call(&launch.regions)?) } else { Choice::Own(own) })
}
