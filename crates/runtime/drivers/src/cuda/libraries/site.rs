//! What a library is given to plan one call with.
#![allow(unsafe_code)]

use std::sync::Arc;

use kernway_base::Dim;
use kernway_device::{Error, Result};

use super::Plan;
use crate::cuda::api::{Driver, SUCCESS, Status};
use crate::cuda::context::{Context, Owned};
use crate::gpu::library::Handle;

pub(crate) struct Site<'a> {
    /// The step's.
    pub name: &'a str,
    pub context: &'a Arc<Context>,
    /// The library's, for this queue.
    pub handle: Arc<Owned>,
    /// The addresses of the result and the operands.
    pub buffers: [u64; 3],
    pub symbols: &'a [i64],
    pub workspace: &'a mut Option<(Arc<Owned>, usize)>,
}

impl Site<'_> {
    /// The sizes in this run, as the libraries count them.
    pub fn sizes<const N: usize>(&self, sizes: [&Dim; N]) -> Result<[i32; N]> {
        let too_large = || Error::Limit(format!("a size in {} is past its library's limit of {}", self.name, i32::MAX));
        let mut values = [0; N];
        for (value, size) in values.iter_mut().zip(sizes) {
            *value = size.eval(self.symbols).and_then(|value| value.try_into().ok()).ok_or_else(too_large)?;
        }
        Ok(values)
    }

    /// At least `bytes`, for the time of each call. Sizes double, so plans hold under twice the last in all.
    pub fn workspace(&mut self, bytes: usize) -> Result<Arc<Owned>> {
        if let Some((memory, _)) = self.workspace.as_ref().filter(|(_, size)| *size >= bytes) {
            return Ok(memory.clone());
        }
        let size = bytes.checked_next_power_of_two().unwrap_or(bytes);
        let memory = Arc::new(self.context.allocate("a library's workspace", size)?);
        *self.workspace = Some((memory.clone(), size));
        Ok(memory)
    }

    pub fn refusal(&self, cause: &str) -> Error {
        Error::Refused(format!("cannot plan {}: {cause}; compile without that library", self.name))
    }
}

/// [`Context::create`] for a library's object, whose failure only the library can explain.
pub(crate) fn create(
    context: &Arc<Context>,
    destroy: unsafe extern "C" fn(Handle) -> Status,
    make: impl FnOnce(&mut Handle) -> Status,
    explain: impl FnOnce(Status) -> Error,
) -> Result<Owned> {
    let mut status = SUCCESS;
    let object = context.create("use a library", destroy, |_, handle| {
        status = make(handle);
        status
    });
    if status == SUCCESS { object } else { Err(explain(status)) }
}

pub(crate) fn cannot_start(title: &str, context: &Context, cause: &str) -> Error {
    Error::Unavailable(format!(
        "cannot start {title} on {}: {cause}; it needs free GPU memory, and must be built for {}, as the driver is",
        context.name,
        context.driver.maker.fitting_release()
    ))
}

pub(super) fn zeros(driver: &'static Driver, stream: Handle, address: u64, bytes: usize) -> Plan {
    // SAFETY: the buffer is the call's result, of this size, and the stream outlives its plans.
    Box::new(move || match unsafe { (driver.api.cuMemsetD8Async)(address, 0, bytes, stream) } {
        SUCCESS => Ok(()),
        status => Err(driver.explain(status)),
    })
}
