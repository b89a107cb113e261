//! Calls to one of a node's workers, from any number of threads.

use std::sync::{Arc, Mutex};

use kernway_base::Tensor;
use kernway_device::ErrorClass;
use kernway_link::{Address, Options, Pump, Sender, Service};
use kernway_wire::modules::{Answer, Failure, Request, ToNode, end_to_end};

use crate::inbox::{Calls, Inbox, Response};
use crate::{Result, lock};

pub(crate) struct Connection {
    address: Address,
    sender: Sender,
    pump: Pump,
    calls: Arc<Mutex<Calls>>,
}

/// A request that has been sent, or why it was not.
pub(crate) struct Call {
    connection: Arc<Connection>,
    number: Result<u64>,
}

impl Connection {
    pub fn open(address: &Address, options: &Options) -> Result<Arc<Connection>> {
        let (sender, receiver) = kernway_link::connect(address, Service::Modules, options).map_err(unavailable)?;
        let calls = Arc::<Mutex<Calls>>::default();
        let pump = Pump::start(receiver, Inbox::new(calls.clone())).map_err(unavailable)?;
        Ok(Arc::new(Connection { address: address.clone(), sender, pump, calls }))
    }

    pub fn stands(&self) -> bool {
        self.pump.poll();
        self.sender.ended().is_none()
    }

    /// Sends `request` and then `bytes`. Tensors in the answer reuse those of `spare` that fit.
    pub fn call<'a>(
        self: &Arc<Self>,
        request: Request,
        bytes: impl IntoIterator<Item = &'a [u8]>,
        mut spare: Vec<Tensor>,
        more_may_follow: bool,
    ) -> Call {
        let mut begun = None;
        let waited = self.pump.wait_until(|| {
            begun = lock(&self.calls).begin(&mut spare);
            begun.is_some()
        });
        let number = waited.map_err(unavailable).and_then(|()| {
            let (number, follows_others) = begun.ok_or_else(|| self.unexpected())?;
            let message = ToNode::Call { number, overlapped: follows_others || more_may_follow, request };
            match self.send(&message, number, bytes) {
                // The node's last words may be waiting in the socket, and say more than a failed write does.
                Err(error) if self.sender.ended().is_none() => {
                    lock(&self.calls).end(number, Err(Failure::new(ErrorClass::Limit, error)));
                    self.pump.wake();
                }
                Ok(()) | Err(_) => {}
            }
            Ok(number)
        });
        Call { connection: self.clone(), number }
    }

    /// A call about the node itself, so that its refusal names the node.
    pub fn ask<'a>(self: &Arc<Self>, request: Request, bytes: impl IntoIterator<Item = &'a [u8]>) -> Result<Answer> {
        match self.call(request, bytes, Vec::new(), false).wait_for_reply()? {
            Ok((answer, _)) => Ok(answer),
            Err(Failure { class, message }) => Err(Failure::new(class, format!("node {}: {message}", self.address))),
        }
    }

    /// Never blocks. On a link that is lost, the node has freed everything already.
    pub fn release(&self, handle: u64) {
        if self.sender.post(&ToNode::Release(handle)).is_ok() {
            self.sender.flush_soon();
        }
    }

    pub fn unexpected(&self) -> Failure {
        let message = format!("node {} gave an answer that does not fit the request; please report it", self.address);
        Failure::new(ErrorClass::Internal, message)
    }

    fn send<'a>(
        &self,
        message: &ToNode,
        stream: u64,
        bytes: impl IntoIterator<Item = &'a [u8]>,
    ) -> kernway_link::Result<()> {
        self.sender.post(message)?;
        end_to_end(bytes).try_for_each(|(offset, piece)| self.sender.stream(stream, offset, piece))?;
        self.sender.flush()
    }
}

/// How often a thread that waits for an answer asks whether it has been interrupted.
const BETWEEN_LOOKS: std::time::Duration = std::time::Duration::from_millis(50);

impl Call {
    pub fn wait(self) -> Result<Response> {
        self.wait_for_reply()?
    }

    /// The outer error is the link's, and the inner one the node's.
    fn wait_for_reply(self) -> Result<Result<Response>> {
        let (Connection { pump, calls, .. }, number) = (&*self.connection, self.number.clone()?);
        let mut is_interrupted = false;
        let is_over = || {
            let is_answered = lock(calls).is_answered(number);
            is_interrupted = !is_answered && kernway_base::is_interrupted();
            is_answered || is_interrupted
        };
        pump.watch_until(Some(BETWEEN_LOOKS), is_over).map_err(unavailable)?;
        if is_interrupted {
            let stopped = kernway_device::Error::Interrupted;
            return Err(Failure { class: stopped.class(), message: stopped.to_string() });
        }
        let answer = lock(calls).remove(number);
        answer.ok_or_else(|| self.connection.unexpected())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Ok(number) = self.number {
            lock(&self.connection.calls).remove(number);
        }
    }
}

fn unavailable(error: kernway_link::Error) -> Failure {
    Failure::new(ErrorClass::Unavailable, error)
}
