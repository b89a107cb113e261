//! A sampler, which every site of its context has a copy of.

use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::Id;
use kernway_wire::opencl::objects::{Notice, SamplerSettings};

use super::context::{Context, Site};
use super::handle::{Handle, Object};
use super::node::new_id;

pub struct Sampler {
    handle: Handle,
    pub context: Arc<Context>,
    pub settings: SamplerSettings,
    /// As the program gave them.
    pub properties: Vec<cl_sampler_properties>,
    /// One for each site.
    pub ids: Vec<Id>,
}

impl Object for Sampler {
    const INVALID: cl_int = CL_INVALID_SAMPLER;

    fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Sampler {
    pub fn new(context: Arc<Context>, settings: SamplerSettings, properties: Vec<cl_sampler_properties>) -> Arc<Self> {
        let create = |site: &Site| {
            let id = new_id();
            site.node.notify(Notice::CreateSampler { id, context: site.id, settings });
            id
        };
        let ids = context.sites.iter().map(create).collect();
        Arc::new(Sampler { handle: Handle::default(), context, settings, properties, ids })
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        for (site, &id) in self.context.sites.iter().zip(&self.ids) {
            site.node.notify(Notice::Release(id));
        }
    }
}
