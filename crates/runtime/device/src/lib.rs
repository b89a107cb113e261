//! The contract between the executor and a device: load code, record a schedule, replay it.
//!
//! It knows nothing of files, free dimensions or tensors. Every size here is a checked number of bytes, so a driver
//! holds only what differs between devices: how to allocate, copy, launch, synchronise and time.

mod description;
mod schedule;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

pub use description::{CpuInfo, Description, DeviceId, GpuInfo, Hardware, Kind};
pub use schedule::{Argument, Launch, Schedule};
use serde::{Deserialize, Serialize};

pub trait Device: Send + Sync {
    /// For people: what `--device` calls it, and which hardware it is.
    fn description(&self) -> String;

    /// The names of the targets whose code runs here, fastest first.
    fn targets(&self) -> Vec<String>;

    /// How many bytes the process that drives it can have.
    fn host_memory(&self) -> u64;

    /// Makes code for one of [`Device::targets`] ready to launch, and puts its weights within the kernels' reach.
    ///
    /// The code is trusted as any program is: a driver cannot confine it.
    fn load(&self, image: Image<'_>) -> Result<Box<dyn Executable>>;
}

/// Host memory that a driver may hold on to, instead of copying it.
pub type SharedBytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// What a device needs of one compiled program.
pub struct Image<'a> {
    pub code: &'a [u8],
    pub kernels: Vec<EntryPoint<'a>>,
    pub weights: Vec<SharedBytes>,
}

pub struct EntryPoint<'a> {
    pub name: &'a str,
    /// Where in the code it starts.
    pub offset: u64,
}

/// Code and weights on a device, shared by all callers.
pub trait Executable: Send + Sync {
    /// A queue for one more concurrent caller. It keeps alive all that it needs.
    fn open_queue(&self) -> Result<Box<dyn Queue>>;

    /// `None` if kernels work in the host's memory.
    fn memory(&self) -> Option<&dyn Memory> {
        None
    }
}

/// A device's own memory, which all the programs on that device share.
pub trait Memory {
    /// What `--device` calls the device. Buffers pass only between memories of the same name.
    fn name(&self) -> &str;

    fn upload(&self, bytes: &[u8]) -> Result<Box<dyn Buffer>>;

    /// Bytes that another library has in this memory, once the work on the device's default stream has ended.
    fn borrow(&self, _loan: Loan) -> Result<Box<dyn Buffer>> {
        Err(Error::Refused(format!("{} cannot share memory with other libraries; pass a host array", self.name())))
    }
}

/// Another library's bytes on a device. The driver checks that the first and the last are in that device's memory.
pub struct Loan {
    pub address: u64,
    pub bytes: usize,
    /// Keeps them alive.
    pub owner: Arc<dyn Any + Send + Sync>,
}

/// Bytes in a [`Memory`], which never change. It keeps alive all that it needs.
pub trait Buffer: Any + Send + Sync {
    /// `to` must be of the buffer's size.
    fn download(&self, to: &mut [u8]) -> Result<()>;

    /// Where other libraries in this process find it, if they can.
    fn address(&self) -> Option<u64> {
        None
    }

    /// Writes it over another library's bytes on the same device, which must be as many. See [`Memory::borrow`].
    fn copy_to(&self, _loan: Loan) -> Result<()> {
        Err(Error::Refused("this device cannot share memory with other libraries; download the tensor".into()))
    }
}

/// One caller's working memory, and the schedules that it has recorded. They all share that memory.
pub trait Queue: Send {
    /// Allocates all that `schedule` needs, and keeps it ready under the number `slot`, in place of any older one.
    ///
    /// Slots are small numbers. After a failure, every slot holds what it held before.
    fn record(&mut self, slot: usize, schedule: &Schedule) -> Result<()>;

    /// Makes the buffers that [`Argument::Kept`] names, which outlast replays, and empties every slot.
    ///
    /// Each starts with as much as fits of what the one in its place held. After a failure nothing has changed.
    fn keep(&mut self, bytes: &[usize]) -> Result<()>;

    /// Runs what `slot` holds and waits for it, with any copies to and from the device. It allocates nothing.
    fn replay(&mut self, slot: usize, host: HostBuffers<'_, '_>) -> Result<()>;

    /// Runs the last replay again, given the same slot and inputs. A device with memory of its own copies nothing in
    /// either direction, so `host` may receive nothing.
    fn repeat(&mut self, slot: usize, host: HostBuffers<'_, '_>) -> Result<()> {
        self.replay(slot, host)
    }

    /// Like [`Queue::replay`], but from buffers in [`Executable::memory`] to new ones. Only the checks reach the host.
    fn replay_on_device(
        &mut self,
        _slot: usize,
        _inputs: &[&dyn Buffer],
        _checks: &mut [[i64; 2]],
    ) -> Result<Vec<Box<dyn Buffer>>> {
        Err(Error::Misuse("this device has no memory of its own"))
    }
}

/// The host's side of one replay. The buffers come from iterators, so that a caller need not allocate lists of them.
pub struct HostBuffers<'a, 'b> {
    /// Of the sizes in [`Schedule::input_bytes`], each aligned to its element type.
    pub inputs: &'a mut dyn Iterator<Item = &'b [u8]>,
    /// Of the sizes in [`Schedule::output_bytes`], each aligned to its element type.
    pub outputs: &'a mut dyn Iterator<Item = &'b mut [u8]>,
    /// [`Schedule::checks`] records. Kernels find them zero, and the replay leaves here what they wrote.
    pub checks: &'a mut [[i64; 2]],
    /// If given, receives the time of each launch.
    pub times: Option<&'a mut [Duration]>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device cannot be opened. The text gives the cause and the remedy.
    #[error("{0}")]
    Unavailable(String),
    #[error(
        "{what} needs {} MiB, too large for memory: at most {} MiB are available; use smaller inputs or more memory",
        needed.div_ceil(1 << 20),
        available >> 20
    )]
    OutOfMemory { what: &'static str, needed: u64, available: u64 },
    #[error("{0}; use smaller inputs")]
    Limit(String),
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: std::io::Error },
    /// The device refused a program or a request. The text gives the cause and the remedy.
    #[error("{0}")]
    Refused(String),
    /// A kernel crashed. The text names it, or those that it may have been.
    #[error("{0}")]
    Fault(String),
    /// See [`kernway_base::interruptible`].
    #[error("the run was interrupted")]
    Interrupted,
    /// The caller broke this contract.
    #[error("internal error: {0}; please report it")]
    Misuse(&'static str),
}

/// What went wrong, as far as a program can act on it. Nodes send it to their clients: add variants last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorClass {
    InvalidInput,
    InvalidModule,
    Unsupported,
    Limit,
    Unavailable,
    Internal,
}

impl Error {
    pub fn class(&self) -> ErrorClass {
        match self {
            Error::OutOfMemory { .. } | Error::Limit(_) => ErrorClass::Limit,
            Error::Misuse(_) | Error::Fault(_) => ErrorClass::Internal,
            Error::Unavailable(_) | Error::System { .. } | Error::Refused(_) | Error::Interrupted => {
                ErrorClass::Unavailable
            }
        }
    }
}
