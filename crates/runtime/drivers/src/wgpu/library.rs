//! Chooses between a library and the kernel that stands by for it.

use std::slice;

use kernway_base::Operation;
use kernway_device::{Buffer, Error, Result};

use super::buffer::{Region, WgpuBuffer};
use super::executable::Loaded;
use super::mps;
use super::steps::{self, Launch, Step};
use crate::gpu::trial::{Side, own_launch, size, trust_library};

pub enum Choice {
    Library(Step),
    Own(Launch),
}

pub fn choose(loaded: &Loaded, launch: Launch, report: &Region) -> Result<Choice> {
    let Some(checked) = &loaded.kernels[launch.kernel].library else { return Ok(Choice::Own(launch)) };
    let (tasks, scratch_bytes) = own_launch(checked, &launch.symbols)?;
    let (context, own) = (&loaded.context, Launch { tasks, scratch_bytes, ..launch.clone() });
    let call = |regions: &[Region]| {
        let (Operation::Product(product), Some(regions)) = (&checked.call.operation, regions.first_chunk()) else {
            return Err(Error::Misuse("a library was given work that it cannot take"));
        };
        let [batches, rows, depth, columns] =
            [&product.batches, &product.rows, &product.depth, &product.columns].map(|dim| size(dim, &launch.symbols));
        mps::Product::new(context, regions.clone(), [batches?, rows?, depth?, columns?], product.shares_left)
            .map(Step::Product)
    };
    let is_trusted = trust_library(&context.name, &checked.call, &launch.symbols, |side, [left, right], result| {
        let output = WgpuBuffer::upload(context, result)?;
        let regions = vec![
            output.region.clone(),
            WgpuBuffer::upload(context, left)?.region,
            WgpuBuffer::upload(context, right)?.region,
        ];
        let steps = match side {
            Side::Library => vec![call(&regions)?],
            Side::Own => steps::dispatches(loaded, slice::from_ref(&Launch { regions, ..own.clone() }), report)?,
        };
        context.queue.submit(steps::encode(context, &steps, None));
        output.download(result)
    })?;
    Ok(is_trusted.then(|| call(&launch.regions).ok()).flatten().map_or(Choice::Own(own), Choice::Library))
}
