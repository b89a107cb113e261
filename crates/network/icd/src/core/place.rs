//! A context's share of one platform on one node.

use std::sync::Arc;

use kernway_wire::opencl::objects::DeviceIndex;
use kernway_wire::opencl::{Id, Request};

use super::node::{Listener, Node, new_id};

/// One native context. Its devices share memory objects and events; everything else is another place.
pub struct Place {
    pub node: Arc<Node>,
    /// The native context's name on the node.
    pub id: Id,
    /// The queue for moves, which must not wait behind the program's commands.
    pub(super) move_queue: Id,
}

impl Place {
    /// Takes up the context `id`, which the node has created with `device` among its devices.
    ///
    /// `listener` hears of the node's loss and of late errors, on the callback thread.
    pub fn new(node: Arc<Node>, id: Id, device: DeviceIndex, listener: Listener) -> Place {
        let move_queue = new_id();
        node.post(&Request::CreateQueue { id: move_queue, context: id, device, out_of_order: false, profiling: false });
        node.listen(id, listener);
        Place { node, id, move_queue }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.node.stop_listening(self.id);
        self.node.post(&Request::ReleaseQueue(self.move_queue));
        self.node.notify(kernway_wire::opencl::objects::Notice::Release(self.id));
    }
}
