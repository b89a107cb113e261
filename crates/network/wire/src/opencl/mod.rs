//! The OpenCL service: a client's calls, carried out by the node's own driver.
//!
//! The client names every object and has checked every call, so only a [`Request::Question`] waits for an answer.

pub mod commands;
pub mod objects;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::Key;
use commands::{Command, Completion, MemoryShape, Span};
use objects::{Answer, DeviceIndex, Notice, Question};

/// Names an object, a command or a question. The client chooses it, and never uses it again.
pub type Id = u64;

/// From a client to a node. All but questions take effect in order.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Notice(Notice),
    Question {
        id: Id,
        question: Question,
    },
    CreateQueue {
        id: Id,
        context: Id,
        device: DeviceIndex,
        out_of_order: bool,
        profiling: bool,
    },
    ReleaseQueue(Id),
    /// If this fails, so does each command that uses the object.
    CreateMemory {
        id: Id,
        context: Id,
        flags: u64,
        shape: MemoryShape,
    },
    ReleaseMemory(Id),
    Command(Command),
    /// Lets one other node connect with this ticket, and pull from this client's memory objects.
    ExpectPeer {
        ticket: Key,
    },
    /// Connects to a node that expects it. The outcome is the [`Completion`] of `id`, which then names the link.
    ConnectPeer {
        id: Id,
        address: String,
        ticket: Key,
    },
}

/// From a node to its client.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Answer {
        id: Id,
        answer: Result<Answer, i32>,
    },
    Completed(Completion),
    /// What kernels printed. It comes before their completions.
    Printed(ByteBuf),
    /// What the driver told a context's callback.
    ContextError {
        context: Id,
        message: String,
    },
}

/// From one node to another: asks for the bytes of `span`, as the stream `id` and then a [`Report::Completed`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Pull {
    pub id: Id,
    pub queue: Id,
    pub span: Span,
}
