use std::hash::{BuildHasher, RandomState};
use std::thread;

use crate::{Device, DeviceInfo, DeviceKind, Error, ErrorKind, Node, Result};

/// Nodes that are asked together.
#[derive(Clone, Debug)]
pub struct Pool {
    nodes: Vec<Node>,
}

impl Pool {
    /// A node that is named twice counts once.
    pub fn new(nodes: impl IntoIterator<Item = Node>) -> Pool {
        let mut pool = Pool { nodes: Vec::new() };
        for node in nodes {
            if !pool.nodes.contains(&node) {
                pool.nodes.push(node);
            }
        }
        pool
    }

    /// Its nodes, in the order given.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Asks all the nodes at once, and gives for each its devices of these kinds, or why it did not answer.
    pub fn devices(&self, kinds: &[DeviceKind]) -> Vec<Result<Vec<DeviceInfo>>> {
        thread::scope(|scope| {
            let ask = |node| thread::Builder::new().spawn_scoped(scope, move || Node::devices_of(node, kinds));
            let asking: Vec<_> = self.nodes.iter().map(ask).collect();
            let answers = asking.into_iter().zip(&self.nodes).map(|(thread, node)| match thread {
                Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                Err(_) => node.devices_of(kinds),
            });
            answers.collect()
        })
    }

    /// The device of this kind with the least [load](DeviceInfo::load). Compile for the result, and load on it.
    ///
    /// `passed_over` is told of each node that does not answer. The device counts as used for as long as the result
    /// lives, so the next choice sees this one.
    pub fn choose(&self, kind: DeviceKind, mut passed_over: impl FnMut(Error)) -> Result<Device> {
        let (mut candidates, mut silent) = (Vec::new(), 0);
        for answer in self.devices(&[kind]) {
            match answer {
                Ok(devices) => candidates.extend(devices),
                Err(error) => {
                    silent += 1;
                    passed_over(error);
                }
            }
        }
        // Ties fall at random, so that clients which start together spread out.
        let lots = RandomState::new();
        candidates.sort_by_cached_key(|info| (info.load, lots.hash_one(&info.device)));
        for DeviceInfo { device, .. } in candidates {
            match device.describe() {
                Ok(_) => return Ok(device),
                Err(error) => passed_over(error),
            }
        }
        let names = self.nodes.iter().map(Node::to_string).collect::<Vec<_>>().join(", ");
        let refusal = match self.nodes.len() {
            0 => format!("any/{kind} needs nodes to choose from; pass --nodes A,B or set KERNWAY_NODES"),
            count if count == silent => format!("none of the nodes could be used: {names}"),
            _ => format!("no node offers a {kind} device; `kernway devices --nodes` lists what {names} have"),
        };
        Err(Error::new(ErrorKind::Unavailable, refusal))
    }
}
