//! The one platform, and the nodes whose devices it holds.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};
use std::thread;

use kernway_calls::*;
use kernway_link::{Address, Options};
use kernway_wire::opencl::Id;
use kernway_wire::opencl::objects::{Answer, Info, Question};

use super::context::Context;
use super::device::Device;
use super::handle::{self, Handle, Object};
use super::node::Node;
use super::{callbacks, lock, log};

static HAS_CONNECTED: AtomicBool = AtomicBool::new(false);
static CONTEXTS: Mutex<Vec<Weak<Context>>> = Mutex::new(Vec::new());

#[derive(Default)]
pub struct Platform {
    handle: Handle,
    members: OnceLock<Mutex<Vec<Arc<Member>>>>,
}

/// A node of the platform, which is what `cl_wwu_dcl` calls a compute node.
pub struct Member {
    handle: Handle,
    pub node: Arc<Node>,
    /// Of the node's first platform.
    pub info: Info,
    pub devices: Vec<Arc<Device>>,
    on_loss: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

/// Closes the link when the last of its devices is gone.
pub struct Connection(pub Arc<Node>);

impl Object for Platform {
    const INVALID: cl_int = CL_INVALID_PLATFORM;

    fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Object for Member {
    /// `CL_INVALID_NODE_WWU`.
    const INVALID: cl_int = -2003;

    fn handle(&self) -> &Handle {
        &self.handle
    }
}

pub fn platform() -> &'static Arc<Platform> {
    static PLATFORM: LazyLock<Arc<Platform>> = LazyLock::new(Arc::default);
    &PLATFORM
}

pub fn has_connected() -> bool {
    HAS_CONNECTED.load(Ordering::Relaxed)
}

/// Has the context hear of its nodes' errors.
pub(super) fn watch(context: &Arc<Context>) {
    let mut contexts = lock(&CONTEXTS);
    contexts.retain(|context| context.strong_count() > 0);
    contexts.push(Arc::downgrade(context));
}

/// Passes on an error of one native context, or with none named the loss of the node.
pub(super) fn report(node: &Node, context: Option<Id>, message: &str) {
    let is_it = |other: &Arc<Node>| std::ptr::eq(&**other, node);
    let contexts: Vec<_> = lock(&CONTEXTS).iter().filter_map(Weak::upgrade).collect();
    for one in contexts {
        if one.sites.iter().any(|site| is_it(&site.node) && context.is_none_or(|id| id == site.id)) {
            one.report(message);
        }
    }
    let members = platform().members.get().filter(|_| context.is_none()).map(|members| lock(members).clone());
    for member in members.iter().flatten().filter(|member| is_it(&member.node)) {
        std::mem::take(&mut *lock(&member.on_loss)).into_iter().for_each(callbacks::run);
    }
}

impl Platform {
    pub fn members(&self) -> Vec<Arc<Member>> {
        lock(self.list()).clone()
    }

    pub fn devices(&self) -> Vec<Arc<Device>> {
        lock(self.list()).iter().flat_map(|member| member.devices.clone()).collect()
    }

    /// A node that is a member already is not connected again.
    pub fn add(&self, address: &Address) -> Result<Arc<Member>, String> {
        let find = |members: &[Arc<Member>]| {
            members.iter().find(|member| member.node.address == *address && !member.node.is_lost()).cloned()
        };
        // A program that brings its own nodes need not have named any.
        let list = self.members.get_or_init(|| Mutex::new(connect_all(|_| {})));
        if let Some(member) = find(&lock(list)) {
            return Ok(member);
        }
        let new = Member::connect(address, &Options::from_environment().map_err(|error| error.to_string())?)?;
        let mut members = lock(list);
        Ok(find(&members).unwrap_or_else(|| {
            members.push(new.clone());
            new
        }))
    }

    /// Its devices go on working in the contexts that have them.
    pub fn remove(&self, member: &Arc<Member>) {
        lock(self.list()).retain(|other| !Arc::ptr_eq(other, member));
    }

    fn list(&self) -> &Mutex<Vec<Arc<Member>>> {
        self.members.get_or_init(|| Mutex::new(connect_all(log::error)))
    }
}

/// Connects to the nodes that the environment names. `when_unnamed` hears if it names none.
fn connect_all(when_unnamed: fn(&'static str)) -> Vec<Arc<Member>> {
    const REASONS_SHOWN: usize = 3;
    let named = kernway_link::nodes_from_environment().and_then(|nodes| Ok((nodes, Options::from_environment()?)));
    let Ok((addresses, options)) = named.inspect_err(|error| log::error(format_args!("no OpenCL devices: {error}")))
    else {
        return Vec::new();
    };
    let (mut members, mut reasons) = (Vec::new(), Vec::new());
    for outcome in in_parallel(&addresses, |address| Member::connect(address, &options)) {
        match outcome {
            Ok(member) => members.push(member),
            Err(reason) => reasons.push(reason),
        }
    }
    if addresses.is_empty() {
        when_unnamed("no OpenCL devices: no node is named; set KERNWAY_NODES, or run the program with `kernway exec`");
    } else if members.is_empty() {
        let others = reasons.len().saturating_sub(REASONS_SHOWN);
        reasons.truncate(REASONS_SHOWN);
        reasons.extend((others > 0).then(|| format!("{others} more failed")));
        log::error(format_args!("no OpenCL devices: {}", reasons.join(". Also, ")));
    } else {
        reasons.iter().for_each(|reason| log::warning(format_args!("going on without a node: {reason}")));
    }
    // The platform's own reference, with which a program may remove the node.
    members.iter().for_each(|member| _ = handle::give(member.clone()));
    members
}

impl Member {
    pub fn on_loss(&self, callback: impl FnOnce() + Send + 'static) {
        lock(&self.on_loss).push(Box::new(callback));
    }

    fn connect(address: &Address, options: &Options) -> Result<Arc<Member>, String> {
        HAS_CONNECTED.store(true, Ordering::Relaxed);
        let node = Node::connect(address, options).map_err(|error| error.to_string())?;
        let connection = Arc::new(Connection(node.clone()));
        let Ok(Answer::Platforms(platforms)) = node.ask(Question::Platforms).wait() else {
            return Err(format!("node {address} did not list its OpenCL devices; see its log"));
        };
        let info = platforms.first().map(|platform| platform.info.clone()).unwrap_or_default();
        let mut devices = Vec::new();
        for (vendor, platform) in platforms.into_iter().enumerate() {
            devices.extend(platform.devices.into_iter().map(|one| Device::new(connection.clone(), vendor, one, None)));
        }
        if devices.is_empty() {
            return Err(format!(
                "node {address} has no OpenCL device; install a driver there (such as pocl-opencl-icd), or check its --platform"
            ));
        }
        log::info(format_args!("connected to node {address}; OpenCL devices: {}", devices.len()));
        Ok(Arc::new(Member { handle: Handle::default(), node, info, devices, on_loss: Mutex::default() }))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// For work that waits on nodes. It falls back on this thread when no more can be started.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let Some((first, others)) = items.split_first() else { return Vec::new() };
    thread::scope(|scope| {
        let work = &work;
        let start = |item| thread::Builder::new().spawn_scoped(scope, move || work(item)).map_err(|_| item);
        let started: Vec<_> = others.iter().map(start).collect();
        let finish = |started: Result<thread::ScopedJoinHandle<R>, _>| match started {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(item) => work(item),
        };
        std::iter::once(work(first)).chain(started.into_iter().map(finish)).collect()
    })
}
