//! Finding a node's devices, and sharing one connection to each.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use kernway_device::{DeviceId, Kind};
use kernway_link::{Address, Options};
use kernway_module::Module;
use kernway_wire::modules::{Answer, Offer, Request};

use crate::connection::Connection;
use crate::{RemoteSession, Result, lock};

/// The node's devices of these kinds. Asking does not count as using them.
pub fn list(address: &Address, options: &Options, kinds: &[Kind]) -> Result<Vec<Offer>> {
    let connection = Connection::open(address, options)?;
    match connection.ask(Request::List(kinds.to_vec()), [])? {
        Answer::Offers(offers) => Ok(offers),
        _ => Err(connection.unexpected()),
    }
}

/// One device of a node. It connects when first asked, and again after the link is lost.
///
/// All values for the same device share that connection, and so the node's worker with its resident tensors. It closes
/// with the last of them, their sessions and their tensors.
#[derive(Clone)]
pub struct RemoteDevice(Arc<Shared>);

struct Shared {
    address: Address,
    options: Options,
    id: DeviceId,
    /// With the process that opened it.
    connection: Mutex<Option<(u32, Arc<Connection>)>>,
}

impl RemoteDevice {
    pub fn new(address: &Address, options: &Options, id: DeviceId) -> RemoteDevice {
        static KNOWN: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
        let mut known = lock(&KNOWN);
        known.retain(|device| device.strong_count() > 0);
        let is_same = |device: &Arc<Shared>| (&device.address, &device.options, device.id) == (address, options, id);
        RemoteDevice(known.iter().filter_map(Weak::upgrade).find(is_same).unwrap_or_else(|| {
            let shared =
                Shared { address: address.clone(), options: options.clone(), id, connection: Mutex::default() };
            let shared = Arc::new(shared);
            known.push(Arc::downgrade(&shared));
            shared
        }))
    }

    pub fn id(&self) -> DeviceId {
        self.0.id
    }

    pub fn describe(&self) -> Result<Offer> {
        let connection = self.connection()?;
        match connection.ask(Request::Describe(self.0.id), [])? {
            Answer::Offers(offers) => offers.into_iter().next().ok_or_else(|| connection.unexpected()),
            _ => Err(connection.unexpected()),
        }
    }

    /// Uploads the module only if the node does not have it.
    pub fn load(&self, module: &Module, threads: Option<usize>) -> Result<RemoteSession> {
        RemoteSession::load(self, self.connection()?, module, threads)
    }

    fn connection(&self) -> Result<Arc<Connection>> {
        let mut held = lock(&self.0.connection);
        let process = std::process::id();
        // A child of `fork` must neither use nor close its parent's link.
        std::mem::forget(held.take_if(|(opener, _)| *opener != process));
        let connection = match held.take().filter(|(_, connection)| connection.stands()) {
            Some((_, connection)) => connection,
            None => Connection::open(&self.0.address, &self.0.options)?,
        };
        Ok(held.insert((process, connection)).1.clone())
    }
}

/// What `--device` calls it.
impl fmt::Display for RemoteDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}/{}", self.0.address, self.0.id))
    }
}

impl fmt::Debug for RemoteDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
