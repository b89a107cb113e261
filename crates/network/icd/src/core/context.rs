//! A context, which is one native context for each node and vendor that it spans.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use kernway_calls::*;
use kernway_wire::opencl::objects::{Answer, Notice, Question};
use kernway_wire::opencl::{Id, Request};

use super::device::Device;
use super::handle::{Handle, Object};
use super::node::{Node, new_id};
use super::platform::{self, in_parallel};
use super::{Result, callbacks, lock};

pub type ErrorCallback = Arc<dyn Fn(&str) + Send + Sync>;
type Formats = Arc<[(cl_channel_order, cl_channel_type)]>;

pub struct Context {
    handle: Handle,
    pub devices: Vec<Arc<Device>>,
    pub sites: Vec<Site>,
    /// As the program gave them.
    pub properties: Vec<cl_context_properties>,
    on_error: Option<ErrorCallback>,
    pub destructors: Destructors,
    image_formats: Mutex<HashMap<(cl_mem_flags, cl_mem_object_type), Formats>>,
}

/// One native context. Its devices share memory objects and events with no help from us.
pub struct Site {
    pub node: Arc<Node>,
    pub id: Id,
    /// For moves, which must not wait behind the program's commands.
    pub(super) move_queue: Id,
    pub devices: Vec<Arc<Device>>,
}

/// The program's callbacks for an object's end. They run when this is dropped, the latest first.
#[derive(Default)]
pub struct Destructors(Mutex<Vec<Box<dyn FnOnce() + Send>>>);

impl Object for Context {
    const INVALID: cl_int = CL_INVALID_CONTEXT;

    fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Context {
    pub fn new(
        devices: Vec<Arc<Device>>,
        properties: Vec<cl_context_properties>,
        on_error: Option<ErrorCallback>,
    ) -> Result<Arc<Context>> {
        if devices.iter().any(|device| device.node.is_lost()) {
            return Err(CL_DEVICE_NOT_AVAILABLE);
        }
        let mut sites: Vec<Site> = Vec::new();
        for device in &devices {
            match sites.iter_mut().find(|site| site.suits(device)) {
                Some(site) => site.devices.push(device.clone()),
                None => sites.push(Site {
                    node: device.node.clone(),
                    id: new_id(),
                    move_queue: new_id(),
                    devices: vec![device.clone()],
                }),
            }
        }
        in_parallel(&sites, Site::create).into_iter().collect::<Result<()>>()?;

        let (handle, destructors, image_formats) = Default::default();
        let context = Arc::new(Context { handle, devices, sites, properties, on_error, destructors, image_formats });
        platform::watch(&context);
        Ok(context)
    }

    /// The place in `sites` of one of the context's devices.
    pub fn site_of(&self, device: &Device) -> Result<usize> {
        let holds = |site: &Site| site.devices.iter().any(|own| device.is_within(own));
        self.sites.iter().position(holds).ok_or(CL_INVALID_DEVICE)
    }

    /// Tells the program's error callback, on the callback thread.
    pub fn report(&self, message: &str) {
        if let Some(callback) = self.on_error.clone() {
            let message = message.to_owned();
            callbacks::run(move || callback(&message));
        }
    }

    /// The formats that every site with images has.
    pub fn image_formats(&self, flags: cl_mem_flags, image_type: cl_mem_object_type) -> Result<Formats> {
        if let Some(known) = lock(&self.image_formats).get(&(flags, image_type)) {
            return Ok(known.clone());
        }
        let mut common: Option<Vec<_>> = None;
        let has_images = |site: &&Site| !site.node.is_lost() && site.devices.iter().any(|device| device.limits.images);
        for site in self.sites.iter().filter(has_images) {
            let question = Question::ImageFormats { context: site.id, flags, image_type };
            let Answer::ImageFormats(formats) = site.node.ask(question).wait()? else {
                return Err(CL_OUT_OF_RESOURCES);
            };
            common.get_or_insert_with(|| formats.clone()).retain(|format| formats.contains(format));
        }
        let formats = Formats::from(common.unwrap_or_default());
        lock(&self.image_formats).insert((flags, image_type), formats.clone());
        Ok(formats)
    }
}

impl Site {
    fn create(&self) -> Result<()> {
        let devices = self.devices.iter().map(|device| device.index).collect();
        self.node.ask(Question::CreateContext { id: self.id, devices }).wait()?;
        let (id, context, device) = (self.move_queue, self.id, self.devices[0].index);
        self.node.post(&Request::CreateQueue { id, context, device, out_of_order: false, profiling: false });
        Ok(())
    }

    fn suits(&self, device: &Device) -> bool {
        Arc::ptr_eq(&self.node, &device.node) && self.devices[0].vendor == device.vendor
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.node.post(&Request::ReleaseQueue(self.move_queue));
        self.node.notify(Notice::Release(self.id));
    }
}

impl Destructors {
    pub fn add(&self, callback: impl FnOnce() + Send + 'static) {
        lock(&self.0).push(Box::new(callback));
    }
}

impl Drop for Destructors {
    fn drop(&mut self) {
        std::mem::take(&mut *lock(&self.0)).into_iter().rev().for_each(callbacks::run);
    }
}
