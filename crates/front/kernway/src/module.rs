use std::fmt;
use std::path::Path;

use kernway_executor::Executor;
use kernway_module::Durability;

use crate::session::Engine;
use crate::{Device, Error, Result, Session, Target};

/// A compiled model: code for one or more targets, and weights. Clones share the weights.
///
/// A module holds native code, so running one is running a program. Its checksums find damage, not malice.
#[derive(Clone)]
pub struct Module {
    inner: kernway_module::Module,
}

/// Where and how to run a module. The default is the CPU, with all the cores that this process may use.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    pub(crate) device: Device,
    pub(crate) threads: Option<usize>,
}

impl Module {
    pub(crate) fn new(inner: kernway_module::Module) -> Module {
        Module { inner }
    }

    /// Maps a module file, and verifies all of it but the weights. It needs no compiler.
    ///
    /// While in use, the file may be deleted or replaced by [`Module::save`], but not changed in place.
    pub fn open(path: impl AsRef<Path>) -> Result<Module> {
        kernway_module::Module::open(path).map(Module::new).map_err(Error::from_module)
    }

    /// Copies and verifies what [`Module::to_bytes`] gave, or the contents of a module's file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Module> {
        let module = kernway_module::Module::from_bytes(bytes).map(Module::new).map_err(Error::from_module)?;
        module.verify().map(|()| module)
    }

    /// What [`Module::save`] would write.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.inner.image().map_err(Error::from_module)?.pieces.concat())
    }

    /// Writes the whole module, or leaves `path` as it was. It does not wait for the disk.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.inner.save(path, Durability::Buffered).map_err(Error::from_module)
    }

    /// Reads all the weights of an opened file, and compares them with its checksum.
    pub fn verify(&self) -> Result<()> {
        self.inner.verify_weights().map_err(Error::from_module)
    }

    /// The targets that it has code for, of those that this version knows.
    pub fn targets(&self) -> Vec<Target> {
        self.inner.programs().iter().map(|program| Target::of_isa(program.target)).collect()
    }

    /// Makes it ready to run, with the default [`LoadOptions`].
    pub fn load(&self) -> Result<Session> {
        self.load_with(&LoadOptions::new())
    }

    /// Makes the best code that the device can run ready. The module may be dropped afterwards.
    ///
    /// For a node's device it uploads the module, unless that node has it already.
    pub fn load_with(&self, LoadOptions { device, threads }: &LoadOptions) -> Result<Session> {
        if let Device::Remote(remote) = device {
            let session = remote.inner.load(&self.inner, *threads).map_err(Error::from_remote)?;
            return Ok(Session::new(Engine::Remote(session)));
        }
        let (driver, threads) = kernway_drivers::open(device.id(), *threads).map_err(Error::from_device)?;
        let executor = Executor::load(&self.inner, &*driver).map_err(Error::from_executor)?;
        Ok(Session::new(Engine::Local { executor, device: device.id(), threads }))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("path", &self.inner.path()).field("targets", &self.targets()).finish()
    }
}

impl LoadOptions {
    /// The default options.
    pub fn new() -> LoadOptions {
        LoadOptions::default()
    }

    /// Chooses the device.
    pub fn device(self, device: Device) -> LoadOptions {
        LoadOptions { device, ..self }
    }

    /// Chooses how many of the host's threads work on a run, the caller's included. A GPU needs only the caller's.
    /// For a node's device, they are the node's threads.
    pub fn threads(self, threads: usize) -> LoadOptions {
        LoadOptions { threads: Some(threads), ..self }
    }
}
