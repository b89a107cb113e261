//! A device of a node, or a part of one.

use std::sync::Arc;

use kernway_calls::*;
use kernway_wire::opencl::objects::{Answer, DeviceDescription, DeviceIndex, Fields, Info, Notice, Question};

use super::Result;
use super::handle::{Handle, Object};
use super::node::Node;
use super::platform::Connection;

pub struct Device {
    handle: Handle,
    pub node: Arc<Node>,
    connection: Arc<Connection>,
    /// Which of its node's platforms it is in.
    pub vendor: usize,
    pub index: DeviceIndex,
    pub parent: Option<Arc<Device>>,
    /// The node's answers, less what does not work across a link.
    pub info: Info,
    pub limits: Limits,
}

/// What calls are checked against.
pub struct Limits {
    pub kind: cl_device_type,
    /// Such as `(1, 2)`.
    pub version: (u32, u32),
    pub address_bits: u32,
    pub max_allocation: u64,
    /// Of a sub-buffer's start, in bytes.
    pub alignment: usize,
    pub local_memory: u64,
    pub max_work_items: Vec<usize>,
    pub non_uniform_groups: bool,
    pub queue_properties: cl_command_queue_properties,
    pub images: bool,
}

impl Object for Device {
    const INVALID: cl_int = CL_INVALID_DEVICE;

    fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Device {
    pub fn new(
        connection: Arc<Connection>,
        vendor: usize,
        described: DeviceDescription,
        parent: Option<Arc<Device>>,
    ) -> Arc<Device> {
        let DeviceDescription { index, mut info } = described;
        super::features::keep_what_works(&mut info);
        let version = info.version(CL_DEVICE_VERSION);
        let limits = Limits {
            kind: info.number(CL_DEVICE_TYPE),
            version,
            address_bits: info.number(CL_DEVICE_ADDRESS_BITS) as u32,
            max_allocation: info.number(CL_DEVICE_MAX_MEM_ALLOC_SIZE),
            alignment: (info.number(CL_DEVICE_MEM_BASE_ADDR_ALIGN) as usize / 8).max(1),
            local_memory: info.number(CL_DEVICE_LOCAL_MEM_SIZE),
            max_work_items: info.sizes(CL_DEVICE_MAX_WORK_ITEM_SIZES),
            non_uniform_groups: version.0 == 2 || info.number(CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT) != 0,
            queue_properties: info.number(CL_DEVICE_QUEUE_PROPERTIES),
            images: info.number(CL_DEVICE_IMAGE_SUPPORT) != 0,
        };
        Arc::new(Device {
            handle: Handle::default(),
            node: connection.0.clone(),
            connection,
            vendor,
            index,
            parent,
            info,
            limits,
        })
    }

    pub fn has_extension(&self, name: &str) -> bool {
        self.info.lists(CL_DEVICE_EXTENSIONS, name)
    }

    pub fn takes_il(&self) -> bool {
        !self.info.text(CL_DEVICE_IL_VERSION).trim().is_empty()
    }

    /// Whether it is `other`, or was cut from it.
    pub fn is_within(&self, other: &Device) -> bool {
        std::ptr::eq(self, other) || self.parent.as_ref().is_some_and(|parent| parent.is_within(other))
    }

    /// How many parts there are, and the parts themselves unless there is `room` for none.
    pub fn partition(self: &Arc<Self>, properties: Vec<i64>, room: u32) -> Result<(u32, Vec<Arc<Device>>)> {
        let question = Question::Partition { device: self.index, properties, room };
        let Answer::Devices { count, devices } = self.node.ask(question).wait()? else {
            return Err(CL_OUT_OF_RESOURCES);
        };
        let part = |described| Device::new(self.connection.clone(), self.vendor, described, Some(self.clone()));
        Ok((count, devices.into_iter().map(part).collect()))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.parent.is_some() {
            self.node.notify(Notice::ReleaseDevice(self.index));
        }
    }
}
