//! AMD's GPUs, through HIP. It copies NVIDIA's driver API, so [`crate::cuda`] drives them, and only what differs is here.

pub(crate) mod miopen;
pub(crate) mod rocblas;
mod runtime;

use kernway_device::{Error, Result};

use crate::cuda::context::query;
use crate::cuda::{Cuda, Info};

/// The devices that there is code for, with their numbers. It fails if there is no working driver, or only others.
pub fn list() -> Result<Vec<(usize, Info)>> {
    let driver = runtime::driver()?;
    let (mut usable, mut refusal) = (Vec::new(), None);
    for index in 0..driver.devices {
        match query(driver, index) {
            Ok((_, info)) => usable.push((index, info)),
            // Such as the graphics in a processor, beside the card that is wanted.
            Err(error @ Error::Unavailable(_)) => refusal = refusal.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    refusal.filter(|_| usable.is_empty()).map_or(Ok(usable), Err)
}

pub fn open(index: usize) -> Result<Cuda> {
    Cuda::open_with(runtime::driver()?, index)
}
