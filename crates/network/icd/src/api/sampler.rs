//! Samplers.

use kernway_calls::*;
use kernway_wire::opencl::objects::SamplerSettings;

use super::arguments::{self, require};
use super::query::Query;
use crate::core::context::Context;
use crate::core::sampler::Sampler;
use crate::core::{Result, handle};

pub fn clCreateSampler(
    context: cl_context,
    normalized: cl_bool,
    addressing: cl_addressing_mode,
    filter: cl_filter_mode,
) -> Result<cl_sampler> {
    create(context, [normalized, addressing, filter], Vec::new())
}

pub unsafe fn clCreateSamplerWithProperties(
    context: cl_context,
    list: *const cl_sampler_properties,
) -> Result<cl_sampler> {
    handle::get::<Context>(context)?;
    // SAFETY: the caller's list.
    let properties = unsafe { arguments::properties(list, CL_INVALID_VALUE) }?;
    let [mut normalized, mut addressing, mut filter] = [CL_TRUE, CL_ADDRESS_CLAMP, CL_FILTER_NEAREST];
    for &[name, value] in properties.as_chunks().0 {
        match (cl_uint::try_from(name), cl_uint::try_from(value)) {
            (Ok(CL_SAMPLER_NORMALIZED_COORDS), Ok(value)) => normalized = value,
            (Ok(CL_SAMPLER_ADDRESSING_MODE), Ok(value)) => addressing = value,
            (Ok(CL_SAMPLER_FILTER_MODE), Ok(value)) => filter = value,
            _ => return Err(CL_INVALID_VALUE),
        }
    }
    create(context, [normalized, addressing, filter], properties)
}

fn create(context: cl_context, settings: [cl_uint; 3], properties: Vec<cl_sampler_properties>) -> Result<cl_sampler> {
    let (context, [normalized, addressing, filter]) = (handle::get::<Context>(context)?, settings);
    require(context.devices.iter().any(|device| device.limits.images), CL_INVALID_OPERATION)?;
    require(normalized <= CL_TRUE && matches!(filter, CL_FILTER_NEAREST | CL_FILTER_LINEAR), CL_INVALID_VALUE)?;
    require((CL_ADDRESS_NONE..=CL_ADDRESS_MIRRORED_REPEAT).contains(&addressing), CL_INVALID_VALUE)?;
    let settings = SamplerSettings { normalized: normalized == CL_TRUE, addressing, filter };
    Ok(handle::give(Sampler::new(context, settings, properties)))
}

pub fn clRetainSampler(sampler: cl_sampler) -> Result<()> {
    handle::retain::<Sampler>(sampler)
}

pub fn clReleaseSampler(sampler: cl_sampler) -> Result<()> {
    handle::release::<Sampler>(sampler).map(drop)
}

pub fn clGetSamplerInfo(sampler: cl_sampler, name: cl_sampler_info, query: Query) -> Result<()> {
    let sampler = handle::get::<Sampler>(sampler)?;
    match name {
        CL_SAMPLER_REFERENCE_COUNT => query.references(&sampler),
        CL_SAMPLER_CONTEXT => query.object(&sampler.context),
        CL_SAMPLER_NORMALIZED_COORDS => query.flag(sampler.settings.normalized),
        CL_SAMPLER_ADDRESSING_MODE => query.one(sampler.settings.addressing),
        CL_SAMPLER_FILTER_MODE => query.one(sampler.settings.filter),
        CL_SAMPLER_PROPERTIES => query.list(&sampler.properties),
        _ => Err(CL_INVALID_VALUE),
    }
}
